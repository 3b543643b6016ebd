#pragma once

#include <nlohmann/json.hpp>

#include "tests/support/expect.h"
#include "tests/support/process.h"
#include "tests/support/raw_trace.h"

namespace fabscope::testing {

using Json = nlohmann::json;

inline constexpr const char* llama = FABSCOPE_SOURCE_DIR "/launch/examples/llama-3-8b.json";
inline constexpr const char* demo_job = FABSCOPE_SOURCE_DIR "/launch/examples/demo.toml";

/// Splits at spaces.
Command words(const std::string& text);

/// Writes a workload file with each built-in workload, at awkward sizes up to `largest`.
std::string every_workload(const ScratchFolder& folder, const std::string& largest);

/// Why this machine cannot run the lab, or real NCCL; empty if it can.
std::optional<std::string> without_lab();
std::optional<std::string> without_nccl(int min_version = 22700);
/// mpirun's arguments that put ranks on the CUDA test double.
Command on_cuda_double();

/// Runs the built programs, with a fresh folder for the traces.
class Programs : public ::testing::Test {
 protected:
  static Finished fabscope(const Command& arguments);

  /// `fabscope run`, on the host backend over TCP unless `arguments` says otherwise.
  [[nodiscard]] Command run_command(const Command& arguments, const Command& for_mpirun = {}) const;
  /// Its JSON. Throws unless it succeeds.
  Json run_job(const Command& arguments, const Command& for_mpirun = {});
  /// mpirun itself, on this machine.
  static Command mpirun(int ranks);

  /// Every byte that the traces send is received in them, pair by pair, and has its operation.
  void expect_traces_to_balance(int ranks) const;
  /// Each row's data is right, and its size and bytes are those of `fabscope plan`.
  static void expect_to_follow_plan(const Json& report, const Command& arguments);
  /// What a rank sent or received in each measured iteration.
  [[nodiscard]] std::vector<std::int64_t> bytes_per_iteration(int rank, int direction) const;

  ScratchFolder scratch;
  std::filesystem::path out = scratch.path() / "run";
};

}  // namespace fabscope::testing
