// The built-in workloads, and through them all options.
#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

std::span<const WorkloadSpec> workload_specs();
/// Null if there is none of that name.
const WorkloadSpec* find_workload(std::string_view name);
/// Separated by commas.
std::string workload_names();

/// Those of the whole job and of all workloads, each name once.
std::span<const OptionSpec> option_specs();
/// By name or alias, with `-` and `_` taken as the same.
const OptionSpec* find_option(std::string_view name);

}  // namespace fabscope
