#include "plugin/os/transfer_clock.h"

#include "plugin/os/clock.h"
#include "plugin/os/sysfs.h"

namespace fabscope::plugin {
namespace {

/// Short enough that NTP's largest slew, 500 ppm, stays under the stated error.
constexpr std::uint64_t max_extrapolated_ticks = 1 << 18;
/// A reading that took longer was interrupted.
constexpr std::uint64_t max_reading_ticks = 300;
constexpr std::int64_t rate_baseline_ns = 2'000'000;

const bool ticks_are_steady =
    read_line("/sys/devices/system/clocksource/clocksource0/current_clocksource") == "tsc";

/// Compares the CPU's counter with the kernel's clock, for all clocks of one thread.
struct Calibration {
  /// Returns the kernel's time.
  std::int64_t ask() {
    const std::uint64_t before = TransferClock::ticks();
    const std::int64_t now = monotonic_ns();
    const std::uint64_t took = TransferClock::ticks() - before;
    if (took > max_reading_ticks) return now;
    base.ticks = before + took / 2;
    base.ns = now;
    if (now - baseline.ns < rate_baseline_ns) return now;
    if (baseline.ns != 0) {
      base.scaled_ns_per_tick =
          static_cast<std::uint64_t>(0x1p32 * static_cast<double>(now - baseline.ns) /
                                     static_cast<double>(base.ticks - baseline.ticks));
      base.lasts_ticks = max_extrapolated_ticks;
    }
    baseline = base;
    return now;
  }

  TransferClock::Base base;
  TransferClock::Base baseline;
};

}  // namespace

std::int64_t TransferClock::renew() noexcept {
  if (!ticks_are_steady) return monotonic_ns();
  thread_local Calibration thread;
  base_ = thread.base;
  if (const std::uint64_t since = ticks() - base_.ticks; since < base_.lasts_ticks) {
    return after(since);
  }
  const std::int64_t now = thread.ask();
  base_ = thread.base;
  return now;
}

std::int64_t transfer_clock_ns() noexcept {
  thread_local TransferClock clock;
  return clock.now_ns();
}

}  // namespace fabscope::plugin
