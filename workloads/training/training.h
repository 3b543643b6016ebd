#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

/// docs/workloads.md gives its traffic.
WorkloadSpecs training_workloads();

}  // namespace fabscope
