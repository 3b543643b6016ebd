
#include <cmath>

#include "analysis/analyzers/common/formulas.h"

#include <nlohmann/json.hpp>

#include "analysis/analyzers/fabric/trial.h"

namespace fabscope::fabric {

BitRate RecordedLoad::goodput() const {
  return {8 * static_cast<double>(bytes) / from_ns(last_ns() - start_ns.front()).count()};
}

std::int64_t RecordedLoad::last_ns() const {
  return std::max(end_ns.back(),
                  start_ns.front() + (offered ? to_ns(Bytes{bytes} / *offered) : 0) + 1);
}

std::vector<Seconds> RecordedLoad::times() const {
  std::vector<Seconds> all(start_ns.size());
  for (std::size_t i = 0; collectives.empty() && i < all.size(); ++i)
    all[i] = from_ns(end_ns[i] - start_ns[i]);
  for (const auto& [kind, each] : collectives) {
    for (std::size_t i = 0; i < each.size(); ++i) all[i] += each[i];
  }
  return all;
}

std::vector<Seconds> RecordedLoad::iteration_times() const {
  std::vector<Seconds> all(end_ns.size());
  for (std::size_t i = 0; i < all.size(); ++i)
    all[i] = from_ns(end_ns[i] - (i == 0    ? start_ns[0]
                                  : offered ? std::max(start_ns[i], end_ns[i - 1])
                                            : end_ns[i - 1]));
  return all;
}

std::vector<const RecordedLoad*> RecordedTrial::labelled(std::string_view label) const {
  std::vector<const RecordedLoad*> found;
  for (const auto& [number, load] : loads) {
    if (load.label == label) found.push_back(&load);
  }
  return found;
}

Section begin_result(const Context& context, const RecordedTrial& trial, Bytes size) {
  const bool is_paced = std::ranges::any_of(
      trial.loads, [](const auto& entry) { return entry.second.offered.has_value(); });
  return {trial.phase, context.settings.at("workload"), size, is_paced,
          context.settings.contains(setting::duration_s)};
}

void add_counters(Section& result, const RecordedTrial& trial) {
  const causes::Signals& sums = trial.counters;
  const auto if_counted = [&](std::string_view part, double value) {
    const auto names_it = [&](const std::string& name) { return name.find(part) != name.npos; };
    return std::ranges::any_of(trial.counter_names, names_it) ? std::optional{value} : std::nullopt;
  };
  const std::string point = sums.is_software ? "endpoint" : "nic";
  // A needless retransmission of one trial can be acknowledged in the next.
  const auto losses = sums.packets_sent > 0
                          ? std::optional{std::max(sums.retransmissions, 0.0) + sums.receive_errors}
                          : std::nullopt;
  result.figures.insert(
      result.figures.end(),
      {{"losses", "Retransmissions and receive errors", "", losses, point},
       {"pause_frames", "Pause frames", "",
        if_counted("_pauses", sums.pauses_sent + sums.pauses_received), point},
       {"ecn_marks", "ECN marks", "", if_counted("ecn_marked", sums.marks), point}});
}

void add_times(Section& result, const std::string& key, const std::string& label,
               std::vector<Seconds> times, bool in_full) {
  if (times.empty()) return;
  std::ranges::sort(times);
  const TimeStatistics statistics = time_statistics(times);
  const auto add = [&](const char* suffix, const char* name, Seconds time, bool is_wanted) {
    if (is_wanted)
      result.figures.push_back({key + "_" + suffix + "_s", label + ", " + name, "s", time.count()});
  };
  add("min", "min", times.front(), in_full);
  add("mean", "mean", statistics.mean, in_full);
  add("p50", "P50", statistics.p50, true);
  add("p95", "P95", statistics.p95, in_full);
  add("p99", "P99", statistics.p99, true);
  add("p999", "P99.9", percentile(times, 999, 1000), in_full);
  add("max", "max", statistics.max, in_full);
  if (!in_full) return;
  Section::Series& distribution =
      result.series.emplace_back(Section::Series{label + ", cumulative", label, "s", "%"});
  for (unsigned percent = 0; percent <= 100; ++percent) {
    distribution.x.push_back(percentile(times, percent).count());
    distribution.y.push_back(percent / 100.0);
  }
  // In steps of 1%, each at its upper edge, so that a suite can pool its trials.
  Section::Series& histogram =
      result.series.emplace_back(Section::Series{label + ", histogram", label, "s", ""});
  for (const Seconds time : times) {
    const double edge =
        time.count() > 0 ? std::pow(1.01, std::ceil(std::log(time.count()) / std::log(1.01))) : 0;
    if (histogram.x.empty() || histogram.x.back() != edge) {
      histogram.x.push_back(edge);
      histogram.y.push_back(0);
    }
    ++histogram.y.back();
  }
}

std::optional<double> quotient(std::optional<double> dividend, std::optional<double> divisor) {
  return dividend && divisor > 0 ? std::optional{*dividend / *divisor} : std::nullopt;
}

std::optional<double> slope(std::span<const double> x, std::span<const double> y) {
  const double middle = mean_of(x);
  double products = 0, squares = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    products += (x[i] - middle) * (y[i] - y[0]);
    squares += (x[i] - middle) * (x[i] - middle);
  }
  return quotient(products, squares);
}

}  // namespace fabscope::fabric
