#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

/// docs/workloads.md gives its traffic.
WorkloadSpecs serving_workloads();

}  // namespace fabscope
