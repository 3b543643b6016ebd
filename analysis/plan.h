#pragma once

#include "analysis/report.h"
#include "workloads/core/planner.h"
#include "workloads/job/job.h"

namespace fabscope {

/// A job's bytes and Roofline, from the same formulas as a real run's. Every rank has a link of
/// its own; the cluster only shapes the groups and the pairs. With a `rank`, the rows of
/// operations are its alone.
Report plan_job(const Job& job, std::optional<int> rank = std::nullopt);

/// Analyzes what the planner made of one workload. Unless that `is_outline`, its virtual times
/// count as if they were measured.
Report analyze_plans(std::span<const RankPlan> plans, const Workload& workload,
                     std::optional<BitRate> line_rate, bool is_outline);

}  // namespace fabscope
