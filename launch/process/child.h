#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace fabscope {

using Command = std::vector<std::string>;

/// The program's path, from PATH or the system's sbin folders.
std::optional<std::string> find_program(const std::string& name);

/// Replaces this process with the command. Throws if it cannot.
[[noreturn]] void become(const Command& command);

/// From what `waitpid` gave: the exit status, or 128 plus the signal that ended the process.
int exit_status(int wait_status);

struct Output {
  int status;        ///< 128 plus the signal, if one ended it.
  std::string text;  ///< Standard output and error together.
};

/// Runs a command to its end, with `input` as its standard input. No shell is involved.
Output capture(const Command& command, const std::string& input = {});

/// Keeps these signals for `sigtimedwait`, and lets children's statuses be collected.
struct BlockedSignals {
  BlockedSignals(std::initializer_list<int> signals);
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { ::sigprocmask(SIG_SETMASK, &before, nullptr); }

  sigset_t watched{};
  sigset_t before{};
};

/// Starts a launcher in a process group of its own, with no input and with `mask` as its signal
/// mask. Our death sends it SIGTERM. `redirect` runs in the child.
pid_t spawn_launcher(const Command& command, const sigset_t& mask,
                     const std::function<void()>& redirect);

struct Ending {
  int status;
  int interrupted_by;  ///< The signal that we were sent, or 0.
  std::string output;  ///< What was captured of its standard output.
};

/// Thrown once the launchers have stopped.
struct Interrupted {
  int signal;
};

/// All of standard output, or only the lines that are ranks' answers.
enum class Capture { answers, output };

/// Runs a launcher to its end, with its output on our standard error. Ctrl-C or SIGTERM reaches it
/// as one SIGTERM, so that it stops its ranks in order; so does our own death.
Ending supervise(const Command& command, Capture capture = Capture::answers);

/// Runs a command as if it were this process: it has our terminal and streams, and gets the signals
/// that we are sent. Returns what `waitpid` gave. Those signals then stay blocked.
int stand_in_for(const Command& command);

/// Dies of the signal that a child died of, or else returns its exit status.
int end_like(int wait_status);

}  // namespace fabscope
