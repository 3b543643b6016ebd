// What can be learnt of the program that has loaded us.
#pragma once

#include <string>

#include "plugin/abi/common.h"

namespace fabscope::plugin {

/// Takes NCCL's logger, and starts recording if FABSCOPE_OUT asks for it. The first time, it
/// records which NCCL this is, and warns if that is too old or too new to have been tested.
void meet_nccl(abi::Logger logger) noexcept;

/// The version of the NCCL that `meet_nccl` met first, as in 22809; 0 if it did not say.
int nccl_version() noexcept;

/// NCCL 2.29 to 2.31 tell a profiler nothing of a Broadcast's kernel or transfers, unless they are
/// kept from merging broadcasts. This does that, where the job has not chosen. A Broadcast on its
/// own runs the same either way.
void keep_broadcasts_apart();

/// The loaded libraries that reach the network without NCCL, like "NVSHMEM, NIXL".
std::string unseen_libraries();

}  // namespace fabscope::plugin
