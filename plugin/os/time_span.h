#pragma once

#include <algorithm>
#include <cstdint>

namespace fabscope {

/// The end of a span that has none. Times can still be added to it.
inline constexpr std::int64_t open_end_ns = INT64_MAX / 2;

/// From its start, until just before its end.
struct TimeSpan {
  [[nodiscard]] std::int64_t length_ns() const { return end_ns - start_ns; }
  [[nodiscard]] bool is_empty() const { return end_ns <= start_ns; }
  [[nodiscard]] bool holds(std::int64_t time_ns) const {
    return time_ns >= start_ns && time_ns < end_ns;
  }
  /// What lies in both.
  TimeSpan operator&(const TimeSpan& other) const {
    return {std::max(start_ns, other.start_ns), std::min(end_ns, other.end_ns)};
  }
  /// From the first start to the last end. An empty one does not count.
  TimeSpan operator|(const TimeSpan& other) const {
    if (is_empty() || other.is_empty()) return is_empty() ? other : *this;
    return {std::min(start_ns, other.start_ns), std::max(end_ns, other.end_ns)};
  }
  bool operator==(const TimeSpan&) const = default;

  std::int64_t start_ns = 0, end_ns = 0;
};

}  // namespace fabscope
