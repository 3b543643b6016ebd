// Launchers for our CUDA kernels. Each returns the status of its launch.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "workloads/core/pattern.h"
#include "workloads/core/tokens.h"

namespace fabscope::gpu {

/// CUDA loads a kernel at its first launch, and may wait for running kernels to do so. One of those
/// may be a receive that waits for what comes after that launch.
cudaError_t load_kernels();

/// Keeps the stream busy with one thread, which leaves the rest of the GPU to NCCL.
cudaError_t launch_compute(std::int64_t nanoseconds, cudaStream_t stream);
cudaError_t launch_fill(void* buffer, std::size_t bytes, const Pattern& pattern,
                        cudaStream_t stream);
/// Adds the number of elements that differ to `*wrong`, which is in device memory.
cudaError_t launch_check(const void* buffer, std::size_t bytes, const Pattern& pattern,
                         unsigned long long* wrong, cudaStream_t stream);
/// As host::reduce and host::divide.
cudaError_t launch_reduce(void* total, std::size_t bytes, const void* other, Datatype datatype,
                          Reduction reduction, cudaStream_t stream);
cudaError_t launch_divide(void* total, std::size_t bytes, Datatype datatype, int ranks,
                          cudaStream_t stream);
cudaError_t launch_tokens(TokenKernel kernel, TokenShape shape, TokenBuffers<void*> buffers,
                          cudaStream_t stream);

}  // namespace fabscope::gpu
