#include "analysis/render/html/document.h"
#include "analysis/render/json_values.h"
#include "workloads/input/json_text.h"

namespace fabscope::html {
namespace {

Json axis_json(const Axis& axis) {
  Json ticks = Json::array();
  for (const Tick& tick : axis.ticks) ticks.push_back({{"value", tick.value}, {"name", tick.name}});
  return {{"label", axis.label}, {"unit", axis.unit}, {"log", axis.is_log}, {"ticks", ticks}};
}

Json chart_json(const Chart& chart) {
  constexpr std::array kinds{"line", "steps", "bar", "stack", "timeline", "waterfall", "heat_map"};
  constexpr std::array styles{"plain", "muted", "thin"};
  Json series = Json::array();
  for (const Series& each : chart.series) {
    series.push_back({{"label", each.label},
                      {"style", styles[static_cast<int>(each.style)]},
                      {"x", each.x},
                      {"y", each.y},
                      {"z", each.z}});
  }
  return {{"name", chart.name},
          {"kind", kinds[static_cast<int>(chart.kind)]},
          {"source", chart.source},
          {"title", chart.title},
          {"caption", chart.caption},
          {"observation_point", chart.observation_point},
          {"backend", json(chart.backend)},
          {"x", axis_json(chart.x)},
          {"y", axis_json(chart.y)},
          {"z", axis_json(chart.z)},
          {"line_rate", json(chart.line_rate)},
          {"series", series}};
}

}  // namespace

std::string to_json(const Document& document) {
  Json charts = Json::array();
  for (std::size_t part = 0; part < part_count; ++part) {
    for (const Block& block : document.blocks(static_cast<Part>(part))) {
      if (const auto* chart = std::get_if<Chart>(&block)) charts.push_back(chart_json(*chart));
    }
  }
  const Verdict& verdict = document.verdict;
  const Json all{{"verdict",
                  {{"tone", verdict.tone_name()},
                   {"headline", verdict.headline},
                   {"sentences", verdict.sentences},
                   {"conditions", verdict.conditions}}},
                 {"charts", charts}};
  return json_text(all) + "\n";
}

}  // namespace fabscope::html
