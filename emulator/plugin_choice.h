// The plugin and NCCL are both set up through the environment.
#pragma once

#include "workloads/job/job.h"

namespace fabscope {

/// Before our plugin is loaded.
void choose_plugins(const Job& job);

/// After a wrapped plugin has failed to start: if nobody named it, turns to our own transports as
/// NCCL would to its own, and returns true.
bool pass_over_unasked_plugin();

/// Before the first communicator is made.
void point_nccl_at_plugins(const Job& job);

}  // namespace fabscope
