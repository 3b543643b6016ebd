#include "launch/process/subprocesses.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <list>
#include <utility>

#include "analysis/hosts/answers.h"
#include "launch/process/scratch_folder.h"
#include "workloads/input/text.h"

namespace fabscope {
namespace {

namespace fs = std::filesystem;
using Steady = std::chrono::steady_clock;

/// How long a launcher gets to stop its ranks.
constexpr std::chrono::seconds stopping_time{5};

class RunningSubprocess {
 public:
  RunningSubprocess(const Subprocess& subprocess, std::size_t index, const sigset_t& mask)
      : index{index}, subprocess_{subprocess} {
    pid_ = spawn_launcher(subprocess.command, mask, [&] {
      constexpr int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC;
      ::dup2(::open(subprocess.output.c_str(), flags, 0644), STDOUT_FILENO);
      ::dup2(::open(subprocess.errors.c_str(), flags, 0644), STDERR_FILENO);
      // Two mpiruns that start together race for their session folder.
      if (!std::getenv("SLURM_JOB_ID")) ::setenv("TMPDIR", temporary_.path().c_str(), 1);
    });
  }

  void stop() {
    if (stopped_) return;
    stopped_ = Steady::now();
    ::kill(pid_, SIGTERM);
  }

  std::optional<SubprocessEnd> poll(Seconds patience) {
    if (int status = 0; ::waitpid(pid_, &status, WNOHANG) != 0) {
      return SubprocessEnd{exit_status(status), stopped_.has_value()};
    }
    std::error_code absent;
    const auto written =
        fs::file_size(subprocess_.output, absent) + fs::file_size(subprocess_.errors, absent);
    if (std::exchange(written_, written) != written) heard_ = Steady::now();
    if (Steady::now() - heard_ > patience) stop();
    if (stopped_ && Steady::now() - *stopped_ > stopping_time) ::kill(-pid_, SIGKILL);
    return std::nullopt;
  }

  std::size_t index;

 private:
  const Subprocess& subprocess_;
  ScratchFolder temporary_;
  pid_t pid_;
  std::uintmax_t written_ = 0;
  Steady::time_point heard_ = Steady::now();
  std::optional<Steady::time_point> stopped_;
};

/// The first that is no warning. But where mpirun goes on to say, between rules, that its daemon
/// did not start, the last before that: a login's banner comes first, and its error last.
std::string telling_line(std::istream&& errors) {
  std::string first, last;
  bool is_past_rule = false;
  for (std::string line; std::getline(errors, line);) {
    const auto has = [&](const char* part) { return line.find(part) != std::string::npos; };
    is_past_rule |= line.starts_with(std::string(74, '-'));
    if (trim(line).empty() || line.starts_with("fabscope") || line.starts_with("---") ||
        has("Warning: "))
      continue;
    if (first.empty()) first = line;
    if (is_past_rule) return has("daemon") && !last.empty() ? last : first;
    last = line;
  }
  return first;
}

}  // namespace

void run_subprocesses(const std::vector<Subprocess>& subprocesses, std::size_t width,
                      Seconds patience,
                      const std::function<void(std::size_t, SubprocessEnd)>& on_end) {
  const BlockedSignals signals{SIGINT, SIGTERM, SIGCHLD};
  std::list<RunningSubprocess> running;
  int interrupted_by = 0;
  for (std::size_t next = 0; !running.empty() || (next < subprocesses.size() && !interrupted_by);) {
    for (; next < subprocesses.size() && running.size() < width && !interrupted_by; ++next) {
      running.emplace_back(subprocesses[next], next, signals.before);
    }
    constexpr timespec tick{0, 100'000'000};
    const int signal = ::sigtimedwait(&signals.watched, nullptr, &tick);
    if (signal == SIGINT || signal == SIGTERM) interrupted_by = signal;
    running.remove_if([&](RunningSubprocess& one) {
      if (interrupted_by) one.stop();
      const auto end = one.poll(patience);
      if (end && !interrupted_by) on_end(one.index, *end);
      return end.has_value();
    });
  }
  if (interrupted_by) throw Interrupted{interrupted_by};
}

std::string failure_of(const Subprocess& subprocess, SubprocessEnd end, Seconds patience) {
  if (end.fell_silent)
    return fmt::format("timed out: nothing was heard for {}.", to_text(patience));
  const auto reasons = read_answers(std::ifstream{subprocess.output}, "failure");
  if (!reasons.empty()) return reasons.front();
  // No rank has spoken, so the launcher or ssh must.
  const std::string line = telling_line(std::ifstream{subprocess.errors});
  if (!line.empty()) return std::string{trim(line).substr(0, 200)};
  return fmt::format("it ended with status {}.", end.status);
}

}  // namespace fabscope
