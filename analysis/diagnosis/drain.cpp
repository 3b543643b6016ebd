#include "analysis/diagnosis/drain.h"

#include <cmath>
#include <numeric>

#include "analysis/diagnosis/thresholds.h"

namespace fabscope::causes {
namespace {

struct Reading {
  bool has_queue;
  double busy;  ///< The share of its time that the bytes take,
  double ns;    ///< which is the mean of the intervals before and after it.
};

std::vector<Reading> readings_of(const SampledSeries& queue, const SampledSeries& bytes,
                                 double bytes_per_ns, Interval run) {
  const std::vector<SwitchSample>& counts = bytes.samples;
  // In the interval that ends at or after that time. Where that is unknown, the port counts as
  // full.
  const auto busy_at = [&](std::int64_t unix_ns) {
    const auto end = std::ranges::lower_bound(counts, unix_ns, {}, &SwitchSample::unix_ns);
    if (end == counts.begin() || end == counts.end()) return 1.0;
    const auto sent =
        static_cast<double>(end->value - (bytes.kind == CounterKind::delta ? 0 : end[-1].value));
    const auto ns = static_cast<double>(end->unix_ns - end[-1].unix_ns);
    return sent < 0 ? 1 : sent / bytes_per_ns / ns;
  };
  std::vector<Reading> all;
  for (std::size_t i = 1; i + 1 < queue.samples.size(); ++i) {
    const std::int64_t now_ns = queue.samples[i].unix_ns;
    if (now_ns < run.first || now_ns > run.second) continue;
    const std::int64_t before_ns = queue.samples[i - 1].unix_ns,
                       after_ns = queue.samples[i + 1].unix_ns;
    all.push_back(
        {queue.samples[i].value > min_backlog_bytes,
         (busy_at(std::midpoint(before_ns, now_ns)) + busy_at(std::midpoint(now_ns, after_ns))) / 2,
         static_cast<double>(after_ns - before_ns) / 2});
  }
  return all;
}

}  // namespace

/// A sound port has a queue only while it sends, so a reading finds one no more often than the port
/// is busy. A slow one is busy for longer. This is a cumulative sum test of the two.
std::optional<SlowDrain> find_slow_drain(const SampledSeries& queue, const SampledSeries& bytes,
                                         double bytes_per_ns, Interval run) {
  constexpr double min_chance = 0.05;  // No one reading decides.
  const std::vector<Reading> readings = readings_of(queue, bytes, bytes_per_ns, run);
  const auto starts = static_cast<double>(readings.size() + 1);
  double best = std::log(starts / thresholds.max_by_chance);
  std::optional<SlowDrain> found;
  for (const double capacity : {0.1, 0.3, 0.6}) {
    double log_odds = 0, queued = 0, backlog_ns = 0, busy_ns = 0;
    for (const Reading& each : readings) {
      const double sound = std::clamp(each.busy, min_chance, 1 - min_chance);
      const double slow = std::clamp(each.busy / capacity, min_chance, 1 - min_chance);
      log_odds += std::log(each.has_queue ? slow / sound : (1 - slow) / (1 - sound));
      queued += each.has_queue;
      backlog_ns += each.has_queue ? each.ns : 0;
      busy_ns += each.busy * each.ns;
      if (log_odds <= 0) log_odds = queued = backlog_ns = busy_ns = 0;
      if (queued < thresholds.min_readings) continue;  // A few may be in step with its bursts.
      // A full port's readings scatter around its rate when their times are not exact.
      if (log_odds <= best || busy_ns > thresholds.full_uplink * backlog_ns) continue;
      best = log_odds;
      found = {backlog_ns, busy_ns / backlog_ns, starts * std::exp(-log_odds)};
    }
  }
  return found;
}

}  // namespace fabscope::causes
