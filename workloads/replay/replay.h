#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

/// docs/replay.md gives its traffic.
std::unique_ptr<Workload> make_replay(const std::string& workload, const WorkloadInput& input);

}  // namespace fabscope
