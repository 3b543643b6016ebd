#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

/// docs/replay.md gives its traffic.
WorkloadSpecs replay_workloads();

}  // namespace fabscope
