#include "analysis/analyzers/common/port_health.h"

#include <algorithm>

#include "analysis/analyzers/common/formulas.h"

namespace fabscope {
namespace {

using trace::unknown;

/// A virtual function cannot see its port's bytes, only its own RDMA traffic's.
const char* byte_counter(const PortHealth& health, std::size_t way) {
  constexpr std::array of_port{"tx_bytes", "rx_bytes"}, of_rdma{"rdma_tx_bytes", "rdma_rx_bytes"};
  return health.count(of_port[way]) ? of_port[way] : of_rdma[way];
}

/// A driver's stale reading is then at most 5% of an interval.
constexpr std::int64_t refreshes_per_interval = 20;
/// Readings that a barrier brought closer together than this say nothing of a rate.
constexpr std::int64_t min_interval_ns = 1'000'000;

/// What a port can carry in one direction. A rate that was given is a rank's, so it is the port's
/// only in the lab, where each rank has a link.
std::optional<BitRate> rate_of(const trace::RankTrace& trace, const trace::DeviceRow& device) {
  const auto given = trace.number("line_rate_bits_per_s");
  if (given > 0 && trace.integer("lab_burst_bytes") > 0) return BitRate{*given};
  if (device.line_rate_bits_per_s <= 0) return std::nullopt;
  return BitRate{static_cast<double>(device.line_rate_bits_per_s)};
}

/// Barriers add readings between the regular ones, and a percentile needs intervals of like length.
std::int64_t half_the_usual_interval_ns(const std::vector<std::int64_t>& times) {
  if (times.size() < 2) return 0;
  std::vector<std::int64_t> lengths(times.size() - 1);
  for (std::size_t i = 0; i < lengths.size(); ++i) lengths[i] = times[i + 1] - times[i];
  return median(std::move(lengths)) / 2;
}

/// Of the intervals between readings that lie wholly inside the stretch.
void add_loads(std::vector<double>& loads, const trace::CounterSeries& series, const char* counter,
               const trace::Stretch& stretch, BitRate rate, std::int64_t min_ns) {
  const auto end = std::ranges::upper_bound(series.times(), stretch.end_ns);
  auto from = std::ranges::lower_bound(series.times(), stretch.start_ns);
  for (auto to = from; to < end; ++to) {
    if (*to - *from < min_ns) continue;
    if (const auto bytes = series.delta(counter, *from, *to)) {
      loads.push_back(link_utilization(Bytes{*bytes}, rate, from_ns(*to - *from)));
    }
    from = to;
  }
}

}  // namespace

void PortHealths::add_rank(int rank, const trace::RankTrace& trace) {
  for (std::int32_t device = 0; device < std::ssize(trace.devices); ++device) {
    const trace::DeviceRow& row = trace.devices[device];
    if (std::ranges::count(trace.counter_deltas, device, &trace::CounterDeltaRow::device) > 0 &&
        seen_.emplace(trace.text("host"), trace.text("network_namespace"), row.name, row.port)
            .second) {
      add_device(rank, trace, device);
    }
  }
}

void PortHealths::add_device(int rank, const trace::RankTrace& trace, std::int32_t device) {
  const trace::DeviceRow& row = trace.devices[device];
  const trace::CounterSeries series{trace, device};
  std::map<std::int32_t, std::vector<const trace::CounterDeltaRow*>> deltas;
  for (const trace::CounterDeltaRow& delta : trace.counter_deltas) {
    if (delta.device == device) deltas[delta.phase].push_back(&delta);
  }
  std::vector<trace::Stretch> stretches = trace::measured_stretches(trace);
  if (!series.times().empty()) {
    stretches.push_back({unknown, series.times().front(), series.times().back()});
  }

  const std::int64_t min_ns =
      std::max({min_interval_ns, refreshes_per_interval * row.counter_refresh_ns,
                half_the_usual_interval_ns(series.times())});

  std::map<trace::Text, std::size_t> by_name;
  for (const trace::Stretch& stretch : stretches) {
    const trace::PhaseRow phase =
        stretch.phase == unknown ? trace::PhaseRow{} : trace.phases[stretch.phase];
    const auto [entry, is_new] = by_name.try_emplace(phase.name, sums_.size());
    if (is_new) {
      sums_.push_back(
          {{std::string{phase.name}, trace.text("host"), std::string{row.name}, row.port, rank},
           rate_of(trace, row)});
      sums_.back().health.is_software = row.is_software();
    }
    Sums& sums = sums_[entry->second];
    ++sums.stretches;
    for (const trace::CounterDeltaRow* delta : deltas[stretch.phase]) {
      sums.health.counters[std::string{delta->name}] += delta->delta;
      ++sums.readable[std::string{delta->name}];
    }
    if (phase.section == unknown) {
      sums.unsectioned += from_ns(stretch.end_ns - stretch.start_ns);
    } else {
      sums.sections.push_back(phase.section);
    }
    for (std::size_t way = 0; sums.rate && way < sums.loads.size(); ++way) {
      add_loads(sums.loads[way], series, byte_counter(sums.health, way), stretch, *sums.rate,
                min_ns);
    }
  }
}

std::vector<PortHealth> PortHealths::finish(
    const std::map<std::int32_t, Seconds>& durations) const {
  std::vector<PortHealth> all;
  for (const Sums& sums : sums_) {
    PortHealth health = sums.health;
    // A sum over only some of a phase's stretches would pass for the whole.
    std::erase_if(health.counters, [&](const auto& entry) {
      return sums.readable.at(entry.first) < sums.stretches;
    });
    const auto has_ended = [&](std::int32_t section) { return durations.contains(section); };
    if (health.counters.empty() || !std::ranges::all_of(sums.sections, has_ended)) continue;
    health.duration = sums.unsectioned;
    for (const std::int32_t section : sums.sections) health.duration += durations.at(section);

    for (std::size_t way = 0; sums.rate && way < sums.loads.size(); ++way) {
      const auto bytes = health.count(byte_counter(sums.health, way));
      if (!bytes || health.duration <= Seconds{0}) continue;
      std::vector<double> loads = sums.loads[way];
      std::ranges::sort(loads);
      Utilization use{link_utilization(Bytes{*bytes}, *sums.rate, health.duration),
                      std::ssize(loads)};
      if (!loads.empty()) {
        use.p95 = percentile<double>(loads, 95);
        use.p99 = percentile<double>(loads, 99);
      }
      (way == 0 ? health.sent : health.received) = use;
    }
    health.ecn_ratio =
        ecn_marking_ratio(health.count("ecn_marked_packets"), health.count("rdma_rx_packets"));
    all.push_back(std::move(health));
  }
  return all;
}

}  // namespace fabscope
