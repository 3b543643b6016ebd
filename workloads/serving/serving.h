#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

/// docs/serving.md gives its traffic.
std::unique_ptr<Workload> make_serving(const std::string& workload, const WorkloadInput& input);

}  // namespace fabscope
