// The figures of the workloads that repeat collectives for a time: tenants, failover and soak.
#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "analysis/fabric/trial.h"
#include "analysis/metrics/formulas.h"
#include "workloads/collective.h"
#include "workloads/fabric/load.h"

namespace fabscope::fabric {
namespace {

using Series = FabricResult::Series;

std::optional<double> p99_of(const RecordedTrial& trial, std::string_view tenant) {
  std::vector<Seconds> times;
  for (const RecordedLoad* load : trial.labelled(tenant))
    std::ranges::copy(load->times(), std::back_inserter(times));
  return times.empty() ? std::nullopt
                       : std::optional{time_statistics(std::move(times)).p99.count()};
}

/// Over as many iterations as it made in both trials. Flows have no JCT.
std::optional<double> interference(const RecordedTrial& alone, const RecordedTrial& together,
                                   std::string_view tenant) {
  const auto before = alone.labelled(tenant), after = together.labelled(tenant);
  if (before.empty() || after.empty() || before.front()->collectives.empty()) return std::nullopt;
  const std::size_t last =
      std::min(before.front()->end_ns.size(), after.front()->end_ns.size()) - 1;
  const auto jct = [&](const RecordedLoad* load) {
    return static_cast<double>(load->end_ns[last] - load->start_ns.front());
  };
  return quotient(jct(after.front()), jct(before.front()));
}

/// From the end of the iteration before, so that no stall falls between two.
std::vector<Seconds> iteration_times(const RecordedLoad& load) {
  std::vector<Seconds> times(load.end_ns.size());
  for (std::size_t i = 0; i < times.size(); ++i) {
    times[i] = from_ns(load.end_ns[i] - (i > 0 ? load.end_ns[i - 1] : load.start_ns.front()));
  }
  return times;
}

double since_start(const RecordedLoad& load, std::size_t iteration) {
  return from_ns(load.end_ns[iteration] - load.start_ns.front()).count();
}

/// The start and the end of up to 1,000 iterations, each the longest of its neighbours.
Series longest_iterations(const RecordedLoad& load, std::span<const Seconds> times) {
  Series series{"An iteration's time", "Time", "s", "s"};
  const std::size_t step = (times.size() + 999) / 1000;
  for (std::size_t first = 0; first < times.size(); first += step) {
    const auto longest =
        std::ranges::max_element(times.subspan(first, std::min(step, times.size() - first)));
    const double end = since_start(load, static_cast<std::size_t>(longest - times.begin()));
    series.x.insert(series.x.end(), {end - longest->count(), end});
    series.y.insert(series.y.end(), 2, longest->count());
  }
  return series;
}

/// The mean of `times` over the iterations that ended in each interval, as `value_of` turns it.
template <typename ValueOf>
Series by_interval(Series series, const RecordedLoad& load, std::span<const Seconds> times,
                   Seconds interval, ValueOf value_of) {
  std::map<std::int64_t, std::pair<Seconds, int>> sums;
  for (std::size_t i = 0; i < times.size(); ++i) {
    auto& [sum, count] = sums[static_cast<std::int64_t>(since_start(load, i) / interval.count())];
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

void add_steadiness(FabricResult& result, const RecordedLoad& load, const Context& context,
                    Seconds interval) {
  const auto line_rate = context.report.setup.line_rate;
  Seconds roofline =
      std::ssize(load.collectives) * Seconds{context.settings.value("compute_s", 0.0)};
  for (const auto& [kind, times] : load.collectives) {
    const double factor = algo_factor(*find_collective(kind), load.ranks);
    roofline += roofline_jct(Seconds{0}, load.size, factor, line_rate).value_or(Seconds{0});
    result.series.push_back(
        by_interval({kind + " BusBW", "Time", "s", "GB/s"}, load, times, interval,
                    [&](Seconds time) { return busbw_gbytes_per_s(load.size, factor, time); }));
  }
  const Series steps =
      by_interval({line_rate ? "JCT ratio" : "Iteration", "Time", "s", line_rate ? "" : "s"}, load,
                  iteration_times(load), interval,
                  [&](Seconds time) { return line_rate ? time / roofline : time.count(); });
  const double mean = mean_of(steps.y);
  const auto drift = quotient(slope(steps.x, steps.y), mean);
  const double length = since_start(load, load.end_ns.size() - 1);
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

void add_leaks(FabricResult& result, const Watch& watch, Seconds interval) {
  // The training draft's mark of a leak. In a short run, a few pages would reach it.
  constexpr double leak_bytes_per_hour = 1e6;
  constexpr double least_run_s = 1800;
  const auto gauge = [&](const char* name, double Watch::Gauge::*which) {
    const auto found = watch.gauges.find(name);
    return found == watch.gauges.end() ? std::nullopt : std::optional{found->second.*which};
  };
  const auto memory = gauge("process_private_bytes", &Watch::Gauge::per_hour);
  const auto descriptors = gauge("process_descriptors", &Watch::Gauge::rise);
  const auto registrations = gauge("process_registrations", &Watch::Gauge::rise);
  const bool is_long = figure_of(result, "duration_s") >= least_run_s;
  result.figures.insert(result.figures.end(),
                        {{"memory_growth_bytes", "A rank's memory, growth", "B",
                          gauge("process_private_bytes", &Watch::Gauge::rise)},
                         {"memory_growth_bytes_per_h", "The same, as a trend", "B/h",
                          is_long ? memory : std::nullopt},
                         {"descriptor_growth", "Descriptors, growth", "", descriptors},
                         {"registration_growth", "Registrations, growth", "", registrations}});
  if (memory) {
    result.series.push_back(over_intervals(
        "Private memory", "B", watch.gauges.at("process_private_bytes").most, interval));
  }
  if (!is_long) result.notes.emplace_back("A trend in memory takes a run of 30 minutes.");
  if ((is_long && memory > leak_bytes_per_hour) || descriptors > 0 || registrations > 0) {
    result.notes.emplace_back(
        "POSSIBLE LEAK: a rank's memory grew by over 1 MB an hour, or its descriptors or "
        "registrations grew.");
  }
}

void add_storms(FabricResult& result, const RecordedTrial& trial, Seconds interval) {
  const Watch& watch = trial.watch;
  add_counters(result, trial);
  const bool counts_pauses = figure_of(result, "pause_frames").has_value();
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
  for (const auto& [key, series] : values) {
    const auto& [device, name] = key;
    for (std::size_t i = 0; device != trace::unknown && i < count; ++i) {
      causes::Signals rise;
      rise.add(name, (series[i + 1] - series[i]) / interval.count());
      pauses[i] = std::max(pauses[i], rise.pauses_sent + rise.pauses_received);
      paused_share[i] =
          std::max(paused_share[i], (rise.pause_sent_us + rise.pause_received_us) / 1e6);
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
    gauge.most.resize(std::max(gauge.most.size(), count));
    for (std::size_t i = 0; i < count; ++i) gauge.most[i] = std::max(gauge.most[i], series[i + 1]);
  }
}

Results tenant_results(const Context& context) {
  if (context.trials.size() != tenant_trials.size()) return {};
  const RecordedTrial& together = context.trials[2];
  FabricResult result = begin_result(context, together, together.loads.begin()->second.size);
  for (const std::size_t index : {0, 1}) {
    const std::string_view tenant = index == 0 ? mark::first_tenant : mark::second_tenant;
    const std::string key = index == 0 ? "" : "second_", who = index == 0 ? "First" : "Second";
    const auto alone = p99_of(context.trials[index], tenant), contended = p99_of(together, tenant);
    result.figures.insert(
        result.figures.end(),
        {{key + "interference_factor", who + " tenant's interference factor", "",
          interference(context.trials[index], together, tenant)},
         {key + "alone_p99_s", who + " alone, P99", "s", alone},
         {key + "together_p99_s", who + " beside the other, P99", "s", contended},
         {key + "p99_penalty", who + " tenant's P99 penalty", "", quotient(contended, alone)}});
  }
  add_counters(result, together);
  return {result};
}

Results failover_results(const Context& context) {
  const RecordedTrial& trial = context.trials.front();
  const RecordedLoad& load = trial.loads.begin()->second;
  const double fail_at = context.settings.at("fail_at_s"),
               window = context.settings.at("fail_window_s");
  const std::vector<Seconds> times = iteration_times(load);
  std::vector<Seconds> steady;
  std::optional<std::size_t> failure;
  int suspects = 0;
  for (std::size_t i = 0; i < times.size(); ++i) {
    const double end = since_start(load, i);
    if (end < fail_at) steady.push_back(times[i]);
    if (end < fail_at || end - times[i].count() > fail_at + window) continue;
    ++suspects;
    if (!failure || times[i] > times[*failure]) failure = i;
  }
  FabricResult result = begin_result(context, trial, load.size);
  result.series = {longest_iterations(load, times)};
  // A job that the failure ended has not failed over, whatever the iterations before say.
  if (steady.empty() || !failure || !context.report.complete) {
    result.figures = {
        {"zero_impact", "Zero-impact", "bool",
         context.report.complete || steady.empty() ? std::nullopt : std::optional{0.0}},
        {"failover_s", "Failover time", "s", std::nullopt}};
    result.notes.emplace_back(
        context.report.complete
            ? "No iteration ended before --fail-at, or none after it. Raise --duration."
            : "The job did not finish, so it has no failover time.");
    return {result};
  }
  const TimeStatistics usual = time_statistics(steady);
  const Seconds worst = times[*failure];
  std::vector<Seconds> afterwards{times.begin() + static_cast<std::ptrdiff_t>(*failure) + 1,
                                  times.end()};
  result.figures = {
      {"zero_impact", "Zero-impact", "bool", worst <= usual.p99},
      {"failover_s", "Failover time", "s", std::max(worst - usual.p50, Seconds{0}).count()},
      {"failure_iteration_s", "The failure's iteration", "s", worst.count()},
      {"failure_began_s", "It began at", "s", since_start(load, *failure) - worst.count()}};
  add_times(result, "steady", "An iteration before", steady);
  add_times(result, "after", "An iteration afterwards", std::move(afterwards));
  result.figures.push_back({"link_downs", "Hosts' links that went down", "",
                            trial.counter_names.contains("link_downs")
                                ? std::optional{trial.counters.link_downs}
                                : std::nullopt,
                            trial.counters.is_software ? "endpoint" : "nic"});
  add_counters(result, trial);
  result.notes.push_back(fmt::format(
      "The failure's iteration is taken to be the longest of the {} from {} on. Hosts cannot tell "
      "whether a link between "
      "switches failed{}.",
      suspects, to_text(Seconds{fail_at}),
      suspects > 3 ? ", and one of so many can exceed the P99 by chance: narrow --fail-window"
                   : ""));
  return {result};
}

Results soak_results(const Context& context) {
  const RecordedTrial& trial = context.trials.front();
  const RecordedLoad& load = trial.loads.begin()->second;
  const Seconds interval{context.settings.at("interval_s")};
  FabricResult result = begin_result(context, trial, load.size);
  add_steadiness(result, load, context, interval);
  add_leaks(result, trial.watch, interval);
  add_storms(result, trial, interval);
  return {result};
}

}  // namespace fabscope::fabric
