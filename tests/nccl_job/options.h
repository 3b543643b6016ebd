#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace nccl_job {

/// How the second communicator is made from the world.
struct Split {
  enum Kind { none, reversed, blocks, stride };
  Kind kind = none;
  int step = 1;
};

struct Run {
  std::string scenario;
  bool as_graph;
};

struct Options {
  std::vector<Run> runs;
  std::vector<std::size_t> sizes{1 << 16};
  int iterations = 2;
  int in_flight = 4;
  int seconds = 60;
  int exit_status = 0;
  Split split;
  bool on_split = false;
  bool skip_self = false;
  bool mixed = false;
  bool unnamed = false;
  bool phases = false;
  std::string log_folder;
  std::string namespaces;
};

extern const char* const usage;

/// Throws std::invalid_argument.
Options parse_options(std::span<char* const> arguments);

}  // namespace nccl_job
