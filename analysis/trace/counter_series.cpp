#include "analysis/trace/counter_series.h"

#include <algorithm>

#include "plugin/record/spool_format.h"

namespace fabscope::trace {
namespace {

/// A stretch must last this many times as long as what its readings take in beyond it.
constexpr std::int64_t min_length_per_slack = 5;

}  // namespace

std::vector<Stretch> measured_stretches(const RankTrace& trace) {
  std::vector<Stretch> stretches;
  for (std::int32_t row = 0; row < std::ssize(trace.phases); ++row) {
    const PhaseRow& phase = trace.phases[row];
    if (phase.warmup || phase.end_ns == unknown) continue;
    if (stretches.empty() || phase.section == unknown ||
        phase.section != trace.phases[stretches.back().phase].section) {
      stretches.push_back({row, phase.start_ns, phase.end_ns});
    }
    stretches.back().start_ns = std::min(stretches.back().start_ns, phase.start_ns);
    stretches.back().end_ns = std::max(stretches.back().end_ns, phase.end_ns);
  }
  return stretches;
}

CounterSeries::CounterSeries(const RankTrace& trace, std::int32_t device) {
  for (const CounterRow& row : trace.counters) {
    if (row.device != device) continue;
    if (times_.empty() || times_.back() != row.time_ns) times_.push_back(row.time_ns);
    changes_[row.name].emplace_back(row.time_ns, row.value);
  }
}

std::optional<std::uint64_t> CounterSeries::delta(Text name, std::int64_t from_ns,
                                                  std::int64_t to_ns) const {
  const auto found = changes_.find(name);
  if (found == changes_.end()) return std::nullopt;
  const auto value_at = [&](std::int64_t time_ns) {
    const auto next = std::ranges::upper_bound(found->second, std::pair{time_ns, UINT64_MAX});
    return next == found->second.begin() ? spool::unreadable : std::prev(next)->second;
  };
  const std::uint64_t before = value_at(from_ns);
  const std::uint64_t after = value_at(to_ns);
  if (after == spool::unreadable || before > after) return std::nullopt;
  return after - before;
}

std::vector<Text> CounterSeries::names() const {
  std::vector<Text> all;
  all.reserve(changes_.size());
  for (const auto& entry : changes_) all.push_back(entry.first);
  return all;
}

std::vector<CounterDeltaRow> counter_deltas(const RankTrace& trace,
                                            const std::vector<std::int64_t>& barriers_ns) {
  std::vector<CounterDeltaRow> rows;
  const std::vector<Stretch> stretches = measured_stretches(trace);
  for (std::int32_t device = 0; device < std::ssize(trace.devices); ++device) {
    const CounterSeries series{trace, device};
    const std::vector<std::int64_t>& times = series.times();
    if (times.size() < 2) continue;
    const auto add = [&, names = series.names()](std::int32_t phase, std::int64_t from_ns,
                                                 std::int64_t to_ns) {
      for (const Text name : names) {
        if (const auto delta = series.delta(name, from_ns, to_ns)) {
          rows.push_back({name, device, phase, from_ns, to_ns, *delta});
        }
      }
    };
    std::vector<std::int64_t> barriers;
    std::ranges::set_intersection(times, barriers_ns, std::back_inserter(barriers));
    add(unknown, times.front(), times.back());
    for (const Stretch& stretch : stretches) {
      // At a barrier no rank is using the port, so nothing strays in from another stretch.
      const bool has_barriers = trace.phases[stretch.phase].section != unknown;
      const std::vector<std::int64_t>& edges = has_barriers ? barriers : times;
      const auto next = std::ranges::upper_bound(edges, stretch.start_ns);
      const auto after = std::ranges::lower_bound(edges, stretch.end_ns);
      if (next == edges.begin() || after == edges.end()) continue;
      const std::int64_t length_ns = stretch.end_ns - stretch.start_ns;
      // A reading that waited at the barrier for the driver to renew its counters is not stale.
      const bool is_settled = has_barriers && trace.attributes.contains("counters_settled");
      const std::int64_t slack_ns = (is_settled ? 0 : trace.devices[device].counter_refresh_ns) +
                                    (has_barriers ? 0 : *after - *std::prev(next) - length_ns);
      if (length_ns >= min_length_per_slack * slack_ns)
        add(stretch.phase, *std::prev(next), *after);
    }
  }
  return rows;
}

}  // namespace fabscope::trace
