// The CUDA kernels that move tokens; workloads/core/tokens.h says what each does.
//
// They are bound by memory, so each thread moves 16 bytes at a time, a warp's accesses are
// contiguous, a token is read once however many copies it has, and loads are issued together
// before their first use. All threads of a block reach each shuffle and barrier, which lets the
// tests run this same code on a CPU.
#pragma once

#include "emulator/nccl/conversions.h"
#include "workloads/core/tokens.h"

namespace fabscope::gpu {

inline constexpr unsigned token_threads = 256;

namespace token_detail {

inline constexpr unsigned warp = 32;
inline constexpr unsigned all_lanes = 0xffff'ffff;

/// What one instruction loads or stores.
template <typename T, int Count>
struct alignas(sizeof(T) * Count) Vector {
  T values[Count];
};
inline constexpr unsigned per_thread = 8;
inline constexpr unsigned pairs = per_thread / 2;
using Plain = Vector<std::uint32_t, pairs>;   ///< Of BF16.
using Narrow = Vector<std::uint16_t, pairs>;  ///< Of FP8.
inline constexpr unsigned lanes_per_scale = values_per_scale / per_thread;

/// Threads for a token, so that those that share a scale lie in one warp.
FABSCOPE_ANYWHERE std::uint32_t lanes(const TokenShape& shape) {
  return shape.scales() * lanes_per_scale;
}

/// A thread's eight values. Some at the end of a token, and of the grid, have none.
struct Place {
  __device__ explicit Place(const TokenShape& shape, std::uint32_t tokens_per_thread = 1) {
    const std::size_t index = std::size_t{blockIdx.x} * token_threads + threadIdx.x;
    // Dividing in 32 bits is several times as fast.
    const std::uint32_t rows = index >> 32 ? static_cast<std::uint32_t>(index / lanes(shape))
                                           : static_cast<std::uint32_t>(index) / lanes(shape);
    token = rows * tokens_per_thread;
    lane = static_cast<std::uint32_t>(index - std::size_t{rows} * lanes(shape));
    is_used = token < shape.tokens && lane * per_thread < shape.hidden;
  }

  template <typename T>
  __device__ T& in(void* base, std::size_t row, std::size_t row_bytes) const {
    return reinterpret_cast<T*>(static_cast<char*>(base) + row * row_bytes)[lane];
  }
  __device__ float& scale_in(void* base, std::size_t row, const TokenShape& shape) const {
    return reinterpret_cast<float*>(static_cast<char*>(base) + row * shape.record_bytes() +
                                    shape.hidden)[lane / lanes_per_scale];
  }

  std::uint32_t token;
  std::uint32_t lane;
  bool is_used;
};

/// The sum of `value` over the block's earlier threads. `total` gets that over all.
__device__ inline int sum_before(int value, int& total) {
  __shared__ int warp_sums[token_threads / warp];
  int running = value;
  for (unsigned distance = 1; distance < warp; distance *= 2) {
    const int other = __shfl_up_sync(all_lanes, running, distance);
    if (threadIdx.x % warp >= distance) running += other;
  }
  __syncthreads();  // All have read the sums of the call before.
  if (threadIdx.x % warp == warp - 1) warp_sums[threadIdx.x / warp] = running;
  __syncthreads();
  total = 0;
  for (unsigned i = 0; i < token_threads / warp; ++i) {
    if (i == threadIdx.x / warp) running += total;
    total += warp_sums[i];
  }
  return running - value;
}

inline constexpr std::uint32_t batch = 4;  ///< Loads that a thread has in flight.

/// Some of a token's slots, loaded together. Beyond its last there is `no_choice`.
struct Slots {
  static constexpr std::uint32_t count = 8;

  __device__ Slots(const void* all, const TokenShape& shape, const Place& place,
                   std::uint32_t first) {
    const auto* own =
        static_cast<const std::int32_t*>(all) + std::size_t{place.token} * shape.width;
    for (std::uint32_t i = 0; i < count; ++i) {
      values[i] = place.is_used && first + i < shape.width ? own[first + i] : no_choice;
    }
  }

  std::int32_t values[count];
};

}  // namespace token_detail

/// A block for each receiver, and in it a thread for each token in turn. It needs no atomics, so
/// the slots come out in the tokens' order.
static __global__ void route_kernel(TokenShape shape, TokenBuffers<void*> buffers) {
  using token_detail::sum_before;
  const auto rank = static_cast<std::int32_t>(blockIdx.x);
  const auto* all = static_cast<const std::int32_t*>(buffers.input);
  int next = rank * shape.slots_per_rank;
  if (shape.slots_per_rank == 0) {
    int earlier = 0;
    for (std::size_t token = threadIdx.x; token < shape.tokens; token += token_threads) {
      for (std::uint32_t place = 0; place < shape.width; ++place) {
        const std::int32_t to = shape.copy_to(all + token * shape.width, place);
        earlier += to != no_choice && to < rank;
      }
    }
    sum_before(earlier, next);
  }
  const int first = next;
  for (std::size_t start = 0; start < shape.tokens; start += token_threads) {
    const std::size_t row = (start + threadIdx.x) * shape.width;
    const std::uint32_t width = start + threadIdx.x < shape.tokens ? shape.width : 0;
    const auto is_ours = [&](std::uint32_t place) {
      return shape.receiver(all[row + place]) == rank;
    };
    int copies = 0;
    for (std::uint32_t place = 0; place < width; ++place) copies += is_ours(place);
    if (shape.dedup != Dedup::none && copies > 1) copies = 1;
    int total = 0;
    int slot = next + sum_before(copies, total);
    next += total;
    for (std::uint32_t place = 0; place < width; ++place) {
      std::int32_t& own = static_cast<std::int32_t*>(buffers.slots)[row + place];
      if (is_ours(place)) own = copies-- > 0 ? slot++ : no_choice;
      if (rank == 0 && all[row + place] == no_choice) own = no_choice;
    }
  }
  if (threadIdx.x == 0) static_cast<std::int32_t*>(buffers.output)[rank] = next - first;
}

static __global__ void pack_kernel(TokenShape shape, TokenBuffers<void*> buffers) {
  using namespace token_detail;
  const Place place{shape};
  const Plain plain =
      place.is_used ? place.in<Plain>(buffers.input, place.token, shape.plain_bytes()) : Plain{};
  Slots slots{buffers.slots, shape, place, 0};  // While the values are on their way.
  const auto for_each_slot = [&](auto store) {
    for (std::uint32_t next = Slots::count;; next += Slots::count) {
      for (const std::int32_t slot : slots.values) {
        if (slot != no_choice) store(static_cast<std::uint32_t>(slot));
      }
      if (next >= shape.width) return;
      slots = {buffers.slots, shape, place, next};
    }
  };
  const std::size_t record_bytes = shape.record_bytes();
  if (!shape.fp8) {
    return for_each_slot(
        [&](std::uint32_t slot) { place.in<Plain>(buffers.output, slot, record_bytes) = plain; });
  }
  int largest = 0;  // Magnitudes are in the order of their bits.
  for (const std::uint32_t pair : plain.values) {
    largest =
        max(largest, max(static_cast<int>(pair & 0x7fff), static_cast<int>(pair >> 16 & 0x7fff)));
  }
  for (unsigned distance = 1; distance < lanes_per_scale; distance *= 2) {
    largest = max(largest, __shfl_xor_sync(all_lanes, largest, distance));
  }
  const float scale = fp8_scale(widen(Bfloat16{static_cast<std::uint16_t>(largest)}));
  // A power of two is inverted by its exponent alone.
  const auto inverse = same_bits<float>((254U << 23) - same_bits<std::uint32_t>(scale));
  Narrow bytes;
  for (unsigned i = 0; i < pairs; ++i) {
    const FloatPair pair = from_bfloat16_pair(plain.values[i]);
    bytes.values[i] = to_fp8_pair(pair.first * inverse, pair.second * inverse);
  }
  for_each_slot([&](std::uint32_t slot) {
    place.in<Narrow>(buffers.output, slot, record_bytes) = bytes;
    if (place.lane % lanes_per_scale == 0) place.scale_in(buffers.output, slot, shape) = scale;
  });
}

/// A thread takes the same values of several records.
static __global__ void unpack_kernel(TokenShape shape, TokenBuffers<void*> buffers) {
  using namespace token_detail;
  const Place place{shape, batch};
  if (!place.is_used) return;
  Narrow bytes[batch]{};
  float scales[batch]{};
  for (std::uint32_t i = 0; i < batch; ++i) {
    if (place.token + i >= shape.tokens) continue;
    bytes[i] = place.in<Narrow>(buffers.input, place.token + i, shape.record_bytes());
    scales[i] = place.scale_in(buffers.input, place.token + i, shape);
  }
  for (std::uint32_t i = 0; i < batch; ++i) {
    if (place.token + i >= shape.tokens) continue;
    Plain plain;
    for (unsigned j = 0; j < pairs; ++j) {
      const FloatPair pair = from_fp8_pair(bytes[i].values[j]);
      plain.values[j] = to_bfloat16_pair(pair.first * scales[i], pair.second * scales[i]);
    }
    place.in<Plain>(buffers.output, place.token + i, shape.plain_bytes()) = plain;
  }
}

static __global__ void combine_kernel(TokenShape shape, TokenBuffers<void*> buffers) {
  using namespace token_detail;
  const Place place{shape};
  if (!place.is_used) return;
  float sums[per_thread]{};
  int copies = 0;
  const auto add = [&](const Plain& copy) {
    for (unsigned i = 0; i < pairs; ++i) {
      const FloatPair pair = from_bfloat16_pair(copy.values[i]);
      sums[2 * i] += pair.first;
      sums[2 * i + 1] += pair.second;
    }
  };
  for (std::uint32_t first = 0; first < shape.width; first += Slots::count) {
    const Slots slots{buffers.slots, shape, place, first};
    Plain loaded[Slots::count]{};
    for (std::uint32_t i = 0; i < Slots::count; ++i) {
      const std::int32_t slot = slots.values[i];
      if (slot != no_choice) loaded[i] = place.in<Plain>(buffers.input, slot, shape.plain_bytes());
      copies += slot != no_choice;
    }
    for (const Plain& copy : loaded) add(copy);
  }
  if (copies == 0) {
    const Plain own = place.in<Plain>(buffers.residual, place.token, shape.plain_bytes());
    add(own);
  }
  const float weight = 1 / static_cast<float>(max(copies, 1));
  Plain result;
  for (unsigned i = 0; i < pairs; ++i) {
    result.values[i] = to_bfloat16_pair(sums[2 * i] * weight, sums[2 * i + 1] * weight);
  }
  place.in<Plain>(buffers.output, place.token, shape.plain_bytes()) = result;
}

struct TokenLaunch {
  void (*kernel)(TokenShape, TokenBuffers<void*>);
  unsigned blocks;  ///< Of `token_threads`.
};

static TokenLaunch token_launch(TokenKernel kernel, const TokenShape& shape) {
  const auto blocks = [&](std::size_t rows) {
    return static_cast<unsigned>(rows * token_detail::lanes(shape) / token_threads + 1);
  };
  switch (kernel) {
    case TokenKernel::route: return {route_kernel, static_cast<unsigned>(shape.ranks)};
    case TokenKernel::pack: return {pack_kernel, blocks(shape.tokens)};
    case TokenKernel::unpack:
      return {unpack_kernel, blocks(shape.tokens / token_detail::batch + 1)};
    default: return {combine_kernel, blocks(shape.tokens)};
  }
}

}  // namespace fabscope::gpu
