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

/// From 2.29 NCCL merges a group's broadcasts, and reports no kernel or transfer of them; before
/// 2.32, nor of a lone one. This turns that off, unless the job has chosen. Returns whether it is
/// off.
bool keep_broadcasts_apart();

/// The loaded libraries that reach the network without NCCL, like "NVSHMEM, NIXL".
std::string unseen_libraries();

}  // namespace fabscope::plugin
