// What one channel of a launch is given to do.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "tests/cuda_double/kernel/layout.h"
#include "workloads/core/datatype.h"
#include "workloads/core/operation.h"

namespace fabscope::cuda_double {

using Data = std::span<std::byte>;
using ConstData = std::span<const std::byte>;

/// One channel of a communicator, which on a GPU is one block of the kernel.
struct Block {
  const layout::Release& release;
  const layout::Communicator& communicator;
  const layout::Tables& tables;
  int index;

  [[nodiscard]] layout::Channel& channel() const {
    return layout::field<layout::Channel>(tables.channels, index * release.channel_bytes);
  }
};

/// What one of NCCL's function numbers stands for.
struct Function {
  Collective kind;
  Datatype datatype;
  layout::Protocol protocol;
  bool is_on_tree = false;
  bool is_scaled = false;  ///< A sum times a factor, which is how NCCL averages floats.
};

/// A block's share of a collective. Sizes are in bytes, and within one rank's part of the buffers.
struct Share {
  Share(const Block& block, Function function, ConstData item);

  /// Stores a finished sum. With CUDA_DOUBLE_CORRUPTS set, one bit of it is wrong.
  void deliver_sum(ConstData total, Data output) const;

  Function function;
  int root;
  layout::Buffers buffers;
  std::size_t whole = 0;  ///< Of all blocks together.
  std::size_t offset = 0;
  std::size_t bytes = 0;
  std::size_t chunk = 0;
  std::uint64_t factor = 0;  ///< The bits of an element.
};

void run_on_ring(const Block& block, const Share& share);
/// Each broadcast in turn moves a chunk.
void run_merged(const Block& block, layout::Protocol protocol,
                std::span<const layout::MergedBroadcast> batch);
void run_on_tree(const Block& block, const Share& share);
/// Plays the block's share of a batch of sends and receives, all at once.
void run_messages(const Block& block, std::span<const layout::Messages> batch);

template <typename T>
T read_at(ConstData data, std::size_t offset = 0) {
  T value;
  std::memcpy(&value, data.subspan(offset, sizeof value).data(), sizeof value);
  return value;
}

constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

/// The `index`th piece of `each` bytes, which may be short or empty.
template <typename Span>
Span piece(Span whole, std::size_t index, std::size_t each) {
  const std::size_t start = std::min(index * each, whole.size());
  return whole.subspan(start, std::min(each, whole.size() - start));
}

}  // namespace fabscope::cuda_double
