#pragma once

#include "analysis/result/section.h"
#include "workloads/core/workload.h"
#include "workloads/planning/planner.h"

namespace fabscope {

struct PlannedMatrices {
  std::vector<TrafficMatrix> matrices;
  /// Whether each rank's groups lie on the hosts as its stand-in's do.
  bool is_symmetric = true;
};

/// Of all ranks, from the plans of those that ran.
PlannedMatrices planned_traffic(std::span<const RankPlan> plans, const Cluster& cluster,
                                const std::optional<Symmetry>& symmetry);

/// `plans` are in the order of their ranks. Null if that rank did not run.
const RankPlan* find_plan(std::span<const RankPlan> plans, int rank);

}  // namespace fabscope
