// The plugin and NCCL are both set up through the environment.
#pragma once

#include "workloads/job/job.h"

namespace fabscope {

/// Before our plugin is loaded.
void choose_plugins(const Job& job);

/// Before the first communicator is made.
void point_nccl_at_plugins(const Job& job);

}  // namespace fabscope
