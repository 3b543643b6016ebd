// Runs a job through switches with queues, in virtual time. docs/simulation.md has the model.
#pragma once

#include "analysis/report.h"
#include "workloads/job/described_job.h"

namespace fabscope::simulated {

struct Result {
  Report report;  ///< It has a failure unless every rank came to its end.
  std::vector<std::string> idle_faults;
};

/// Writes the traces and the switches' counters into `folder`. The job has a topology. Throws
/// InputError, with nothing written, for bad faults or if it would take longer than `limit`.
Result simulate(const DescribedJob& described, const std::vector<std::string>& faults,
                Seconds limit, const std::filesystem::path& folder);

}  // namespace fabscope::simulated
