// Several launchers at once, each for other hosts, of which any may be dead or hang.
#pragma once

#include <filesystem>
#include <functional>

#include "launch/process/child.h"
#include "workloads/core/units.h"

namespace fabscope {

struct Subprocess {
  Command command;
  std::filesystem::path output, errors;  ///< May be one file.
};

struct SubprocessEnd {
  int status;
  bool fell_silent;  ///< It was stopped for that.
};

/// Runs `width` of them at a time, and stops one that writes nothing for `patience`. `on_end` gets
/// each one's index. Ctrl-C and SIGTERM throw Interrupted.
void run_subprocesses(const std::vector<Subprocess>& subprocesses, std::size_t width,
                      Seconds patience,
                      const std::function<void(std::size_t, SubprocessEnd)>& on_end);

/// Why one failed: its silence, or the line of its errors that says the most.
std::string failure_of(const Subprocess& subprocess, SubprocessEnd end, Seconds patience);

}  // namespace fabscope
