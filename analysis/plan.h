#pragma once

#include "analysis/report.h"
#include "workloads/job/job.h"

namespace fabscope {

/// A job's bytes and Roofline, from the same formulas as a real run's. Every rank has a link of
/// its own; `ranks_per_host` only shapes the groups of --split rail.
Report plan_job(const Job& job, int ranks, int ranks_per_host);

}  // namespace fabscope
