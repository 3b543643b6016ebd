// The workloads that test the fabric by itself. docs/fabric-tests.md describes them.
#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

WorkloadSpecs flow_workloads();
WorkloadSpecs load_search_workloads();
WorkloadSpecs timed_collective_workloads();

}  // namespace fabscope
