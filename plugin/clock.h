#pragma once

#include <cstdint>
#include <ctime>

namespace fabscope {

/// The clock of every software time in a spool.
inline std::int64_t monotonic_ns() noexcept {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace fabscope
