#pragma once

#include <cstdint>

namespace fabscope::simulated {

/// When a simulation's clock reads 0. It is fixed, so that a seed gives the same files.
inline constexpr std::int64_t clock_zero_unix_ns = 1'000'000'000'000'000'000;
/// What is added to its times in the traces, so that no clock's error makes one negative.
inline constexpr std::int64_t origin_ns = 1'000'000'000'000;

}  // namespace fabscope::simulated
