#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/output/format.h"
#include "analysis/output/json_values.h"
#include "analysis/output/table.h"

namespace fabscope {
namespace {

/// Of each counter in each phase, the text shows this many ports.
constexpr std::size_t most_shown = 4;

bool is_whole(double value) { return value == std::floor(value) && std::abs(value) < 0x1p63; }

Json amount(std::optional<double> value) {
  return value && is_whole(*value) ? Json(std::llround(*value)) : json(value);
}

std::string amount_text(double value) {
  return is_whole(value) ? fmt::format("{:.0f}", value) : figure(value);
}

/// The most that the counter may have shown; 0 if nothing, or if it is not known.
double height(const SwitchCounter& counter) {
  if (counter.level) return std::max(std::abs(counter.level->max), std::abs(counter.level->mean));
  if (!counter.rise) return 0;
  return counter.rise->estimate.value_or(counter.rise->at_most.value_or(counter.rise->at_least));
}

std::string describe_value(const SwitchCounter& counter) {
  if (const auto& level = counter.level) {
    return fmt::format("mean {}, max {}", amount_text(level->mean), amount_text(level->max));
  }
  const SwitchRise& rise = counter.rise.value();
  const std::string least = amount_text(rise.at_least);
  if (!rise.at_most) {
    return fmt::format("+{} or more ({})", least, rise.resets > 0 ? "reset" : "partly sampled");
  }
  if (rise.at_most == rise.at_least) return "+" + least;
  if (!rise.estimate) return fmt::format("+{} to {}", least, amount_text(*rise.at_most));
  return fmt::format("about +{} ({} to {})", figure(rise.estimate), least,
                     amount_text(*rise.at_most));
}

}  // namespace

static Json json(const SwitchCounter& counter) {
  const auto& rise = counter.rise;
  const auto& level = counter.level;
  return {{"phase", json(counter.phase)},
          {"observation_point", "dut"},
          {"switch", counter.series.switch_name},
          {"port", json(counter.series.port)},
          {"direction", json(counter.series.direction)},
          {"class", json(counter.series.traffic_class)},
          {"counter", counter.series.counter},
          {"peer", json(counter.peer)},
          {"kind", counter.is_gauge ? "gauge" : "counter"},
          {"duration_s", json(counter.duration)},
          {"coverage", counter.coverage},
          {"samples", counter.samples},
          {"sample_interval_s", json(counter.interval)},
          {"rise", rise ? amount(rise->estimate) : Json{}},
          {"rise_at_least", rise ? amount(rise->at_least) : Json{}},
          {"rise_at_most", rise ? amount(rise->at_most) : Json{}},
          {"resets", rise ? Json(rise->resets) : Json{}},
          {"mean", level ? amount(level->mean) : Json{}},
          {"p99", level ? amount(level->p99) : Json{}},
          {"max", level ? amount(level->max) : Json{}}};
}

void add_switch_json(Json& document, const Report& report) {
  if (report.switches.imported) document["switch_counters"] = json(report.switches.counters);
}

std::string describe_switches(const Report& report) {
  std::vector<std::string> phases;
  std::map<std::tuple<std::size_t, SwitchQuantity, std::string>, std::vector<const SwitchCounter*>>
      groups;
  bool is_sampled = false;
  for (const SwitchCounter& counter : report.switches.counters) {
    if (phases.empty() || phases.back() != counter.phase) phases.push_back(counter.phase);
    is_sampled |= counter.rise || counter.level;
    if (height(counter) == 0) continue;
    groups[{phases.size(), counter.quantity, counter.series.counter}].push_back(&counter);
  }
  if (!is_sampled) return "";
  const std::string title = "\nSwitch counters, DUT-reported, for all of a port's traffic";
  if (groups.empty()) return title + ": their samples show nothing above 0.\n";

  Table table{7};
  table.add_row({"phase", "counter", "switch", "port", "direction", "class", "value", "samples"});
  std::size_t hidden = 0;
  for (auto& [key, group] : groups) {
    std::ranges::stable_sort(group, std::greater{}, [](const auto* one) { return height(*one); });
    hidden += group.size() - std::min(group.size(), most_shown);
    group.resize(std::min(group.size(), most_shown));
    for (const SwitchCounter* counter : group) {
      const SwitchSeries& series = counter->series;
      table.add_row({counter->phase.empty() ? "whole run" : counter->phase, series.counter,
                     series.switch_name,
                     or_absent(series.port) + (counter->peer.empty() ? "" : " to " + counter->peer),
                     or_absent(series.direction), or_absent(series.traffic_class),
                     describe_value(*counter), fmt::to_string(counter->samples)});
    }
  }
  return title + "\n" + table.render() +
         wrapped("  ", fmt::format("Lined up by the wall clocks, which must agree. Those that show "
                                   "nothing{} are only in --json.",
                                   hidden ? fmt::format(", and {} lower ones,", hidden) : ""));
}

}  // namespace fabscope
