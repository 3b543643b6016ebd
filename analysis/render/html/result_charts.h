// The charts that are drawn from a report's figures. One with nothing to show has no series.
#pragma once

#include <algorithm>

#include "analysis/render/html/chart.h"
#include "analysis/render/verdict.h"

namespace fabscope::html {

Chart busbw_chart(const Report& report);
/// Of the whole job, or else of the phase with the widest gap.
Chart waterfall_chart(const Report& report);

/// Of the bytes that ranks sent each other.
Chart traffic_heat_map(const Report& report);
Chart rate_heat_map(const Report& report);
Chart goodput_heat_map(const Section& result, int ranks);

/// Keeps as many as the chart has colours for, in their order, and says so in its caption.
template <typename T>
void keep_heaviest(std::vector<T>& all, Chart& chart, auto time_of) {
  if (all.size() <= max_series) return;
  chart.caption += " The " + std::to_string(max_series) + " of " + std::to_string(all.size()) +
                   " that took most time are drawn.";
  std::vector<double> times(all.size());
  std::ranges::transform(all, times.begin(), time_of);
  std::ranges::sort(times, std::greater{});
  std::erase_if(all, [&](const T& each) { return time_of(each) < times[max_series - 1]; });
  all.resize(max_series);
}

}  // namespace fabscope::html
