#pragma once

#include <cstdint>
#include <initializer_list>

#include "workloads/core/anywhere.h"

namespace fabscope {

/// SplitMix64's finalizer.
FABSCOPE_ANYWHERE std::uint64_t mix(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58'476d'1ce4'e5b9;
  x = (x ^ (x >> 27)) * 0x94d0'49bb'1331'11eb;
  return x ^ (x >> 31);
}

/// SplitMix64. It starts at no cost, so each thing that draws has a stream of its own, and no draw
/// depends on the order in which things happen.
class Random {
 public:
  using result_type = std::uint64_t;  // NOLINT(readability-identifier-naming)

  /// The seed, and what the stream is for.
  Random(std::initializer_list<std::int64_t> keys) {
    for (const std::int64_t key : keys) state_ = (*this)() ^ static_cast<std::uint64_t>(key);
  }

  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return UINT64_MAX; }
  result_type operator()() { return mix(state_ += 0x9e37'79b9'7f4a'7c15); }

  std::uint64_t below(std::uint64_t bound) {
    return static_cast<std::uint64_t>(static_cast<__uint128_t>((*this)()) * bound >> 64);
  }
  /// From 0 up to but not including 1.
  double fraction() { return static_cast<double>((*this)() >> 11) * 0x1p-53; }

 private:
  std::uint64_t state_ = 0;
};

}  // namespace fabscope
