#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

/// docs/training.md gives its traffic.
WorkloadSpecs training_workloads();

}  // namespace fabscope
