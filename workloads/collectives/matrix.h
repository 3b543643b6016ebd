#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

/// `alltoall --matrix`: each rank sends each other what a table says.
std::unique_ptr<Workload> make_matrix(const WorkloadInput& input);

}  // namespace fabscope
