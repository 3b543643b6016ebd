#include <stdexcept>

#include "emulator/nccl/nccl_rank.h"

namespace fabscope {
namespace {

constexpr const char* reason = "this fabscope was built without CUDA and NCCL.";

}  // namespace

Gpu open_gpu(int /*local_index*/, bool /*may_share*/, bool /*with_nccl*/) {
  throw std::runtime_error{reason};
}

std::unique_ptr<EmulatedRank> make_nccl_rank(const RankSetup& /*setup*/) {
  throw std::runtime_error{reason};
}

std::unique_ptr<host::MemorySpace> make_gpu_space() { throw std::runtime_error{reason}; }

}  // namespace fabscope
