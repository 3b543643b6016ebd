#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

/// A collective, or `sendrecv` round a ring, over nccl-tests' sweep of sizes, types and reductions.
std::unique_ptr<Workload> make_sweep(const std::string& workload, const WorkloadInput& input);

}  // namespace fabscope
