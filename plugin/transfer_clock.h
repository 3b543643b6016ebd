#pragma once

#include <cstdint>

namespace fabscope::plugin {

/// `monotonic_ns` at a third of its cost, to within 0.1 us. Where the kernel itself keeps time by
/// the CPU's counter, a thread asks the kernel every 100 us or so and counts ticks in between.
/// It never runs backwards on one thread.
std::int64_t transfer_clock_ns() noexcept;

}  // namespace fabscope::plugin
