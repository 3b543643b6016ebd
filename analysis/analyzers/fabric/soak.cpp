// The figures of a soak: drift, leaks and pause storms.
#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/analyzers/fabric/trial.h"
#include "workloads/core/collective.h"

namespace fabscope::fabric {
namespace {

using Series = Section::Series;

/// The mean of `times` over the iterations that ended in each interval, as `value_of` turns it.
template <typename ValueOf>
Series by_interval(Series series, const RecordedLoad& load, std::span<const Seconds> times,
                   Seconds interval, ValueOf value_of) {
  std::map<std::int64_t, std::pair<Seconds, int>> sums;
  for (std::size_t i = 0; i < times.size(); ++i) {
    auto& [sum, count] = sums[static_cast<std::int64_t>(load.since_start(i) / interval.count())];
    sum += times[i];
    ++count;
  }
  if (sums.size() > 1) sums.erase(std::prev(sums.end()));  // It is cut short.
  for (const auto& [index, sum] : sums) {
    series.x.push_back((static_cast<double>(index) + 0.5) * interval.count());
    series.y.push_back(value_of(sum.first / sum.second));
  }
  return series;
}

void add_steadiness(Section& result, const RecordedLoad& load, const Context& context,
                    Seconds interval) {
  const auto line_rate = context.report.setup.line_rate;
  Seconds roofline =
      std::ssize(load.collectives) * Seconds{context.settings.value(setting::compute_s, 0.0)};
  for (const auto& [kind, times] : load.collectives) {
    const double factor = algo_factor(*find_collective(kind), load.ranks);
    roofline += roofline_jct(Seconds{0}, load.size, factor, line_rate).value_or(Seconds{0});
    result.series.push_back(
        by_interval({kind + " BusBW", "Time", "s", "GB/s"}, load, times, interval,
                    [&](Seconds time) { return busbw_gbytes_per_s(load.size, factor, time); }));
  }
  const Series steps =
      by_interval({line_rate ? "JCT ratio" : "Iteration", "Time", "s", line_rate ? "" : "s"}, load,
                  load.iteration_times(), interval,
                  [&](Seconds time) { return line_rate ? time / roofline : time.count(); });
  const double mean = mean_of(steps.y);
  const auto drift = quotient(slope(steps.x, steps.y), mean);
  const double length = load.since_start(load.end_ns.size() - 1);
  result.figures.insert(
      result.figures.end(),
      {{"duration_s", "Time", "s", length},
       {"drift", "An iteration's time, drift over the run", "%",
        drift ? std::optional{*drift * length} : drift},
       {"jct_ratio_deviation", "JCT ratio, standard deviation", "",
        line_rate && steps.y.size() > 1 ? std::optional{std::sqrt(variance_of(steps.y))}
                                        : std::nullopt},
       {"worst_interval", "The worst interval over the mean", "",
        quotient(std::ranges::max(steps.y), mean)}});
  result.series.push_back(steps);
}

Series over_intervals(const char* label, const char* unit, const std::vector<double>& values,
                      Seconds interval) {
  Series series{label, "Time", "s", unit, std::vector<double>(values.size()), values};
  for (std::size_t i = 0; i < values.size(); ++i)
    series.x[i] = (static_cast<double>(i) + 1) * interval.count();
  return series;
}

void add_leaks(Section& result, const Watch& watch, Seconds interval) {
  // The training draft's mark of a leak. In a short run, a few pages would reach it.
  constexpr double leak_bytes_per_hour = 1e6;
  constexpr double min_run_s = 1800;
  const auto gauge = [&](const char* name, double Watch::Gauge::*which) {
    const auto found = watch.gauges.find(name);
    return found == watch.gauges.end() ? std::nullopt : std::optional{found->second.*which};
  };
  const auto memory = gauge("process_private_bytes", &Watch::Gauge::per_hour);
  const auto descriptors = gauge("process_descriptors", &Watch::Gauge::rise);
  const auto registrations = gauge("process_registrations", &Watch::Gauge::rise);
  const bool is_long = result.figure("duration_s") >= min_run_s;
  result.figures.insert(result.figures.end(),
                        {{"memory_growth_bytes", "A rank's memory, growth", "B",
                          gauge("process_private_bytes", &Watch::Gauge::rise)},
                         {"memory_growth_bytes_per_h", "The same, as a trend", "B/h",
                          is_long ? memory : std::nullopt},
                         {"descriptor_growth", "Descriptors, growth", "", descriptors},
                         {"registration_growth", "Registrations, growth", "", registrations}});
  if (memory) {
    result.series.push_back(over_intervals(
        "Private memory", "B", watch.gauges.at("process_private_bytes").maximum, interval));
  }
  if (!is_long) result.notes.emplace_back("A trend in memory takes a run of 30 minutes.");
  if ((is_long && memory > leak_bytes_per_hour) || descriptors > 0 || registrations > 0) {
    result.notes.emplace_back(
        "POSSIBLE LEAK: a rank's memory grew by over 1 MB an hour, or its descriptors or "
        "registrations grew.");
  }
}

void add_storms(Section& result, const RecordedTrial& trial, Seconds interval) {
  const Watch& watch = trial.watch;
  add_counters(result, trial);
  const bool counts_pauses = result.figure("pause_frames").has_value();
  const auto storms =
      std::ranges::count_if(watch.paused_share, [](double share) { return share > 0.5; });
  const bool is_timed = std::ranges::any_of(trial.counter_names, [](const std::string& name) {
    return name.find("pause_us") != name.npos || name.starts_with("pause_storm");
  });
  const double all = static_cast<double>(storms) + trial.counters.storms;
  result.figures.push_back(
      {"pause_storms", "Pause storms", "", is_timed ? std::optional{all} : std::nullopt, "nic"});
  if (counts_pauses)
    result.series.push_back(
        over_intervals("Pause frames, busiest port", "/s", watch.pauses, interval));
  if (storms == 0) return;
  const auto worst = std::ranges::max_element(watch.paused_share);
  result.notes.push_back(fmt::format(
      "PAUSE STORM: a port was paused for over half of {} intervals, worst in the one from {}.",
      storms, to_text((worst - watch.paused_share.begin()) * interval)));
}

}  // namespace

void Watch::add_rank(const trace::RankTrace& trace, std::int64_t start_ns, std::int64_t end_ns,
                     Seconds interval) {
  const std::int64_t interval_ns =
      std::max({to_ns(interval), (end_ns - start_ns) / 1'000'000, std::int64_t{1}});
  const auto count =
      static_cast<std::size_t>(std::max<std::int64_t>((end_ns - start_ns) / interval_ns, 0));
  std::map<std::pair<std::int32_t, trace::Text>, std::vector<double>>
      values;  // At each interval's end.
  std::map<std::pair<std::int32_t, trace::Text>, double> latest;
  for (std::size_t row = 0, edge = 0; edge <= count; ++edge) {
    for (; row < trace.counters.size() &&
           trace.counters[row].time_ns <= start_ns + static_cast<std::int64_t>(edge) * interval_ns;
         ++row) {
      const trace::CounterRow& reading = trace.counters[row];
      if (reading.value != UINT64_MAX)
        latest[{reading.device, reading.name}] = static_cast<double>(reading.value);
    }
    for (const auto& [key, value] : latest) values[key].resize(edge + 1, value);
  }
  pauses.resize(std::max(pauses.size(), count));
  paused_share.resize(pauses.size());
  std::map<std::int32_t, std::vector<causes::Signals>> rates;  // By port and interval.
  for (const auto& [key, series] : values) {
    const auto& [device, name] = key;
    for (std::size_t i = 0; device != trace::unknown && i < count; ++i) {
      causes::Signals& rate = rates.try_emplace(device, count).first->second[i];
      rate.add(name, (series[i + 1] - series[i]) / interval.count());
      pauses[i] = std::max(pauses[i], rate.pauses_sent + rate.pauses_received);
      // Two priorities, or both directions, can be paused at the same time.
      causes::Signals own;
      own.add(name, (series[i + 1] - series[i]) / interval.count());
      paused_share[i] =
          std::max(paused_share[i], (own.pause_sent_us + own.pause_received_us) / 1e6);
    }
    if (device != trace::unknown || count < 2) continue;
    // Buffers are first touched in the beginning.
    const auto settled = std::span{series}.subspan((count + 3) / 4);
    std::vector<double> hours(settled.size());
    for (std::size_t i = 0; i < hours.size(); ++i)
      hours[i] = static_cast<double>(i) * interval.count() / 3600;
    Gauge& gauge = gauges[std::string{name}];
    gauge.rise = std::max(gauge.rise, settled.back() - settled.front());
    gauge.per_hour = std::max(gauge.per_hour, slope(hours, settled).value_or(0));
    gauge.maximum.resize(std::max(gauge.maximum.size(), count));
    for (std::size_t i = 0; i < count; ++i)
      gauge.maximum[i] = std::max(gauge.maximum[i], series[i + 1]);
  }
}

Results soak_results(const Context& context) {
  const RecordedTrial& trial = context.trials.front();
  const RecordedLoad& load = trial.loads.begin()->second;
  const Seconds interval{context.settings.at(setting::interval_s)};
  Section result = begin_result(context, trial, load.size);
  add_steadiness(result, load, context, interval);
  add_leaks(result, trial.watch, interval);
  add_storms(result, trial, interval);
  return {result};
}

}  // namespace fabscope::fabric
