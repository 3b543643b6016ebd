#pragma once

#include <cmath>

#include "analysis/diagnosis/intervals.h"

namespace fabscope::causes {

/// The bytes that cross a port in one direction, each transfer's spread evenly over its time.
class Load {
 public:
  struct Stretch {
    std::int64_t from_ns, to_ns;
    double bytes;
  };

  /// The interval is not empty.
  void add(Interval interval, double bytes) {
    const double rate = bytes / static_cast<double>(interval.second - interval.first);
    points_.push_back({interval.first, rate});
    points_.push_back({interval.second, -rate});
  }

  /// Call once, after the last `add`.
  void finish() {
    std::ranges::sort(points_, {}, &Point::time_ns);
    for (std::size_t i = 1; i < points_.size(); ++i) {
      points_[i].bytes = points_[i - 1].bytes_by(points_[i].time_ns);
      points_[i].rate += points_[i - 1].rate;
    }
  }

  [[nodiscard]] double bytes_in(Interval interval) const {
    return bytes_by(interval.second) - bytes_by(interval.first);
  }

  /// Few stretches of even load that add up to this one. At no time are the bytes so far out by
  /// more than `error` of all.
  [[nodiscard]] std::vector<Stretch> outline(double error) const {
    std::vector<Stretch> stretches;
    for (std::size_t from = 0, to = 0; from + 1 < points_.size(); from = to) {
      const double slack = error * points_.back().bytes;
      const Point& start = points_[from];
      double minimum = -HUGE_VAL,
             maximum = HUGE_VAL;  // The rates that pass close to each point so far.
      for (; to + 1 < points_.size(); ++to) {
        const Point& next = points_[to + 1];
        if (next.time_ns == start.time_ns) continue;
        const auto span_ns = static_cast<double>(next.time_ns - start.time_ns);
        const double rate = (next.bytes - start.bytes) / span_ns;
        if (rate < minimum || rate > maximum) break;
        minimum = std::max(minimum, rate - slack / span_ns);
        maximum = std::min(maximum, rate + slack / span_ns);
      }
      if (const Point& end = points_[to]; end.time_ns > start.time_ns)
        stretches.push_back({start.time_ns, end.time_ns, end.bytes - start.bytes});
    }
    return stretches;
  }

 private:
  struct Point {
    std::int64_t time_ns;
    double rate;  ///< From here on; before `finish`, its change.
    double bytes = 0;

    [[nodiscard]] double bytes_by(std::int64_t later_ns) const {
      return bytes + rate * static_cast<double>(later_ns - time_ns);
    }
  };

  [[nodiscard]] double bytes_by(std::int64_t time_ns) const {
    const auto next = std::ranges::upper_bound(points_, time_ns, {}, &Point::time_ns);
    return next == points_.begin() ? 0 : std::prev(next)->bytes_by(time_ns);
  }

  std::vector<Point> points_;
};

}  // namespace fabscope::causes
