// The NCCL backend. In a build without CUDA, no_cuda.cpp stands in and says so.
#pragma once

#include "emulator/emulated_rank.h"

namespace fabscope {

struct Gpu {
  int device;  ///< CUDA's number for it.
  std::string name;
  std::string bus_id;
  Bytes free_memory;
  int users = 1;  ///< Ranks.
};

/// Loads NCCL, and takes the GPU of the host's `local_index`th rank. Throws, saying why, if this
/// rank cannot run on NCCL.
Gpu open_gpu(int local_index, bool may_share);

/// A rank whose buffers are on that GPU. Its collectives are NCCL's, and CUDA
/// events time them.
std::unique_ptr<EmulatedRank> make_nccl_rank(const RankSetup& setup);

}  // namespace fabscope
