// nccl-tests' command lines, as the emulator's own.
#pragma once

#include <string>
#include <vector>

#include "workloads/input/options.h"

namespace fabscope::nccl_tests {

/// Whose time the table gives, numbered as by -a.
enum class Average { first_rank, mean, fastest, slowest };

struct CommandLine {
  /// `words` start with the program's path. That, or the word after it, may name one of nccl-tests'
  /// programs. Throws InputError for a program or a flag that we lack.
  explicit CommandLine(const std::vector<std::string>& words);

  std::string program;                 ///< Like all_reduce_perf; empty if none was named.
  std::vector<std::string> arguments;  ///< The path, and then what the emulator's flags cover.
  Average average = Average::mean;
};

/// NCCL_TESTS_DEVICE and NCCL_TESTS_MIN_BW, by those keys, where they are set.
Options variables();

/// The program that does the same as a workload; empty if there is none.
std::string program_of(const std::string& workload);

}  // namespace fabscope::nccl_tests
