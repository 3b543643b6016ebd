#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "analysis/fabric/output.h"
#include "analysis/render/format.h"
#include "analysis/render/html/quantity.h"
#include "analysis/render/html/result_charts.h"
#include "analysis/render/html/sections.h"

namespace fabscope::html {
namespace {

using NamedTimes = std::vector<std::pair<std::string, std::optional<TimeStatistics>>>;

constexpr std::array<std::pair<const char*, Seconds TimeStatistics::*>, 4> quantiles{
    {{"P50", &TimeStatistics::p50},
     {"P95", &TimeStatistics::p95},
     {"P99", &TimeStatistics::p99},
     {"max", &TimeStatistics::max}}};

constexpr std::size_t max_drawn_trials = 6;

std::string seconds_text(Seconds time) { return quantity(time.count(), "s"); }

TitledTable table_of_times(const std::string& title, const NamedTimes& rows) {
  Table table{1};
  table.add_row({"", "mean", "P50", "P95", "P99", "max"});
  for (const auto& [name, time] : rows) {
    std::vector<std::string> cells{name, time ? seconds_text(time->mean) : absent};
    cells.reserve(2 + quantiles.size());
    for (const auto& each : quantiles)
      cells.push_back(time ? seconds_text(*time.*each.second) : absent);
    table.add_row(std::move(cells));
  }
  return {title + " (endpoint)", table};
}

Chart percentile_chart(const std::string& title, const NamedTimes& rows) {
  Chart chart{"percentiles", Chart::Kind::line, title, {"Percentile"}, {"Time", "s", true}};
  for (const auto& each : quantiles)
    chart.x.ticks.push_back({static_cast<double>(chart.x.ticks.size()), each.first});
  for (const auto& [name, time] : rows) {
    if (!time || time->p50 <= Seconds{0}) continue;
    Series& series = chart.series.emplace_back(Series{name});
    for (const auto& each : quantiles) series.add(series.x.size(), (*time.*each.second).count());
  }
  return chart;
}

void add_result(Document& document, const TrainingResult& result) {
  if (!result.step_time) return;
  TitledTable steps = table_of_times(result.phase + ": steps", {{"step time", result.step_time}});
  steps.preface = fmt::format("{}, with a pipeline bubble of {}.", counted(result.steps, "step"),
                              percent(result.bubble));
  document.add(Part::primary, steps);
  Table table{1};
  table.add_row({"group", "ranks", "exposed in a step", "BusBW"});
  for (const TrainingResult::Dimension& each : result.dimensions) {
    table.add_row({each.name == "pp" ? "pp, with its bubble" : each.name,
                   fmt::to_string(each.ranks), each.exposed ? seconds_text(*each.exposed) : absent,
                   quantity(each.busbw_gbytes_per_s, "GB/s")});
  }
  if (table.rows() > 1)
    document.add(Part::secondary,
                 TitledTable{result.phase + ": parallel groups (endpoint)", table});
}

void add_result(Document& document, const MoeResult& result) {
  const NamedTimes legs{{"dispatch", result.dispatch.latency}, {"combine", result.combine.latency}};
  document.add(Part::secondary,
               table_of_times(result.phase + ": a layer, by its slowest rank", legs));
  document.add(
      Part::secondary,
      FactList{
          {{"T_dispatch, expected", quantity(result.t_dispatch_bytes, "B") + " for each pair"},
           {"T_egress, expected", quantity(result.t_egress_bytes, "B")},
           {"Dispatched to other ranks",
            quantity(result.dispatch.payload_bytes, "B") + " by a rank in a layer"},
           {"Goodput", fmt::format("dispatch {}, combine {}",
                                   quantity(result.dispatch.goodput_gbytes_per_s, "GB/s"),
                                   quantity(result.combine.goodput_gbytes_per_s, "GB/s"))},
           {"Busiest over mean load",
            fmt::format("experts {}, ranks {}; rank {} is busiest", figure(result.expert_imbalance),
                        figure(result.rank_imbalance), result.hot_rank)},
           {"Choices dropped", percent(result.dropped_share)}}});
  Chart chart{"moe_ranks",
              Chart::Kind::line,
              result.phase + ": P99 of a layer on each rank",
              {"Rank"},
              {"P99", "s"}};
  for (const auto& [name, leg] :
       {std::pair{"dispatch", &result.dispatch}, {"combine", &result.combine}}) {
    Series& series = chart.series.emplace_back(Series{name});
    for (const Seconds time : leg->p99_by_rank) series.add(series.x.size(), time.count());
  }
  for (const double rank : chart.series[0].x) chart.x.ticks.push_back({rank, quantity(rank, "")});
  document.add(Part::secondary, chart);
}

void add_result(Document& document, const ServingResult& result) {
  if (!result.measured) return;
  const ServingResult::Measured& measured = *result.measured;
  const NamedTimes times{{"TTFT", measured.ttft},
                         {"TTFT: queue", measured.queue},
                         {"TTFT: prefill", measured.prefill},
                         {"TTFT: transfer", measured.transfer},
                         {"TTFT: decode start", measured.decode_start},
                         {"ITL", measured.itl},
                         {"KV, first to last page", measured.kv_transfer}};
  document.add(Part::primary, table_of_times(result.phase + ": requests", times));
  Facts facts{
      {"Requests",
       fmt::format("{} of {} finished in {}; {} preempted on the way", measured.finished,
                   result.requests, to_text(measured.duration), measured.preempted)},
      {"TPS", fmt::format("{} input, {} output", figure(measured.input_tokens_per_s),
                          figure(measured.output_tokens_per_s))},
      {"Inference_Goodput", quantity(measured.inference_goodput_tokens_per_s, "output tokens/s")}};
  if (measured.slo_share) facts.emplace_back("Inside the SLO", percent(measured.slo_share));
  document.add(Part::primary, FactList{facts});
  document.add(Part::primary, percentile_chart(result.phase + ": latency percentiles", times));
  facts = {{"Fabric_Goodput (endpoint)",
            fmt::format("{} over all ranks, of which KV {}",
                        quantity(measured.fabric_goodput_gbytes_per_s, "GB/s"),
                        quantity(measured.kv_goodput_gbytes_per_s, "GB/s"))}};
  if (result.prefix_hit_rate)
    facts.emplace_back("Prefix hit rate", percent(result.prefix_hit_rate));
  document.add(Part::secondary, FactList{facts});
}

/// Series that have the same axes share a chart.
std::vector<Chart> series_charts(const FabricResult& result, const std::string& title) {
  std::vector<Chart> charts;
  for (const FabricResult::Series& each : result.series) {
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

void add_result(Document& document, const FabricResult& result, int ranks, bool is_drawn) {
  const std::string title =
      result.phase + (result.size.count > 0 ? ", " + to_text(result.size) : "");
  Table table{2};
  table.add_row({"", "observed at", "value"});
  for (const FabricResult::Figure& each : result.figures)
    table.add_row({each.label, each.observation_point, quantity(each.value, each.unit)});
  document.add(Part::primary, TitledTable{title, table});
  document.add(Part::primary, Bullets{result.notes});
  if (!is_drawn) return;
  document.add_all(Part::primary, series_charts(result, title));
  document.add(Part::secondary, goodput_heat_map(result, ranks));
}

void add_search_steps(Document& document, const std::vector<FabricResult>& steps) {
  for (const TrialTables& each : trial_tables(steps)) {
    std::string title = each.title + ": the steps of the search (endpoint)";
    for (const Table& table : each.tables)
      document.add(Part::secondary, TitledTable{std::exchange(title, ""), table});
    document.add(Part::secondary, Bullets{each.notes});
  }
}

}  // namespace

void add_workload_results(Document& document, const Report& report) {
  const JobResults& results = report.results;
  for (const TrainingResult& result : results.training) add_result(document, result);
  for (const MoeResult& result : results.moe) add_result(document, result);
  for (const ServingResult& result : results.serving) add_result(document, result);
  std::vector<FabricResult> steps;
  std::vector<FabricResult> others;
  for (const FabricResult& result : results.fabric)
    (result.is_step ? steps : others).push_back(result);
  for (std::size_t left = others.size(); const FabricResult& result : others)
    add_result(document, result, report.setup.ranks, left-- <= max_drawn_trials);
  add_search_steps(document, steps);
}

}  // namespace fabscope::html
