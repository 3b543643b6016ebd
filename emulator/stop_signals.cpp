#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "analysis/trace/run_folder.h"
#include "analysis/trace/seal.h"
#include "emulator/session.h"
#include "plugin/record/spool_format.h"

namespace fabscope {
namespace {

using namespace std::chrono_literals;

constexpr const char* stopped_flag = "--stopped-by";
constexpr std::array stop_signals{SIGINT, SIGTERM};

/// Made beforehand, since a handler may not allocate.
std::array<const char*, 6> sealer_command{"fabscope-emulator", stopped_flag, "", "", "", nullptr};

void become_sealer(int signal) {
  // So that the peers get their own signal before they see our connections close, and abort.
  constexpr timespec pause{0, 100'000'000};
  ::nanosleep(&pause, nullptr);
  sealer_command[2] = signal == SIGINT ? "SIGINT" : "SIGTERM";
  ::execv("/proc/self/exe", const_cast<char* const*>(sealer_command.data()));
  ::_exit(128 + signal);
}

}  // namespace

void seal_when_stopped(const std::filesystem::path& out, bool speaks) {
  sealer_command[3] = ::strdup(out.c_str());  // It must outlast the destructors at exit.
  sealer_command[4] = speaks ? "aloud" : "quietly";
  struct sigaction action {};
  action.sa_handler = become_sealer;
  // They stay blocked in the sealer, so a second one does not stop it.
  for (const int signal : stop_signals) sigaddset(&action.sa_mask, signal);
  for (const int signal : stop_signals) ::sigaction(signal, &action, nullptr);
}

std::optional<int> seal_if_stopped(std::span<char* const> arguments) {
  if (arguments.size() != sealer_command.size() - 1 ||
      std::string_view{arguments[1]} != stopped_flag) {
    return std::nullopt;
  }
  const std::string_view signal = arguments[2];
  const std::filesystem::path out = arguments[3];
  if (std::string_view{arguments[4]} == "aloud" && trace::holds_run(out)) {
    fmt::print(stderr, "fabscope: stopped by {}. For what was recorded: fabscope analyze {}\n",
               signal, out.string());
  }
  // mpirun kills a host's other ranks as soon as one has ended, so each waits until all spools are
  // sealed and removed.
  std::vector<std::string> problems = trace::seal_all(out, trace::Spools::of_this_host);
  for (int attempt = 0; attempt < 100 && std::filesystem::exists(out / spool::spools_folder);
       ++attempt) {
    std::this_thread::sleep_for(20ms);
    if (!problems.empty()) problems = trace::seal_all(out, trace::Spools::of_this_host);
  }
  return 128 + (signal == "SIGINT" ? SIGINT : SIGTERM);
}

}  // namespace fabscope
