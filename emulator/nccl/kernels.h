// Launchers for the NCCL backend's kernels. Each returns the status of its launch.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "workloads/moe/tokens.h"
#include "workloads/pattern.h"

namespace fabscope::gpu {

/// Keeps the stream busy with one thread, which leaves the rest of the GPU to NCCL.
cudaError_t launch_compute(std::int64_t nanoseconds, cudaStream_t stream);
cudaError_t launch_fill(void* buffer, std::size_t bytes, const Pattern& pattern,
                        cudaStream_t stream);
/// Adds the number of elements that differ to `*wrong`, which is in device memory.
cudaError_t launch_check(const void* buffer, std::size_t bytes, const Pattern& pattern,
                         unsigned long long* wrong, cudaStream_t stream);
cudaError_t launch_tokens(TokenKernel kernel, TokenShape shape, TokenBuffers<void*> buffers,
                          cudaStream_t stream);

}  // namespace fabscope::gpu
