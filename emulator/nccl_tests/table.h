// A sweep's results on standard output as nccl-tests prints them, for the scripts that read that.
#pragma once

#include "emulator/nccl_tests/command_line.h"
#include "emulator/sweep_results.h"
#include "workloads/job/job.h"

namespace fabscope::nccl_tests {

/// A pass of NCCL_TESTS_MIN_BW is taken to vouch for GPUs and NCCL. So with it a job does not fall
/// back to host memory; it runs there only if told to.
void require_gpus_for_threshold(Job& job);

/// All ranks call these together, and the first prints.
class Table {
 public:
  /// Prints the first line. Throws InputError if `workload` has no such table.
  Table(const World& world, std::string workload, const Options& options, Average average);

  /// Returns whether the mean BusBW passes NCCL_TESTS_MIN_BW, if that is set.
  [[nodiscard]] bool finish(const SweepResults& results) const;

 private:
  void print_settings(const SweepResults& results) const;
  void print_devices(const SweepResults& results) const;
  /// Returns its BusBW.
  [[nodiscard]] double print_row(const SweepResults::Row& row) const;

  const World& world_;
  std::string workload_;
  const Options& options_;
  Average average_;
  std::optional<double> min_busbw_;
};

}  // namespace fabscope::nccl_tests
