// The NCCL backend. In a build without CUDA, no_cuda.cpp stands in and says so.
#pragma once

#include "emulator/emulated_rank.h"
#include "emulator/host/memory_space.h"

namespace fabscope {

struct Gpu {
  int device;  ///< CUDA's number for it.
  std::string name;
  std::string bus_id;
  std::string uuid;
  Bytes free_memory;
  bool has_gpudirect;
  int users = 1;  ///< Ranks.
};

/// Takes the GPU of the host's `local_index`th rank, and loads NCCL unless only the GPU's memory is
/// wanted. Throws, saying why, if it cannot.
Gpu open_gpu(int local_index, bool may_share, bool with_nccl = true);

/// A rank whose buffers are on that GPU. Its collectives are NCCL's, and CUDA
/// events time them.
std::unique_ptr<EmulatedRank> make_nccl_rank(const RankSetup& setup);

/// The memory of that GPU, for the host backend.
std::unique_ptr<host::MemorySpace> make_gpu_space();

}  // namespace fabscope
