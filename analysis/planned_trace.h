#pragma once

#include "analysis/trace/rank_trace.h"
#include "workloads/planning/planner.h"

namespace fabscope {

/// A rank's phases, operations and marks in virtual time. Its texts point into the plan.
trace::RankTrace trace_of(const RankPlan& plan);

}  // namespace fabscope
