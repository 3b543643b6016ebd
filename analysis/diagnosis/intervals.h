#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace fabscope::causes {

/// From and to, in nanoseconds.
using Interval = std::pair<std::int64_t, std::int64_t>;

inline bool overlaps(Interval one, Interval other) {
  return one.first < other.second && other.first < one.second;
}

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

/// `all` are in order, and apart.
inline std::int64_t overlap_ns(const std::vector<Interval>& all, Interval with) {
  std::int64_t sum = 0;
  for (auto each = std::ranges::upper_bound(all, with.first, {}, &Interval::second);
       each != all.end() && each->first < with.second; ++each)
    sum += std::min(each->second, with.second) - std::max(each->first, with.first);
  return sum;
}

}  // namespace fabscope::causes
