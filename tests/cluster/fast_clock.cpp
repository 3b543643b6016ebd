// Preloaded, this makes the monotonic clock run 200 times as fast, so that a test can wait out a
// default timeout.
#include <dlfcn.h>

#include <cstdint>
#include <ctime>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  constexpr std::int64_t second = 1'000'000'000;
  static const auto real =
      reinterpret_cast<decltype(&clock_gettime)>(::dlsym(RTLD_NEXT, "clock_gettime"));
  const int result = real(clock, time);
  if (clock != CLOCK_MONOTONIC) return result;
  const std::int64_t now_ns = time->tv_sec * second + time->tv_nsec;
  static const std::int64_t start_ns = now_ns;
  const std::int64_t fast_ns = start_ns + 200 * (now_ns - start_ns);
  *time = {fast_ns / second, fast_ns % second};
  return result;
}
