#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace fabscope::causes {

/// From and to, in nanoseconds.
using Interval = std::pair<std::int64_t, std::int64_t>;

/// Their union, in order. Empty ones vanish.
inline std::vector<Interval> merged(std::vector<Interval> intervals) {
  std::ranges::sort(intervals);
  std::vector<Interval> all;
  for (const auto& [from, to] : intervals) {
    if (to <= from) continue;
    if (all.empty() || from > all.back().second) all.emplace_back(from, to);
    all.back().second = std::max(all.back().second, to);
  }
  return all;
}

/// Of their union.
inline std::int64_t length_ns(std::vector<Interval> intervals) {
  std::int64_t sum = 0;
  for (const auto& [from, to] : merged(std::move(intervals))) sum += to - from;
  return sum;
}

}  // namespace fabscope::causes
