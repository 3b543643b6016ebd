#include "plugin/transfer_clock.h"

#include <algorithm>

#include "plugin/clock.h"
#include "plugin/sysfs.h"

namespace fabscope::plugin {

#ifdef __x86_64__
namespace {

/// Short enough that NTP's largest slew, 500 ppm, stays under the stated error.
constexpr std::uint64_t max_extrapolated_ticks = 1 << 18;
/// A reading that took longer was interrupted.
constexpr std::uint64_t max_reading_ticks = 300;
constexpr std::int64_t rate_baseline_ns = 2'000'000;

const bool ticks_are_steady =
    read_line("/sys/devices/system/clocksource/clocksource0/current_clocksource") == "tsc";

struct Reading {
  std::uint64_t ticks = 0;
  std::int64_t ns = 0;
};

class TickClock {
 public:
  std::int64_t now_ns() {
    const std::uint64_t since = __builtin_ia32_rdtsc() - base_.ticks;
    const bool is_fresh = since < max_extrapolated_ticks && scaled_ns_per_tick_ > 0;
    const std::int64_t now =
        is_fresh ? base_.ns + static_cast<std::int64_t>(since * scaled_ns_per_tick_ >> 32) : ask();
    return last_ns_ = std::max(last_ns_, now);
  }

 private:
  [[gnu::noinline]] std::int64_t ask() {
    const std::uint64_t before = __builtin_ia32_rdtsc();
    const std::int64_t now = monotonic_ns();
    const std::uint64_t took = __builtin_ia32_rdtsc() - before;
    if (took > max_reading_ticks) return now;
    base_ = {before + took / 2, now};
    if (now - baseline_.ns < rate_baseline_ns) return now;
    if (baseline_.ns != 0) {
      scaled_ns_per_tick_ =
          static_cast<std::uint64_t>(0x1p32 * static_cast<double>(now - baseline_.ns) /
                                     static_cast<double>(base_.ticks - baseline_.ticks));
    }
    baseline_ = base_;
    return now;
  }

  Reading base_;
  Reading baseline_;
  std::uint64_t scaled_ns_per_tick_ = 0;  ///< Times 2^32.
  std::int64_t last_ns_ = 0;
};

}  // namespace

std::int64_t transfer_clock_ns() noexcept {
  thread_local TickClock clock;
  return ticks_are_steady ? clock.now_ns() : monotonic_ns();
}
#else
std::int64_t transfer_clock_ns() noexcept { return monotonic_ns(); }
#endif

}  // namespace fabscope::plugin
