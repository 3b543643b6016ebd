#pragma once

#include <chrono>
#include <filesystem>
#include <functional>

#include "launch/process/child.h"
#include "launch/process/scratch_folder.h"

namespace fabscope::testing {

struct Finished {
  int status;  ///< 128 plus the signal, if one ended it.
  std::string out;
  std::string err;
};

/// A child process. One that is still running at the end of its scope is stopped.
class Process {
 public:
  explicit Process(const Command& command);
  /// Runs `body` in a fork. The exit status is 1 if it throws.
  explicit Process(const std::function<void()>& body);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] std::string err_so_far() const;
  /// Throws if it takes longer than `limit`.
  Finished wait(std::chrono::seconds limit = std::chrono::seconds{240});

 private:
  ScratchFolder folder_;
  pid_t pid_;
};

inline Finished run(const Command& command) { return Process{command}.wait(); }

/// The path of a program in the build's bin folder.
std::string program(const std::string& name);

/// The parts, one after the other.
Command join(std::initializer_list<Command> parts);

std::string read_file(const std::filesystem::path& path);

/// Polls, and throws if `condition` has not come true within `limit`.
void eventually(const std::function<bool()>& condition,
                std::chrono::seconds limit = std::chrono::seconds{60});

}  // namespace fabscope::testing
