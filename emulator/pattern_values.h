// What a Pattern holds at each index, for host code and CUDA kernels alike.
//
// In a reduction only six ranks, which differ from element to element, put in a small whole
// number; the rest put in the identity. So the result is exact in every type and in any order, and
// checking it costs the same on any number of ranks.
#pragma once

#include "emulator/element.h"
#include "workloads/core/pattern.h"
#include "workloads/core/random.h"

namespace fabscope {
namespace pattern_detail {

inline constexpr std::uint32_t contributors = 6;

FABSCOPE_ANYWHERE std::uint64_t hash(const Pattern& pattern, std::uint64_t index) {
  return mix(mix(pattern.key + 1) + pattern.first + index);
}

/// What the `place`th contributor puts in: 1 to 16, or for a product 1 or 2.
FABSCOPE_ANYWHERE int share(Reduction reduction, std::uint64_t hash, std::uint32_t place) {
  return 1 + static_cast<int>(hash >> 4 * place & (reduction == Reduction::prod ? 1 : 15));
}

FABSCOPE_ANYWHERE int identity(Reduction reduction) {
  if (reduction == Reduction::min) return 17;
  return reduction == Reduction::prod ? 1 : 0;
}

FABSCOPE_ANYWHERE int contribution(const Pattern& pattern, std::uint64_t hash) {
  const auto first = static_cast<std::uint32_t>((hash >> 32) * pattern.ranks >> 32);
  const std::uint32_t place = pattern.rank + (pattern.rank < first ? pattern.ranks : 0) - first;
  return place < contributors ? share(pattern.reduction, hash, place) : identity(pattern.reduction);
}

/// For an average, the sum.
FABSCOPE_ANYWHERE int result(const Pattern& pattern, std::uint64_t hash) {
  int total = identity(pattern.reduction);
  for (std::uint32_t place = 0; place < contributors && place < pattern.ranks; ++place) {
    const int next = share(pattern.reduction, hash, place);
    switch (pattern.reduction) {
      case Reduction::prod: total *= next; break;
      case Reduction::max: total = next > total ? next : total; break;
      case Reduction::min: total = next < total ? next : total; break;
      default: total += next;
    }
  }
  return total;
}

template <typename T>
using Bits = std::conditional_t<
    sizeof(T) == 1, std::uint8_t,
    std::conditional_t<sizeof(T) == 2, std::uint16_t,
                       std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>>;

FABSCOPE_ANYWHERE bool is_average(const Pattern& pattern) {
  return pattern.kind == Pattern::Kind::result && pattern.reduction == Reduction::avg;
}

}  // namespace pattern_detail

template <typename T>
FABSCOPE_ANYWHERE T pattern_value(const Pattern& pattern, std::uint64_t index) {
  namespace detail = pattern_detail;
  const std::uint64_t hash = detail::hash(pattern, index);
  auto bits = static_cast<detail::Bits<T>>(hash);
  if (pattern.kind != Pattern::Kind::bits) {
    using Number = std::conditional_t<std::is_integral_v<T>, int, Wide<T>>;
    auto value = static_cast<Number>(pattern.kind == Pattern::Kind::result
                                         ? detail::result(pattern, hash)
                                         : detail::contribution(pattern, hash));
    if (detail::is_average(pattern)) value /= static_cast<Number>(pattern.ranks);
    bits = same_bits<detail::Bits<T>>(narrow<T>(static_cast<Wide<T>>(value)));
  }
  return same_bits<T>(static_cast<detail::Bits<T>>(pattern.inverted ? ~bits : bits));
}

/// Bit for bit, except for an average of floats: NCCL scales each contribution before it adds
/// them, so every step may round.
template <typename T>
FABSCOPE_ANYWHERE bool matches_pattern(const Pattern& pattern, std::uint64_t index, T actual) {
  using Bits = pattern_detail::Bits<T>;
  const auto expected = same_bits<Bits>(pattern_value<T>(pattern, index));
  const auto found = same_bits<Bits>(actual);
  const bool may_round = !std::is_integral_v<T> && pattern_detail::is_average(pattern);
  const Bits last_places = may_round ? 2 * pattern_detail::contributors : 0;
  return static_cast<Bits>(found > expected ? found - expected : expected - found) <= last_places;
}

}  // namespace fabscope
