#include "analysis/trace/device_clock.h"

#include <algorithm>
#include <cmath>

namespace fabscope::trace {
namespace {

/// More than NTP's largest slew and a crystal's tolerance together.
constexpr double max_drift = 1e-3;
/// A rate from a shorter stretch is worse than the nominal one.
constexpr std::int64_t min_baseline_ns = 20'000'000;
constexpr std::int64_t enough_baseline_ns = 500'000'000;

}  // namespace

void DeviceClock::add(const spool::DeviceClock& reading) {
  if (nominal_ticks_per_ns_ <= 0) return;
  error_ns_ = std::max(error_ns_, reading.error_ns);
  Point next{reading.local_ns, static_cast<std::int64_t>(reading.ticks), false};
  if (!points_.empty()) {
    const Point& last = points_.back();
    if (next.local_ns <= last.local_ns) return;
    next.ticks = unwrap(reading.ticks, last, next.local_ns);
    const auto ours_ns = static_cast<double>(next.local_ns - last.local_ns);
    const double theirs_ns = static_cast<double>(next.ticks - last.ticks) / nominal_ticks_per_ns_;
    const double slack_ns = max_drift * ours_ns + 2 / nominal_ticks_per_ns_ +
                            static_cast<double>(reading.error_ns + last_error_ns_);
    next.follows_on = next.ticks > last.ticks && std::abs(theirs_ns - ours_ns) <= slack_ns;
  }
  last_error_ns_ = reading.error_ns;
  points_.push_back(next);
}

std::int64_t DeviceClock::unwrap(std::uint64_t wrapped, const Point& from,
                                 std::int64_t near_ns) const {
  const std::uint64_t expected =
      static_cast<std::uint64_t>(from.ticks) +
      std::llround(static_cast<double>(near_ns - from.local_ns) * nominal_ticks_per_ns_);
  const std::uint64_t ahead = (wrapped - expected) & mask_;
  return static_cast<std::int64_t>(expected + ahead - (ahead > mask_ / 2 ? mask_ + 1 : 0));
}

double DeviceClock::ticks_per_ns_near(std::size_t point) const {
  std::size_t first = point;
  std::size_t last = point;
  const auto span_ns = [&] { return points_[last].local_ns - points_[first].local_ns; };
  while (span_ns() < enough_baseline_ns && points_[first].follows_on) --first;
  while (span_ns() < enough_baseline_ns && last + 1 < points_.size() &&
         points_[last + 1].follows_on) {
    ++last;
  }
  if (span_ns() < min_baseline_ns) return nominal_ticks_per_ns_;
  return static_cast<double>(points_[last].ticks - points_[first].ticks) /
         static_cast<double>(span_ns());
}

std::int64_t DeviceClock::to_local_ns(std::int64_t stamp, std::int64_t near_ns) const {
  if (stamp == spool::unknown || points_.empty()) return spool::unknown;
  const auto later = std::ranges::upper_bound(points_, near_ns, {}, &Point::local_ns);
  if (later != points_.begin() && later != points_.end() && !later->follows_on) {
    return spool::unknown;
  }
  std::size_t at = std::max<std::ptrdiff_t>(later - points_.begin() - 1, 0);
  const std::int64_t ticks = unwrap(static_cast<std::uint64_t>(stamp), points_[at], near_ns);
  // Software may have seen it some readings later, or for a TCP send earlier.
  for (; at > 0 && ticks < points_[at].ticks; --at) {
    if (!points_[at].follows_on) return spool::unknown;
  }
  for (; at + 1 < points_.size() && ticks >= points_[at + 1].ticks; ++at) {
    if (!points_[at + 1].follows_on) return spool::unknown;
  }
  const Point& from = points_[at];
  const bool is_between = ticks >= from.ticks && at + 1 < points_.size();
  if (is_between && !points_[at + 1].follows_on) return spool::unknown;
  const double ticks_per_ns =
      is_between ? static_cast<double>(points_[at + 1].ticks - from.ticks) /
                       static_cast<double>(points_[at + 1].local_ns - from.local_ns)
                 : ticks_per_ns_near(at);
  return from.local_ns + std::llround(static_cast<double>(ticks - from.ticks) / ticks_per_ns);
}

}  // namespace fabscope::trace
