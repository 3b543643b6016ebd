#include <fmt/format.h>

#include <algorithm>

#include "analysis/fabric/output.h"
#include "analysis/render/format.h"
#include "analysis/render/table.h"
#include "analysis/report.h"

namespace fabscope {
namespace {

constexpr double per_ms = 1e3;

std::vector<std::string> time_cells(const std::string& name,
                                    const std::optional<TimeStatistics>& time) {
  std::vector<std::string> cells{name};
  for (const auto part : {&TimeStatistics::mean, &TimeStatistics::p50, &TimeStatistics::p95,
                          &TimeStatistics::p99, &TimeStatistics::max}) {
    cells.push_back(time ? in_units(*time.*part, per_ms) : absent);
  }
  return cells;
}

Table time_table() {
  Table table{1};
  table.add_row({"(ms)", "mean", "P50", "P95", "P99", "max"});
  return table;
}

std::string title(const std::string& phase, const std::string& text) {
  return "\n" + printable(phase) + ": " + text + "\n";
}

std::string describe(const TrainingResult& result) {
  std::string text = title(
      result.phase,
      fmt::format("{}, pipeline bubble {}", counted(result.steps, "step"), percent(result.bubble)));
  if (!result.step_time) return text;
  Table steps = time_table();
  steps.add_row(time_cells("step time", result.step_time));
  text += steps.render();
  if (result.dimensions.empty()) return text;
  Table table{1};
  table.add_row({"group", "ranks", "exposed (ms)", "of a step", "BusBW (GB/s)"});
  for (const TrainingResult::Dimension& each : result.dimensions) {
    table.add_row({each.name == "pp" ? "pp, with its bubble" : each.name,
                   fmt::to_string(each.ranks), in_units(each.exposed, per_ms),
                   percent(*each.exposed / result.step_time->mean),
                   figure(each.busbw_gbytes_per_s)});
  }
  return text + "\n" + table.render();
}

std::string describe(const TrafficMatrix& traffic) {
  constexpr std::size_t max_shown_ranks = 12;
  const std::size_t ranks = traffic.sent.size();
  if (ranks > max_shown_ranks || !traffic.has_flows) return "";
  const auto megabytes = [](std::uint64_t bytes) {
    return figure(static_cast<double>(bytes) / 1e6);
  };
  std::vector rows(ranks + 2, std::vector<std::string>(ranks + 1, absent));
  rows.front()[0] = "MB dispatched in all layers";
  rows.back()[0] = "received";
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    rows.front()[rank + 1] = fmt::format("to {}", rank);
    rows[rank + 1][0] = fmt::format("from {}", rank);
    rows.back()[rank + 1] = megabytes(traffic.received[rank]);
  }
  for (const Flow& flow : traffic.flows) rows[flow.from + 1][flow.to + 1] = megabytes(flow.bytes);
  Table table{1};
  for (auto& row : rows) table.add_row(std::move(row));
  return "\n" + table.render();
}

std::string describe(const MoeResult& result, const Report& report) {
  std::string text = title(result.phase, "a layer on " + counted(result.ranks, "rank"));
  text += wrapped(
      "  ",
      fmt::format("Expected: T_dispatch {:.2f} B for each pair, T_egress {:.0f} B. Busiest over "
                  "mean load: {} for "
                  "experts, {} for ranks, with rank {} busiest. Dropped: {} of the choices.",
                  result.t_dispatch_bytes, result.t_egress_bytes, figure(result.expert_imbalance),
                  figure(result.rank_imbalance), result.hot_rank, percent(result.dropped_share)));
  Table table{1};
  table.add_row({"", "mean", "P50", "P95", "P99", "max", "S_fabric", "payload", "goodput"});
  table.add_row({"", "(ms)", "(ms)", "(ms)", "(ms)", "(ms)", "mean (B)", "mean (B)", "(GB/s)"});
  for (const auto& [name, leg] :
       {std::pair{"dispatch", &result.dispatch}, {"combine", &result.combine}}) {
    std::vector<std::string> cells = time_cells(name, leg->latency);
    for (const auto& value : {leg->fabric_bytes, leg->payload_bytes, leg->goodput_gbytes_per_s}) {
      cells.push_back(figure(value));
    }
    table.add_row(std::move(cells));
  }
  text += table.render();
  for (const TrafficMatrix& traffic : report.traffic) {
    if (traffic.phase == result.phase && traffic.collective == "dispatch")
      text += describe(traffic);
  }
  return text;
}

std::string describe(const ServingResult& result) {
  std::string text =
      title(result.phase, fmt::format("{} with {} bytes of KV cache to send",
                                      counted(result.requests, "request"), result.kv_bytes));
  Table facts{2};
  if (const auto& measured = result.measured) {
    Table times = time_table();
    times.add_row(time_cells("TTFT", measured->ttft));
    times.add_row(time_cells("  queue", measured->queue));
    times.add_row(time_cells("  prefill", measured->prefill));
    times.add_row(time_cells("  transfer", measured->transfer));
    times.add_row(time_cells("  decode start", measured->decode_start));
    times.add_row(time_cells("ITL", measured->itl));
    times.add_row(time_cells("KV, first to last page", measured->kv_transfer));
    text += times.render() + "\n";
    facts.add_row({"finished", fmt::format("{} in {}; {} preempted on the way", measured->finished,
                                           to_text(measured->duration), measured->preempted)});
    facts.add_row({"TPS", fmt::format("{} input, {} output", figure(measured->input_tokens_per_s),
                                      figure(measured->output_tokens_per_s))});
    facts.add_row({"Inference_Goodput",
                   figure(measured->inference_goodput_tokens_per_s) + " output tokens/s"});
    facts.add_row({"Fabric_Goodput", fmt::format("{} GB/s over all ranks, of which KV {}",
                                                 figure(measured->fabric_goodput_gbytes_per_s),
                                                 figure(measured->kv_goodput_gbytes_per_s))});
    if (measured->slo_share) facts.add_row({"inside the SLO", percent(measured->slo_share)});
  }
  if (result.prefix_hit_rate) facts.add_row({"prefix hit rate", percent(result.prefix_hit_rate)});
  return text + facts.render();
}

}  // namespace

std::string describe_results(const Report& report) {
  std::string text = describe_fabric_results(report.results.fabric);
  for (const TrainingResult& result : report.results.training) text += describe(result);
  for (const MoeResult& result : report.results.moe) text += describe(result, report);
  for (const ServingResult& result : report.results.serving) text += describe(result);
  return text;
}

}  // namespace fabscope
