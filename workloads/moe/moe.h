#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

/// docs/moe.md gives its traffic.
WorkloadSpecs moe_workloads();

}  // namespace fabscope
