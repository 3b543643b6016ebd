#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analysis/render/html/scale.h"
#include "analysis/render/html/sections.h"

namespace fabscope::html {
namespace {

constexpr std::size_t max_charts_of_a_test = 4;

class TestPlot {
 public:
  explicit TestPlot(const Suite::Test& test)
      : test_{test},
        plot_{*test.plot},
        x_index_(std::ranges::find(test.parameters, plot_.x) - test.parameters.begin()),
        is_by_case_{plot_.kind == "stack" || x_index_ == test.parameters.size()} {
    chart_.kind = plot_.kind == "stack" ? Chart::Kind::stack
                  : plot_.kind == "bar" ? Chart::Kind::bar
                                        : Chart::Kind::line;
    is_numeric_ =
        chart_.kind == Chart::Kind::line && !is_by_case_ &&
        std::ranges::all_of(test.cases, [](const Suite::Case& each) { return each.x.has_value(); });
    chart_.x.label = is_by_case_ ? fmt::to_string(fmt::join(test.parameters, " / ")) : plot_.x;
  }

  /// With all its series, however many.
  Chart chart() {
    std::set<std::string> points;
    for (const std::string& key : plot_.y) {
      const auto metric = std::ranges::find(test_.metrics, key, &Suite::Metric::key);
      if (metric == test_.metrics.end() || (!points.empty() && metric->unit != chart_.y.unit))
        continue;
      chart_.y = {plot_.y.size() == 1 ? metric->label : "", metric->unit};
      points.insert(metric->observation_point);
      for (const Suite::Case& each : test_.cases) {
        if (const auto& summary = each.metrics[metric - test_.metrics.begin()])
          add(label_of(*metric, each), x_of(each), summary->mean);
      }
    }
    chart_.observation_point = fmt::to_string(fmt::join(points, ", "));
    std::vector<Tick>& ticks = chart_.x.ticks;
    std::ranges::sort(ticks, {}, &Tick::value);
    chart_.x.is_log = is_numeric_ && !ticks.empty() && ticks.front().value > 0 &&
                      ticks.back().value >= 16 * ticks.front().value;
    return chart_;
  }

 private:
  [[nodiscard]] std::string label_of(const Suite::Metric& metric, const Suite::Case& each) const {
    std::string others = is_by_case_ ? "" : test_.name_of(each, plot_.x);
    if (plot_.y.size() == 1) return others;
    return others.empty() ? metric.label : metric.label + ", " + others;
  }

  double x_of(const Suite::Case& each) {
    const std::string name =
        is_by_case_ ? fmt::to_string(fmt::join(each.values, " / ")) : each.values[x_index_];
    std::vector<Tick>& ticks = chart_.x.ticks;
    const auto tick = std::ranges::find(ticks, name, &Tick::name);
    if (tick != ticks.end()) return tick->value;
    return ticks.emplace_back(Tick{is_numeric_ ? *each.x : static_cast<double>(ticks.size()), name})
        .value;
  }

  /// Keeps a series in the order of x.
  void add(const std::string& label, double x, double y) {
    auto series = std::ranges::find(chart_.series, label, &Series::label);
    if (series == chart_.series.end()) series = chart_.series.insert(series, Series{label});
    const auto place = std::ranges::upper_bound(series->x, x) - series->x.begin();
    series->x.insert(series->x.begin() + place, x);
    series->y.insert(series->y.begin() + place, y);
  }

  const Suite::Test& test_;
  const Suite::Plot& plot_;
  std::size_t x_index_;
  bool is_by_case_, is_numeric_;
  Chart chart_{.name = "test", .title = test_.title, .caption = "Means over the trials."};
};

}  // namespace

std::vector<Chart> test_charts(const Suite::Test& test, const Setup& setup) {
  if (!test.plot) return {};
  Chart chart = TestPlot{test}.chart();
  if (test.plot->has_line_rate) chart.line_rate = rate_in(setup.line_rate, chart.y.unit);
  const std::vector<Series> all = std::move(chart.series);
  chart.series.clear();
  if (all.size() > max_series * max_charts_of_a_test) chart.caption += " The table has more.";
  std::vector<Chart> charts;
  for (std::size_t i = 0; i < std::min(all.size(), max_series * max_charts_of_a_test); ++i) {
    if (i % max_series == 0) charts.push_back(chart);
    charts.back().series.push_back(all[i]);
  }
  return charts;
}

}  // namespace fabscope::html
