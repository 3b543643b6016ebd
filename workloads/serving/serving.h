#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

/// docs/serving.md gives its traffic.
WorkloadSpecs serving_workloads();

}  // namespace fabscope
