#pragma once

#include "emulator/emulated_rank.h"

namespace fabscope {

/// A rank on host memory, for a fabric whose GPUs have not come. Its one thread is the proxy, and
/// compute is a timer, as a GPU's would leave the CPU free.
std::unique_ptr<EmulatedRank> make_host_rank(const RankSetup& setup);

}  // namespace fabscope
