#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

/// docs/moe.md gives its traffic.
std::unique_ptr<Workload> make_moe(const std::string& workload, const WorkloadInput& input);

}  // namespace fabscope
