#include <algorithm>
#include <vector>

#include "emulator/nccl/kernels.h"
#include "emulator/nccl/token_kernels.h"
#include "emulator/pattern_values.h"
#include "emulator/reduction.h"

namespace fabscope::gpu {
namespace {

constexpr unsigned block_threads = 256;

unsigned blocks_for(std::size_t count) {
  return static_cast<unsigned>(std::min<std::size_t>(count / block_threads + 1, 4096));
}

__device__ std::size_t first_index() { return std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ std::size_t stride() { return std::size_t{gridDim.x} * blockDim.x; }

/// Unlike the cycle counter, this does not follow the GPU's clock rate.
__device__ std::int64_t global_timer_ns() {
  std::int64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

}  // namespace

__global__ void compute_kernel(std::int64_t nanoseconds) {
  const std::int64_t start = global_timer_ns();
  while (global_timer_ns() - start < nanoseconds) continue;
}

template <typename T>
__global__ void fill_kernel(T* elements, std::size_t count, Pattern pattern) {
  for (std::size_t i = first_index(); i < count; i += stride()) {
    elements[i] = pattern_value<T>(pattern, i);
  }
}

template <typename T>
__global__ void check_kernel(const T* elements, std::size_t count, Pattern pattern,
                             unsigned long long* wrong) {
  unsigned long long own = 0;
  for (std::size_t i = first_index(); i < count; i += stride()) {
    own += !matches_pattern(pattern, i, elements[i]);
  }
  if (own > 0) atomicAdd(wrong, own);
}

/// As in a pattern, the arguments name the datatype, so that they describe the whole of the work.
template <typename T>
__global__ void reduce_kernel(T* __restrict__ total, std::size_t count, Datatype,
                              const T* __restrict__ other, Reduction reduction) {
  for (std::size_t i = first_index(); i < count; i += stride()) {
    Wide<T> value = widen(total[i]);
    const Wide<T> next = widen(other[i]);
    switch (reduction) {
      case Reduction::prod: reduce_into<Reduction::prod>(value, next); break;
      case Reduction::max: reduce_into<Reduction::max>(value, next); break;
      case Reduction::min: reduce_into<Reduction::min>(value, next); break;
      default: reduce_into<Reduction::sum>(value, next);
    }
    total[i] = narrow<T>(value);
  }
}

template <typename T>
__global__ void divide_kernel(T* total, std::size_t count, Datatype, int ranks) {
  for (std::size_t i = first_index(); i < count; i += stride()) {
    total[i] = average_of(total[i], ranks);
  }
}

cudaError_t load_kernels() {
  std::vector<const void*> all;
  const auto add = [&](auto*... kernels) {
    (all.push_back(reinterpret_cast<const void*>(kernels)), ...);
  };
  add(compute_kernel, route_kernel, pack_kernel, unpack_kernel, combine_kernel);
  for (int type = 0; type <= static_cast<int>(Datatype::bfloat16); ++type) {
    with_element(static_cast<Datatype>(type), [&](auto element) {
      using T = decltype(element);
      add(fill_kernel<T>, check_kernel<T>, reduce_kernel<T>, divide_kernel<T>);
    });
  }
  for (const void* kernel : all) {
    cudaFuncAttributes unused{};  // Asking for them loads it.
    const cudaError_t status = cudaFuncGetAttributes(&unused, kernel);
    if (status != cudaSuccess) return status;
  }
  return cudaSuccess;
}

cudaError_t launch_compute(std::int64_t nanoseconds, cudaStream_t stream) {
  void* arguments[] = {&nanoseconds};
  return cudaLaunchKernel(compute_kernel, 1, 1, arguments, 0, stream);
}

cudaError_t launch_fill(void* buffer, std::size_t bytes, const Pattern& pattern,
                        cudaStream_t stream) {
  return with_element(pattern.datatype, [&](auto element) {
    std::size_t count = bytes / sizeof element;
    void* arguments[] = {&buffer, &count, const_cast<Pattern*>(&pattern)};
    return cudaLaunchKernel(fill_kernel<decltype(element)>, blocks_for(count), block_threads,
                            arguments, 0, stream);
  });
}

cudaError_t launch_check(const void* buffer, std::size_t bytes, const Pattern& pattern,
                         unsigned long long* wrong, cudaStream_t stream) {
  return with_element(pattern.datatype, [&](auto element) {
    std::size_t count = bytes / sizeof element;
    void* arguments[] = {&buffer, &count, const_cast<Pattern*>(&pattern), &wrong};
    return cudaLaunchKernel(check_kernel<decltype(element)>, blocks_for(count), block_threads,
                            arguments, 0, stream);
  });
}

cudaError_t launch_reduce(void* total, std::size_t bytes, const void* other, Datatype datatype,
                          Reduction reduction, cudaStream_t stream) {
  return with_element(datatype, [&](auto element) {
    std::size_t count = bytes / sizeof element;
    void* arguments[] = {&total, &count, &datatype, &other, &reduction};
    return cudaLaunchKernel(reduce_kernel<decltype(element)>, blocks_for(count), block_threads,
                            arguments, 0, stream);
  });
}

cudaError_t launch_divide(void* total, std::size_t bytes, Datatype datatype, int ranks,
                          cudaStream_t stream) {
  return with_element(datatype, [&](auto element) {
    std::size_t count = bytes / sizeof element;
    void* arguments[] = {&total, &count, &datatype, &ranks};
    return cudaLaunchKernel(divide_kernel<decltype(element)>, blocks_for(count), block_threads,
                            arguments, 0, stream);
  });
}

cudaError_t launch_tokens(TokenKernel kernel, TokenShape shape, TokenBuffers<void*> buffers,
                          cudaStream_t stream) {
  const TokenLaunch launch = token_launch(kernel, shape);
  void* arguments[] = {&shape, &buffers};
  return cudaLaunchKernel(launch.kernel, launch.blocks, token_threads, arguments, 0, stream);
}

}  // namespace fabscope::gpu
