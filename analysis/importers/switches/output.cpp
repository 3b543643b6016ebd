#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/render/format.h"
#include "analysis/render/json_values.h"
#include "analysis/render/report_tables.h"

namespace fabscope {
namespace {

/// Of each counter in each phase, a table has this many ports, and as many of other switches.
constexpr std::size_t max_shown = 4;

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

/// The highest, and then the highest of each other switch: the edge's ports would hide the spines'.
void keep_highest(std::vector<const SwitchCounter*>& ports) {
  std::ranges::stable_sort(ports, std::greater{}, [](const auto* one) { return height(*one); });
  std::set<std::string> switches;
  std::size_t kept = 0;
  for (const SwitchCounter* port : ports) {
    const bool is_first = switches.insert(port->series.switch_name).second;
    if (kept < max_shown || (is_first && kept < 2 * max_shown)) ports[kept++] = port;
  }
  ports.resize(kept);
}

std::string describe_value(const SwitchCounter& counter) {
  if (const auto& level = counter.level) {
    return fmt::format("mean {}, max {}", amount_text(level->mean), amount_text(level->max));
  }
  const SwitchRise& rise = counter.rise.value();
  const std::string minimum = amount_text(rise.at_least);
  if (!rise.at_most) {
    return fmt::format("+{} or more ({})", minimum, rise.resets > 0 ? "reset" : "partly sampled");
  }
  if (rise.at_most == rise.at_least) return "+" + minimum;
  if (!rise.estimate) return fmt::format("+{} to {}", minimum, amount_text(*rise.at_most));
  return fmt::format("about +{} ({} to {})", figure(rise.estimate), minimum,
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

Tables switch_tables(const Report& report) {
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
  if (!is_sampled) return {};
  const std::string title = "Switch counters, DUT-reported, for all of a port's traffic";
  if (groups.empty()) return {{title + ": their samples show nothing above 0."}};

  Table table{7};
  table.add_row({"phase", "counter", "switch", "port", "direction", "class", "value", "samples"});
  std::size_t hidden = 0;
  for (auto& [key, group] : groups) {
    const std::size_t all = group.size();
    keep_highest(group);
    hidden += all - group.size();
    for (const SwitchCounter* counter : group) {
      const SwitchSeries& series = counter->series;
      table.add_row({counter->phase.empty() ? "whole run" : counter->phase, series.counter,
                     series.switch_name,
                     or_absent(series.port) + (counter->peer.empty() ? "" : " to " + counter->peer),
                     or_absent(series.direction), or_absent(series.traffic_class),
                     describe_value(*counter), fmt::to_string(counter->samples)});
    }
  }
  return {{.title = title,
           .table = table,
           .footnote = fmt::format("Lined up by the wall clocks, which must agree. Those that show "
                                   "nothing{} are only in --json.",
                                   hidden ? fmt::format(", and {} lower ones,", hidden) : "")}};
}

}  // namespace fabscope
