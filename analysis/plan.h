#pragma once

#include "analysis/report.h"
#include "workloads/job/described_job.h"
#include "workloads/planning/planner.h"

namespace fabscope {

/// A job's bytes, bounds and predicted times on its cluster, from the same formulas as a real
/// run's. With a `rank`, the rows of operations are its alone.
Report plan_job(const Job& job, std::optional<int> rank = std::nullopt,
                const Slowdowns& slowdowns = {});
/// The same with what the switches do to it, and whether it fits the GPUs.
Report plan_job(const DescribedJob& described, std::optional<int> rank = std::nullopt);

Report plan_workload(const Workload& workload, const Cluster& cluster);

/// How `analyze_plans` takes virtual times.
enum class PlannedTimes { unknown, predicted, measured };
/// Analyzes what the planner made of one workload, but for its traffic.
Report analyze_plans(std::span<const RankPlan> plans, const Workload& workload,
                     std::optional<BitRate> line_rate, PlannedTimes times);

}  // namespace fabscope
