// What the GPU tests run on: this machine's GPUs, or the CUDA test double.
#pragma once

#include <nlohmann/json.hpp>

#include "launch/process/child.h"

namespace fabscope::gpu_test {

using Json = nlohmann::json;

struct Machine {
  bool on_double = false;
  int gpus = 2;  ///< As many as the double pretends.
  int ranks = 4;
  std::string transport = "tcp";

  /// Processes on one GPU run in turns of milliseconds, and NCCL's kernels spin through theirs.
  [[nodiscard]] bool shares_gpus() const { return !on_double && gpus < ranks; }
};

/// Set by `main`, before any test.
Machine& machine();

/// Why the double cannot run these tests; empty if it can.
std::optional<std::string> without_double();

enum class Layout {
  host_per_rank,  ///< NCCL takes each rank for a host, so all traffic crosses the net plugin.
  one_host,       ///< A rank on each of two GPUs, so none does.
};

/// The ranks' variables, each as NAME=value. `protocol` is as NCCL_PROTO takes it.
Command variables(const std::string& protocol, Layout layout = Layout::host_per_rank);

/// Runs the `fabscope` beside this program, and returns its output. Throws unless it succeeds.
std::string fabscope(const Command& arguments);

/// Runs some of fabscope-gpu-kernel-tests, and returns what they print. Throws unless they pass.
std::string run_kernel_tests(const std::string& filter);

/// The report of `fabscope run` on the NCCL backend. Throws unless it is complete.
Json run_job(const Command& arguments, const std::string& protocol,
             Layout layout = Layout::host_per_rank, int ranks = machine().ranks);

}  // namespace fabscope::gpu_test
