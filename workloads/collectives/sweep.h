#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

/// A collective, or `sendrecv` round a ring, over nccl-tests' sweep of sizes, types and reductions.
WorkloadSpecs sweep_workloads();

}  // namespace fabscope
