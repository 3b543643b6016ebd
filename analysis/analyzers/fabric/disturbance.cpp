// The figures of collectives that something disturbs: another tenant, or a link that fails.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/analyzers/fabric/trial.h"
#include "workloads/fabric/load.h"

namespace fabscope::fabric {
namespace {

using Series = Section::Series;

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

/// The start and the end of up to 1,000 iterations, each the longest of its neighbours.
Series longest_iterations(const RecordedLoad& load, std::span<const Seconds> times) {
  Series series{"An iteration's time", "Time", "s", "s"};
  const std::size_t step = (times.size() + 999) / 1000;
  for (std::size_t first = 0; first < times.size(); first += step) {
    const auto longest =
        std::ranges::max_element(times.subspan(first, std::min(step, times.size() - first)));
    const double end = load.since_start(static_cast<std::size_t>(longest - times.begin()));
    series.x.insert(series.x.end(), {end - longest->count(), end});
    series.y.insert(series.y.end(), 2, longest->count());
  }
  return series;
}

}  // namespace

Results tenant_results(const Context& context) {
  if (context.trials.size() != tenant_trials.size()) return {};
  const RecordedTrial& together = context.trials[2];
  Section result = begin_result(context, together, together.loads.begin()->second.size);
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
  const double fail_at = context.settings.at(setting::fail_at_s),
               window = context.settings.at(setting::fail_window_s);
  const std::vector<Seconds> times = load.iteration_times();
  std::vector<Seconds> steady;
  std::optional<std::size_t> failure;
  int suspects = 0;
  for (std::size_t i = 0; i < times.size(); ++i) {
    const double end = load.since_start(i);
    if (end < fail_at) steady.push_back(times[i]);
    if (end < fail_at || end - times[i].count() > fail_at + window) continue;
    ++suspects;
    if (!failure || times[i] > times[*failure]) failure = i;
  }
  Section result = begin_result(context, trial, load.size);
  result.series = {longest_iterations(load, times)};
  if (steady.empty() || !failure || !context.report.complete) {
    result.figures = {{"zero_impact", "Zero-impact", "bool", std::nullopt},
                      {"failover_s", "Failover time", "s", std::nullopt}};
    result.notes.emplace_back(
        context.report.complete
            ? "No iteration ended before --fail-at, or none after it. Raise --duration."
            : "The run is incomplete. If the failure ended it, the fabric did not fail over.");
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
      {"failure_began_s", "It began at", "s", load.since_start(*failure) - worst.count()}};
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

}  // namespace fabscope::fabric
