#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

/// docs/training.md gives its traffic.
std::unique_ptr<Workload> make_training(const std::string& workload, const WorkloadInput& input);

}  // namespace fabscope
