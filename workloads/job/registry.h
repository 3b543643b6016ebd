#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

bool is_workload(std::string_view name);
/// Separated by commas.
std::string workload_names();
std::unique_ptr<Workload> make_workload(const std::string& name, const WorkloadInput& input);

}  // namespace fabscope
