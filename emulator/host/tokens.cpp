#include <algorithm>
#include <vector>

#include "emulator/fp8.h"
#include "emulator/host/kernels.h"

namespace fabscope::host {
namespace {

using Buffers = TokenBuffers<void*>;

template <typename T>
T* row(void* base, std::size_t index, std::size_t bytes) {
  return reinterpret_cast<T*>(static_cast<std::byte*>(base) + index * bytes);
}

std::span<std::int32_t> slots_of(const TokenShape& shape, const Buffers& buffers,
                                 std::size_t token) {
  return {static_cast<std::int32_t*>(buffers.slots) + token * shape.width, shape.width};
}

void route(const TokenShape& shape, const Buffers& buffers) {
  const std::span counts{static_cast<std::int32_t*>(buffers.output),
                         static_cast<std::size_t>(shape.ranks)};
  std::ranges::fill(counts, 0);
  for (std::size_t token = 0; token < shape.tokens; ++token) {
    const auto* choices = static_cast<const std::int32_t*>(buffers.input) + token * shape.width;
    for (std::uint32_t place = 0; std::int32_t & slot : slots_of(shape, buffers, token)) {
      slot = shape.copy_to(choices, place++);  // The receiver, for now.
      if (slot != no_choice) ++counts[slot];
    }
  }
  std::vector<std::int32_t> next(counts.size());
  for (std::size_t rank = 1; rank < next.size(); ++rank) {
    next[rank] =
        next[rank - 1] + (shape.slots_per_rank > 0 ? shape.slots_per_rank : counts[rank - 1]);
  }
  for (std::size_t token = 0; token < shape.tokens; ++token) {
    for (std::int32_t& slot : slots_of(shape, buffers, token)) {
      if (slot != no_choice) slot = next[slot]++;
    }
  }
}

void quantize(const TokenShape& shape, const Bfloat16* __restrict values,
              std::uint8_t* __restrict record) {
  for (std::uint32_t block = 0; block < shape.scales(); ++block) {
    const std::size_t first = block * values_per_scale;
    const std::size_t end = std::min<std::size_t>(first + values_per_scale, shape.hidden);
    std::int16_t largest = 0;  // Magnitudes are in the order of their bits.
    for (std::size_t i = first; i < end; ++i)
      largest = std::max(largest, static_cast<std::int16_t>(values[i].bits & 0x7fff));
    const float scale = fp8_scale(widen(Bfloat16{static_cast<std::uint16_t>(largest)}));
    const float inverse = 1 / scale;
    for (std::size_t i = first; i < end; ++i) record[i] = to_fp8(widen(values[i]) * inverse);
    std::memcpy(record + shape.hidden + block * sizeof scale, &scale, sizeof scale);
  }
}

void pack(const TokenShape& shape, const Buffers& buffers) {
  std::vector<std::uint8_t> record(shape.record_bytes());
  for (std::size_t token = 0; token < shape.tokens; ++token) {
    const auto* values = row<Bfloat16>(buffers.input, token, shape.plain_bytes());
    if (shape.fp8) quantize(shape, values, record.data());
    const void* source = shape.fp8 ? static_cast<const void*>(record.data()) : values;
    for (const std::int32_t slot : slots_of(shape, buffers, token)) {
      if (slot == no_choice) continue;
      std::memcpy(row<std::byte>(buffers.output, slot, shape.record_bytes()), source,
                  shape.payload_bytes());
    }
  }
}

void unpack(const TokenShape& shape, const Buffers& buffers) {
  for (std::size_t token = 0; token < shape.tokens; ++token) {
    const auto* __restrict record = row<std::uint8_t>(buffers.input, token, shape.record_bytes());
    auto* __restrict values = row<Bfloat16>(buffers.output, token, shape.plain_bytes());
    for (std::size_t first = 0; first < shape.hidden; first += values_per_scale) {
      float scale = 0;
      std::memcpy(&scale, record + shape.hidden + first / values_per_scale * sizeof scale,
                  sizeof scale);
      const std::size_t end = std::min<std::size_t>(first + values_per_scale, shape.hidden);
      for (std::size_t i = first; i < end; ++i)
        values[i] = narrow<Bfloat16>(from_fp8(record[i]) * scale);
    }
  }
}

void combine(const TokenShape& shape, const Buffers& buffers) {
  std::vector<float> sums(shape.hidden);
  for (std::size_t token = 0; token < shape.tokens; ++token) {
    std::ranges::fill(sums, 0);
    int copies = 0;
    const auto add = [&](void* base, std::size_t index) {
      const auto* values = row<Bfloat16>(base, index, shape.plain_bytes());
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += widen(values[i]);
      ++copies;
    };
    for (const std::int32_t slot : slots_of(shape, buffers, token)) {
      if (slot != no_choice) add(buffers.input, slot);
    }
    if (copies == 0) add(buffers.residual, token);
    const float weight = 1 / static_cast<float>(copies);
    auto* result = row<Bfloat16>(buffers.output, token, shape.plain_bytes());
    for (std::size_t i = 0; i < sums.size(); ++i) result[i] = narrow<Bfloat16>(sums[i] * weight);
  }
}

}  // namespace

void move_tokens(TokenKernel kernel, const TokenShape& shape, const TokenBuffers<void*>& buffers) {
  switch (kernel) {
    case TokenKernel::route: return route(shape, buffers);
    case TokenKernel::pack: return pack(shape, buffers);
    case TokenKernel::unpack: return unpack(shape, buffers);
    case TokenKernel::combine: return combine(shape, buffers);
  }
}

}  // namespace fabscope::host
