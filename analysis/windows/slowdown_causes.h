// The stretches in which the whole job waited, from the windows alone.
#pragma once

#include "analysis/diagnosis/diagnosis.h"
#include "analysis/windows/overview.h"

namespace fabscope::windows {

struct JobSlowdown {
  TimeSpan span;
  Seconds lost;  ///< By the median rank of those that waited.
  /// What the windows say of its cause. Empty if it may be no fault.
  std::vector<Finding> findings;
};

/// Those with time in `span`, the costliest first. Start-up, checkpoints and short pauses are none.
std::vector<JobSlowdown> find_job_slowdowns(const Overview& overview, TimeSpan span);

/// The ranks that spent far less time in their calls than others with the same calls, in nearly all
/// of `span`.
std::vector<Finding> find_lasting_stragglers(const Overview& overview, TimeSpan span);

}  // namespace fabscope::windows
