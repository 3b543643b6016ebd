#include "analysis/analyzers/common/transfer_times.h"

#include <algorithm>

#include "analysis/analyzers/common/formulas.h"

namespace fabscope {

using trace::unknown;

void TransferTimes::Sample::offer(const End& end) {
  if (end.identity > limit()) return;
  // A plugin that we wrap may use a handle again, and then two connections have one identity.
  if (const auto [entry, is_new] = ends.emplace(end.identity, end); !is_new)
    entry->second.time_ns = unknown;
  if (ends.size() > TimedEnd::sample_size) ends.erase(std::prev(ends.end()));
}

std::uint64_t TransferTimes::Sample::limit() const {
  return ends.size() < TimedEnd::sample_size ? UINT64_MAX : ends.rbegin()->first;
}

TransferTimes::Analyzer& TransferTimes::phase_named(trace::Text name) {
  const auto found = std::ranges::find(phases_, name, &Analyzer::name);
  return found != phases_.end() ? *found : phases_.emplace_back(Analyzer{std::string{name}});
}

std::vector<SampleLimits> TransferTimes::limits() const {
  std::vector<SampleLimits> all;
  for (const Analyzer& phase : phases_) {
    if (std::min(phase.sends.limit(), phase.receives.limit()) < UINT64_MAX)
      all.push_back({phase.name, {phase.sends.limit(), phase.receives.limit()}});
  }
  return all;
}

void TransferTimes::add_rank(const trace::RankTrace& trace, const std::vector<TimedPhase>& phases) {
  const std::int32_t host = hosts_.try_emplace(trace.text("host"), hosts_.size()).first->second;
  for (const TimedPhase& phase : phases) {
    Analyzer& sums = phase_named(phase.name);
    for (const TimedEnd& end : phase.ends[trace::sending]) sums.sends.offer({end, host});
    for (const TimedEnd& end : phase.ends[trace::receiving]) sums.receives.offer({end, host});
    std::ranges::copy(phase.queue_pair_bits_per_s, std::back_inserter(sums.queue_pair_bits_per_s));
  }
}

void TransferTimes::finish(Report& report) const {
  // The two ends of a transfer need not be in phases of one name.
  std::map<std::uint64_t, End> sends;
  for (const Analyzer& phase : phases_)
    sends.insert(phase.sends.ends.begin(), phase.sends.ends.end());

  for (const Analyzer& phase : phases_) {
    struct Times {
      std::vector<Seconds> one_way, noticed;
      std::int64_t error_ns = 0;
    };
    std::map<StampedBy, Times> by_source;
    for (const auto& [identity, arrival] : phase.receives.ends) {
      const auto send = sends.find(identity);
      if (send == sends.end() || send->second.time_ns == unknown || arrival.time_ns == unknown)
        continue;
      const End& departure = send->second;
      const bool are_aligned = arrival.error_ns != unknown && departure.error_ns != unknown;
      if (!are_aligned && arrival.host != departure.host) continue;
      Times& times = by_source[arrival.stamped_by];
      times.one_way.push_back(from_ns(arrival.time_ns - departure.time_ns));
      times.noticed.push_back(from_ns(arrival.noticed_after_ns));
      times.error_ns =
          std::max(times.error_ns, arrival.conversion_error_ns +
                                       (are_aligned ? arrival.error_ns + departure.error_ns : 0));
    }
    for (auto& [source, times] : by_source) {
      OneWayTimes& row = report.one_way.emplace_back(
          OneWayTimes{phase.name, source, std::ssize(times.one_way),
                      time_statistics(std::move(times.one_way)), from_ns(times.error_ns)});
      if (source != StampedBy::polling)
        row.noticed_after = time_statistics(std::move(times.noticed));
    }
    if (std::vector<double> rates = phase.queue_pair_bits_per_s; !rates.empty()) {
      std::ranges::sort(rates);
      report.arrival_rates.push_back({phase.name,
                                      std::ssize(rates),
                                      {rates.front()},
                                      {percentile<double>(rates, 50)},
                                      {rates.back()}});
    }
  }
}

}  // namespace fabscope
