#pragma once

#include "emulator/emulated_rank.h"
#include "emulator/host/memory_space.h"
#include "emulator/host/net.h"

namespace fabscope {

/// A rank on host memory, for a fabric whose GPUs have not come. Its one thread is the proxy, and
/// compute is a timer, as a GPU's would leave the CPU free.
std::unique_ptr<EmulatedRank> make_host_rank(const RankSetup& setup, host::Net& net,
                                             host::MemorySpace& space);

}  // namespace fabscope
