#include "launch/process/child.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <system_error>

#include "analysis/hosts/answers.h"
#include "plugin/os/descriptor.h"

namespace fabscope {
namespace {

constexpr timespec tick{0, 50'000'000};
/// How long a launcher gets to stop its ranks.
constexpr int grace_ticks = 200;

/// `prepare` runs in the child. glibc's fork leaves malloc and stdio usable there.
pid_t spawn(const Command& command, const std::function<void()>& prepare) {
  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child < 0) throw std::system_error{errno, std::generic_category(), "cannot start a process"};
  if (child > 0) return child;
  prepare();
  try {
    become(command);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  std::_Exit(127);
}

Descriptor memory_file(const std::string& content) {
  Descriptor file{::memfd_create("fabscope", MFD_CLOEXEC)};
  if (::pwrite(file.get(), content.data(), content.size(), 0) != std::ssize(content)) {
    throw std::system_error{errno, std::generic_category(), "cannot buffer a command's input"};
  }
  return file;
}

std::string content_of(const Descriptor& file) {
  std::string text(static_cast<std::size_t>(::lseek(file.get(), 0, SEEK_END)), '\0');
  if (::pread(file.get(), text.data(), text.size(), 0) != std::ssize(text)) text.clear();
  return text;
}

}  // namespace

void become(const Command& command) {
  std::vector<char*> arguments;
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  ::execvp(arguments.front(), arguments.data());
  const int error = errno;
  throw std::system_error{error, std::generic_category(), "cannot run " + command.front()};
}

int exit_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

std::optional<std::string> find_program(const std::string& name) {
  const char* path = std::getenv("PATH");
  std::istringstream folders{std::string{path ? path : ""} + ":/usr/sbin:/sbin"};
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::filesystem::path program = std::filesystem::path{folder} / name;
    if (::access(program.c_str(), X_OK) == 0 && !is_directory(program)) return program;
  }
  return std::nullopt;
}

Output capture(const Command& command, const std::string& input) {
  const Descriptor in = memory_file(input);
  const Descriptor out = memory_file("");
  const pid_t child = spawn(command, [&] {
    ::dup2(in.get(), STDIN_FILENO);
    ::dup2(out.get(), STDOUT_FILENO);
    ::dup2(out.get(), STDERR_FILENO);
  });
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return {exit_status(status), content_of(out)};
}

BlockedSignals::BlockedSignals(std::initializer_list<int> signals) {
  sigemptyset(&watched);
  for (const int signal : signals) sigaddset(&watched, signal);
  std::signal(SIGCHLD, SIG_DFL);  // If it was ignored, there would be no status to collect.
  ::sigprocmask(SIG_BLOCK, &watched, &before);
}

pid_t spawn_launcher(const Command& command, const sigset_t& mask,
                     const std::function<void()>& redirect) {
  return spawn(command, [&] {
    // In its own group the terminal's Ctrl-C misses it. A second signal would make mpirun exit
    // at once, and leave its ranks running.
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    ::sigprocmask(SIG_SETMASK, &mask, nullptr);
    ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    redirect();
  });
}

Ending supervise(const Command& command, Capture capture) {
  const Descriptor out = memory_file("");
  const BlockedSignals signals{SIGINT, SIGTERM, SIGCHLD};
  const pid_t child =
      spawn_launcher(command, signals.before, [&] { ::dup2(out.get(), STDOUT_FILENO); });
  Ending ending{};
  std::string line;
  off_t taken = 0;
  int status = 0;
  for (int ticks = 0, has_ended = 0; !has_ended;) {
    const int signal = ::sigtimedwait(&signals.watched, nullptr, &tick);
    if (!ending.interrupted_by && (signal == SIGINT || signal == SIGTERM)) {
      ending.interrupted_by = signal;
      ::kill(child, SIGTERM);
    }
    if (ending.interrupted_by && ++ticks == grace_ticks) ::kill(child, SIGKILL);
    has_ended = ::waitpid(child, &status, WNOHANG);
    std::array<char, 1 << 16> block{};
    for (ssize_t size = 0; (size = ::pread(out.get(), block.data(), block.size(), taken)) > 0;
         taken += size) {
      for (const char letter : std::string_view{block.data(), block.data() + size}) {
        if (line += letter; letter != '\n') continue;
        const bool is_kept = capture == Capture::output || line.find(answer_mark) != line.npos;
        is_kept ? void(ending.output += line) : void(std::fputs(line.c_str(), stderr));
        line.clear();
      }
    }
    // NCCL's log may be endless.
    ::fallocate(out.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, taken);
  }
  ending.status = exit_status(status);
  ending.output += line;
  return ending;
}

int stand_in_for(const Command& command) {
  sigset_t watched;
  sigset_t before;
  sigemptyset(&watched);
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD}) {
    sigaddset(&watched, signal);
  }
  std::signal(SIGCHLD, SIG_DFL);
  ::sigprocmask(SIG_BLOCK, &watched, &before);
  const pid_t child = spawn(command, [&] {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // The one signal that cannot be passed on.
    ::sigprocmask(SIG_SETMASK, &before, nullptr);
  });
  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t cause{};
    const int signal = ::sigwaitinfo(&watched, &cause);
    // The terminal's have reached it already, and a second would make mpirun quit at once.
    // But a hang-up goes to the session's leader alone.
    const bool has_it =
        cause.si_code == SI_KERNEL && (signal != SIGHUP || ::getsid(0) != ::getpid());
    if (signal > 0 && signal != SIGCHLD && !has_it) ::kill(child, signal);
  }
  return status;
}

int end_like(int wait_status) {
  if (WIFSIGNALED(wait_status)) {
    const int signal = WTERMSIG(wait_status);
    const rlimit no_core{};  // Ours would overwrite the child's.
    ::setrlimit(RLIMIT_CORE, &no_core);
    std::fflush(nullptr);
    std::signal(signal, SIG_DFL);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, signal);
    ::sigprocmask(SIG_UNBLOCK, &only, nullptr);
    std::raise(signal);
  }
  return exit_status(wait_status);
}

}  // namespace fabscope
