// The command line of fabscope-emulator.
#pragma once

#include "emulator/nccl_tests/command_line.h"
#include "emulator/session.h"

namespace fabscope {

struct RankArguments {
  /// False if it has printed the help or the version. Throws InputError.
  bool parse(const nccl_tests::CommandLine& line);

  std::string workload;
  Options options;
  LaunchSettings launch;
  std::optional<int> ranks;
  bool keeps_traces = true;
  bool prints_table = false;
  bool prints_pair_summary = false;
  nccl_tests::Average average{};
};

}  // namespace fabscope
