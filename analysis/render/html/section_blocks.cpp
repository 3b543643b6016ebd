// The analyzers' sections, as tables and charts.
#include <cmath>

#include "analysis/render/format.h"
#include "analysis/render/html/result_charts.h"
#include "analysis/render/html/sections.h"
#include "analysis/render/section_tables.h"

namespace fabscope::html {
namespace {

constexpr std::size_t max_drawn_sections = 6;

/// Where a section has several times to hold against each other.
Chart percentile_chart(const Section& section) {
  Chart chart{"percentiles",
              Chart::Kind::line,
              section.phase + ": latency percentiles",
              {"Percentile", "", false, {{0, "P50"}, {1, "P95"}, {2, "P99"}, {3, "max"}}},
              {"Time", "s", true}};
  for (const Figure& figure : section.figures) {
    const TimeStatistics* times = figure.value.times();
    if (!times || times->p50 <= Seconds{0}) continue;
    Series& series = chart.series.emplace_back(Series{figure.label});
    for (const Seconds time : {times->p50, times->p95, times->p99, times->max})
      series.add(series.x.size(), time.count());
  }
  if (chart.series.size() < 2) chart.series.clear();
  return chart;
}

Chart rank_chart(const Section& section) {
  Chart chart{
      section.key + "_ranks", Chart::Kind::line, section.phase + ", on each rank", {"Rank"}, {""}};
  for (const Figure& figure : all_figures(section)) {
    if (!figure.value.by_rank()) continue;
    chart.y.unit = figure.unit;
    Series& series = chart.series.emplace_back(Series{figure.label});
    for (const double value : *figure.value.by_rank()) series.add(series.x.size(), value);
    for (const double rank :
         std::span{series.x}.subspan(std::min(chart.x.ticks.size(), series.x.size())))
      chart.x.ticks.push_back({rank, quantity(rank, "")});
  }
  return chart;
}

/// Series that have the same axes share a chart.
std::vector<Chart> series_charts(const Section& result, const std::string& title) {
  std::vector<Chart> charts;
  for (const Section::Series& each : result.series) {
    if (charts.empty() || charts.back().x.label != each.x_label ||
        charts.back().y.unit != each.y_unit || charts.back().series.size() == max_series) {
      charts.push_back({"series",
                        Chart::Kind::line,
                        title,
                        {each.x_label, each.x_unit},
                        {each.label, each.y_unit}});
    } else {
      charts.back().y.label.clear();
    }
    Series& series = charts.back().series.emplace_back(Series{each.label});
    for (std::size_t i = 0; i < std::min(each.x.size(), each.y.size()); ++i) {
      if (std::isfinite(each.x[i]) && std::isfinite(each.y[i])) series.add(each.x[i], each.y[i]);
    }
  }
  return charts;
}

}  // namespace

void add_sections(Document& document, const Report& report) {
  std::vector<Section> steps, others;
  for (const Section& section : report.sections)
    (section.is_step ? steps : others).push_back(section);
  document.add_all(Part::primary, section_tables(others, Shown::main));
  document.add_all(Part::secondary, section_tables(others, Shown::details));
  for (const Section& section :
       std::span{others}.last(std::min(others.size(), max_drawn_sections))) {
    document.add(Part::primary, percentile_chart(section));
    document.add_all(Part::primary, series_charts(section, section.title()));
    document.add(Part::secondary, rank_chart(section));
    if (!section.flows.empty())
      document.add(Part::secondary, goodput_heat_map(section, report.setup.ranks));
  }
  document.add_all(Part::secondary, section_tables(steps, Shown::all));
}

}  // namespace fabscope::html
