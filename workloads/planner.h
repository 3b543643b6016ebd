// Runs a workload's ranks together in virtual time. It moves no data: it adds up bytes and ideal
// times, and finds sends without receives.
#pragma once

#include <functional>

#include "workloads/collective.h"
#include "workloads/rank.h"

namespace fabscope {

struct PlannedPhase {
  std::string name;
  std::int64_t iteration;
  PhaseKind kind;
  int section;
};

struct PlannedOperation {
  int phase;  ///< -1 outside any.
  std::string kind, group, stream, datatype, reduction;
  int ranks;
  std::optional<int> root;
  std::optional<std::int64_t> after;
  Bytes size;
  Seconds compute;
  Traffic traffic;  ///< As on the host backend. NCCL may pick an algorithm that sends less.
  Seconds start{0};
  Seconds end{0};
};

struct RankPlan {
  std::vector<PlannedPhase> phases;
  std::vector<PlannedOperation> operations;  ///< By id.
};

/// `hosts` has each rank's host. Links have no latency, and without a rate take no time at all.
/// Throws std::logic_error if the ranks deadlock or disagree.
std::vector<RankPlan> plan(const std::function<Task(Rank&)>& workload, std::span<const int> hosts,
                           std::optional<BitRate> line_rate);

}  // namespace fabscope
