// When a rank ran slower than it usually does. The recorder keeps those stretches in detail, and
// the analysis looks for their causes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plugin/os/time_span.h"

namespace fabscope::spool {

/// In one window, work of one sort took this long.
struct Effort {
  std::size_t series, window;
  double work, time_ns;
};

/// By window: the time beyond what its work usually takes, which is the median over all such work.
std::vector<double> excess_by_window(std::vector<Effort> efforts, std::size_t windows);

/// By window: its length beyond what so many calls take at the mean rate.
std::vector<double> behind_by_window(std::span<const TimeSpan> windows,
                                     std::span<const double> calls);

struct Slowdown : TimeSpan {
  double lost_ns = 0;
  TimeSpan with_margins;  ///< A window more on each side, which may hold some of it.
};

/// Whether one wait or two make up a loss, given the longest.
constexpr bool is_few_waits(double lost_ns, double max_ns) { return 2.5 * max_ns >= lost_ns; }

/// The stretches that lost a second, and a tenth of their time. The costliest come first.
std::vector<Slowdown> find_slowdowns(std::span<const TimeSpan> windows,
                                     std::span<const double> excess_ns);

}  // namespace fabscope::spool
