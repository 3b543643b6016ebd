#pragma once

#include <vector>

#include "plugin/record/spool_format.h"

namespace fabscope::trace {

/// Converts a device's stamps to its host's clock, between the readings of both that the plugin
/// took. That follows any drift, and never needs the device's true rate.
class DeviceClock {
 public:
  DeviceClock() = default;
  DeviceClock(double nominal_ticks_per_s, std::uint64_t mask)
      : nominal_ticks_per_ns_{nominal_ticks_per_s / 1e9}, mask_{mask} {}

  /// In the order that they were taken.
  void add(const spool::DeviceClock& reading);

  /// `near_ns` is a time within half a wrap of the stamp's, such as when software saw it. Gives
  /// `unknown` for no stamp, with no reading, and around a step or a reset of either clock.
  [[nodiscard]] std::int64_t to_local_ns(std::int64_t stamp, std::int64_t near_ns) const;

  /// The largest of the readings' error bounds, or `unknown`.
  [[nodiscard]] std::int64_t error_ns() const { return error_ns_; }

 private:
  struct Point {
    std::int64_t local_ns;
    std::int64_t ticks;  ///< Unwrapped.
    bool follows_on;     ///< From the point before it, with no step between.
  };

  /// The count of ticks that ends in `wrapped` and is closest to what `from` leads one to expect.
  [[nodiscard]] std::int64_t unwrap(std::uint64_t wrapped, const Point& from,
                                    std::int64_t near_ns) const;
  /// Over as long a stretch round this point as the drift allows.
  [[nodiscard]] double ticks_per_ns_near(std::size_t point) const;

  double nominal_ticks_per_ns_ = 0;
  std::uint64_t mask_ = 0;
  std::vector<Point> points_;
  std::int64_t error_ns_ = spool::unknown;
  std::int64_t last_error_ns_ = 0;
};

}  // namespace fabscope::trace
