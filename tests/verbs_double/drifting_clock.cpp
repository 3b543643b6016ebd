// Preloaded, it makes the monotonic clock gain 40 ppm from the wall-clock second in DRIFTS_SINCE.
#include <dlfcn.h>

#include <cstdlib>

#include "plugin/os/clock.h"

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  static const auto real =
      reinterpret_cast<decltype(&clock_gettime)>(::dlsym(RTLD_NEXT, "clock_gettime"));
  static const std::int64_t start_ns = [] {
    timespec wall{}, own{};
    real(CLOCK_REALTIME, &wall);
    real(CLOCK_MONOTONIC, &own);
    wall.tv_sec -= std::strtol(std::getenv("DRIFTS_SINCE"), nullptr, 10);
    return fabscope::to_ns(own) - fabscope::to_ns(wall);
  }();
  const int status = real(clock, time);
  if (clock != CLOCK_MONOTONIC) return status;
  const std::int64_t now_ns = fabscope::to_ns(*time) + (fabscope::to_ns(*time) - start_ns) / 25'000;
  *time = {now_ns / 1'000'000'000, now_ns % 1'000'000'000};
  return status;
}
