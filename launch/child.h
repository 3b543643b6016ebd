#pragma once

#include <sys/types.h>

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

struct Ending {
  int status;
  int interrupted_by;  ///< The signal that we were sent, or 0.
  std::string output;  ///< Its standard output, if that was captured.
};

enum class Capture { nothing, output };

/// Runs a launcher to its end, with its output on our standard error. Ctrl-C or SIGTERM reaches it
/// as one SIGTERM, so that it stops its ranks in order; so does our own death.
Ending supervise(const Command& command, Capture capture = Capture::nothing);

/// Runs a command as if it were this process: it has our terminal and streams, and gets the signals
/// that we are sent. Returns what `waitpid` gave. Those signals then stay blocked.
int stand_in_for(const Command& command);

/// Dies of the signal that a child died of, or else returns its exit status.
int end_like(int wait_status);

}  // namespace fabscope
