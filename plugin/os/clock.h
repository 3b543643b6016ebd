#pragma once

#include <cstdint>
#include <ctime>

namespace fabscope {

constexpr std::int64_t to_ns(const timespec& time) {
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

inline std::int64_t read_clock_ns(clockid_t clock) noexcept {
  timespec time;
  clock_gettime(clock, &time);
  return to_ns(time);
}

/// The clock of every software time in a spool.
inline std::int64_t monotonic_ns() noexcept { return read_clock_ns(CLOCK_MONOTONIC); }

inline std::int64_t unix_ns() noexcept { return read_clock_ns(CLOCK_REALTIME); }

/// What another clock read when ours read `local_ns`, give or take `error_ns`.
template <typename Value>
struct ClockReading {
  Value value;
  std::int64_t local_ns;
  std::int64_t error_ns;
};

/// The quickest of some tries. The other clock was read at some point between two readings of
/// ours, so half of their distance bounds the error.
template <typename Read>
auto read_against_ours(int tries, Read&& read) {
  ClockReading<decltype(read())> best{{}, 0, INT64_MAX};
  for (int i = 0; i < tries; ++i) {
    const std::int64_t before = monotonic_ns();
    const auto value = read();
    const std::int64_t half = (monotonic_ns() - before + 1) / 2;
    if (half < best.error_ns) best = {value, before + half, half};
  }
  return best;
}

}  // namespace fabscope
