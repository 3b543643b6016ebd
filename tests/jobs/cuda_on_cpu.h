// Enough of CUDA's language to run our kernels' own source on a CPU. A block's threads are fibers
// that take turns from barrier to barrier, so all of them must reach each barrier and shuffle.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <functional>
#include <vector>

// NOLINTBEGIN: these are CUDA's names.
#define __global__
#define __device__
#define __shared__ static

namespace fabscope::gpu {

struct Index {
  unsigned x;
};
inline Index blockIdx, threadIdx;
using std::max;

inline ucontext_t scheduler;
inline std::array<ucontext_t, 1024> fibers;

inline void __syncthreads() { swapcontext(&fibers[threadIdx.x], &scheduler); }

inline int take_from(unsigned thread, int own) {
  static std::array<int, 1024> values;
  values[threadIdx.x] = own;
  __syncthreads();
  const int other = values[thread];
  __syncthreads();
  return other;
}

inline int __shfl_xor_sync(unsigned /*mask*/, int value, unsigned lanes) {
  return take_from(threadIdx.x ^ lanes, value);
}
inline int __shfl_up_sync(unsigned /*mask*/, int value, unsigned distance) {
  return take_from(threadIdx.x - (threadIdx.x % 32 >= distance ? distance : 0), value);
}
// NOLINTEND

inline void launch_on_cpu(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  constexpr std::size_t stack_bytes = 32 << 10;
  static const std::function<void()>* body = nullptr;
  static std::vector<bool> has_ended;
  body = &kernel;
  std::vector<char> stacks(threads * stack_bytes);
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    has_ended.assign(threads, false);
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
      getcontext(&fibers[threadIdx.x]);
      fibers[threadIdx.x].uc_stack = {.ss_sp = &stacks[threadIdx.x * stack_bytes],
                                      .ss_size = stack_bytes};
      fibers[threadIdx.x].uc_link = &scheduler;
      makecontext(
          &fibers[threadIdx.x],
          [] {
            (*body)();
            has_ended[threadIdx.x] = true;
          },
          0);
    }
    while (std::ranges::count(has_ended, false) > 0) {
      for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
        if (!has_ended[threadIdx.x]) swapcontext(&scheduler, &fibers[threadIdx.x]);
      }
    }
  }
}

}  // namespace fabscope::gpu
