// What can be learnt of the program that has loaded us.
#pragma once

#include <string>

#include "plugin/abi/common.h"

namespace fabscope::plugin {

/// Takes NCCL's logger, and starts recording if FABSCOPE_OUT asks for it. The first time, it
/// records which NCCL this is, and warns if that is too old or too new to have been tested.
void meet_nccl(abi::Logger logger) noexcept;

/// The loaded libraries that reach the network without NCCL, like "NVSHMEM, NIXL".
std::string unseen_libraries();

}  // namespace fabscope::plugin
