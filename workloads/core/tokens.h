// How tokens lie in memory and on the wire, for the workload and its kernels alike.
#pragma once

#include <cstddef>
#include <cstdint>

#include "workloads/core/anywhere.h"

namespace fabscope {

/// A token is sent once for each of its experts, their ranks, or their nodes.
enum class Dedup : std::uint8_t { none, rank, node };

inline constexpr std::int32_t no_choice = -1;
/// In FP8, this many values share a scale.
inline constexpr std::uint32_t values_per_scale = 128;

struct TokenShape {
  /// The rank that takes a copy for an expert on `rank`. In another node it is the one in this
  /// rank's place, which would pass it on.
  [[nodiscard]] FABSCOPE_ANYWHERE std::int32_t receiver(std::int32_t rank) const {
    if (dedup != Dedup::node || rank < 0 || rank / node_size == own / node_size) return rank;
    return rank - rank % node_size + own % node_size;
  }

  /// Whom a token's choice at `place` sends a copy to; `no_choice` if an earlier copy serves.
  [[nodiscard]] FABSCOPE_ANYWHERE std::int32_t copy_to(const std::int32_t* choices,
                                                       std::uint32_t place) const {
    const std::int32_t rank = receiver(choices[place]);
    for (std::uint32_t earlier = 0; dedup != Dedup::none && earlier < place; ++earlier) {
      if (receiver(choices[earlier]) == rank) return no_choice;
    }
    return rank;
  }

  [[nodiscard]] FABSCOPE_ANYWHERE std::uint32_t scales() const {
    return (hidden + values_per_scale - 1) / values_per_scale;
  }
  /// A token in BF16.
  [[nodiscard]] FABSCOPE_ANYWHERE std::size_t plain_bytes() const {
    return std::size_t{2} * hidden;
  }
  /// A dispatched copy. In FP8 a float scale for each block follows the values.
  [[nodiscard]] FABSCOPE_ANYWHERE std::size_t payload_bytes() const {
    return fp8 ? hidden + std::size_t{4} * scales() : plain_bytes();
  }
  [[nodiscard]] FABSCOPE_ANYWHERE std::size_t record_bytes() const {
    return (payload_bytes() + 15) / 16 * 16;
  }

  std::uint32_t tokens = 0;
  std::uint32_t width = 0;   ///< Choices per token.
  std::uint32_t hidden = 0;  ///< A multiple of 16.
  std::int32_t ranks = 1;
  std::int32_t own = 0;
  std::int32_t node_size = 1;
  std::int32_t slots_per_rank = 0;  ///< 0 packs the receivers' copies one after the other.
  Dedup dedup = Dedup::none;
  bool fp8 = false;
};

/// | Kernel  | input                       | slots   | output             |
/// | route   | each choice's rank          | written | copies per rank    |
/// | pack    | the tokens                  | read    | records, by slot   |
/// | unpack  | `tokens` records in FP8     |         | the same in BF16   |
/// | combine | the experts' BF16, by slot  | read    | each token's mean  |
///
/// A choice's slot is its copy's place, in the order of receivers and then tokens, or `no_choice`.
/// `combine` passes a token without copies through from `residual`.
enum class TokenKernel : std::uint8_t { route, pack, unpack, combine };

template <typename Memory>
struct TokenBuffers {
  Memory input, slots, output, residual;
};

}  // namespace fabscope
