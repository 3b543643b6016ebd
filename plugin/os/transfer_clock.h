#pragma once

#include <algorithm>
#include <cstdint>

namespace fabscope::plugin {

/// `monotonic_ns` at a third of its cost, to within 0.1 us. Where the kernel itself keeps time by
/// the CPU's counter, a thread asks the kernel every 100 us or so and counts ticks in between.
/// It is for one thread at a time, and never runs backwards.
class TransferClock {
 public:
  /// What a reading of the kernel's clock says of the ticks that follow it.
  struct Base {
    std::uint64_t ticks = 0;
    std::int64_t ns = 0;
    std::uint64_t scaled_ns_per_tick = 0;  ///< Times 2^32.
    std::uint64_t lasts_ticks = 0;
  };

  std::int64_t now_ns() noexcept {
    const std::uint64_t since = ticks() - base_.ticks;
    const std::int64_t now = since < base_.lasts_ticks ? after(since) : renew();
    return last_ns_ = std::max(last_ns_, now);
  }

  static std::uint64_t ticks() noexcept {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
  }

 private:
  [[nodiscard]] std::int64_t after(std::uint64_t ticks) const {
    return base_.ns + static_cast<std::int64_t>(ticks * base_.scaled_ns_per_tick >> 32);
  }
  /// Takes the thread's newest base, and returns the time.
  [[gnu::cold]] std::int64_t renew() noexcept;

  Base base_;
  std::int64_t last_ns_ = 0;
};

/// The thread's own TransferClock. In a shared library it costs a call to find it.
std::int64_t transfer_clock_ns() noexcept;

}  // namespace fabscope::plugin
