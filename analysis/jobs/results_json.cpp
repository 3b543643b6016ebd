#include "analysis/fabric/output.h"
#include "analysis/render/json_values.h"
#include "analysis/report.h"

namespace fabscope {

static Json point(bool is_measured) { return is_measured ? Json("endpoint") : Json{}; }

static Json json(const TrainingResult& result) {
  Json dimensions = Json::object();
  for (const TrainingResult::Dimension& each : result.dimensions) {
    dimensions[each.name] = {{"ranks", each.ranks},
                             {"exposed_s", json(each.exposed)},
                             {"busbw_gbytes_per_s", json(each.busbw_gbytes_per_s)}};
  }
  return {{"phase", result.phase},
          {"observation_point", point(result.step_time.has_value())},
          {"steps", result.steps},
          {"step_time_s", json(result.step_time)},
          {"pipeline_bubble", json(result.bubble)},
          {"dimensions", dimensions}};
}

static Json json(const MoeResult::Leg& leg) {
  return {{"latency_s", json(leg.latency)},
          {"p99_by_rank_s", leg.p99_by_rank.empty() ? Json{} : json(leg.p99_by_rank)},
          {"fabric_bytes_per_rank", json(leg.fabric_bytes)},
          {"payload_bytes_per_rank", json(leg.payload_bytes)},
          {"goodput_gbytes_per_s", json(leg.goodput_gbytes_per_s)}};
}

static Json json(const MoeResult& result) {
  return {{"phase", result.phase},
          {"observation_point", point(result.dispatch.latency.has_value())},
          {"ranks", result.ranks},
          {"t_dispatch_bytes", result.t_dispatch_bytes},
          {"t_egress_bytes", result.t_egress_bytes},
          {"expert_imbalance", result.expert_imbalance},
          {"rank_imbalance", result.rank_imbalance},
          {"hot_rank", result.hot_rank},
          {"dropped_share", result.dropped_share},
          {"dispatch", json(result.dispatch)},
          {"combine", json(result.combine)}};
}

static Json json(const ServingResult& result) {
  using Measured = ServingResult::Measured;
  const auto of = [&](auto member) {
    return result.measured ? json(*result.measured.*member) : Json{};
  };
  return {{"phase", result.phase},
          {"observation_point", point(result.measured.has_value())},
          {"requests", result.requests},
          {"finished", of(&Measured::finished)},
          {"preempted", of(&Measured::preempted)},
          {"duration_s", of(&Measured::duration)},
          {"ttft_s", of(&Measured::ttft)},
          {"ttft_queue_s", of(&Measured::queue)},
          {"ttft_prefill_s", of(&Measured::prefill)},
          {"ttft_transfer_s", of(&Measured::transfer)},
          {"ttft_decode_start_s", of(&Measured::decode_start)},
          {"kv_transfer_s", of(&Measured::kv_transfer)},
          {"itl_s", of(&Measured::itl)},
          {"input_tokens_per_s", of(&Measured::input_tokens_per_s)},
          {"output_tokens_per_s", of(&Measured::output_tokens_per_s)},
          {"inference_goodput_tokens_per_s", of(&Measured::inference_goodput_tokens_per_s)},
          {"fabric_goodput_gbytes_per_s", of(&Measured::fabric_goodput_gbytes_per_s)},
          {"kv_goodput_gbytes_per_s", of(&Measured::kv_goodput_gbytes_per_s)},
          {"kv_bytes", result.kv_bytes},
          {"prefix_hit_rate", json(result.prefix_hit_rate)},
          {"slo_share", of(&Measured::slo_share)}};
}

constexpr std::size_t max_ranks_in_matrix = 128;

static Json json(const TrafficMatrix& traffic) {
  const std::size_t ranks = traffic.sent.size();
  Json matrix;
  if (traffic.has_flows && ranks <= max_ranks_in_matrix) {
    std::vector rows(ranks, std::vector<std::uint64_t>(ranks));
    for (const Flow& flow : traffic.flows) rows[flow.from][flow.to] += flow.bytes;
    matrix = rows;
  }
  return {{"phase", json(traffic.phase)},
          {"collective", traffic.collective},
          {"group", traffic.group},
          {"sent_bytes", traffic.sent},
          {"received_bytes", traffic.received},
          {"matrix_bytes", matrix}};
}

void add_results_json(Json& document, const Report& report) {
  document["fabric"] = fabric_results_json(report.results.fabric);
  document["training"] = json(report.results.training);
  document["moe"] = json(report.results.moe);
  document["serving"] = json(report.results.serving);
  // A traced job has a matrix for each communicator, so their size goes with the square of its own.
  constexpr std::size_t max_values = 1 << 21;
  const auto ranks = static_cast<std::size_t>(report.setup.ranks);
  const std::size_t per_rank = report.traced && ranks <= max_ranks_in_matrix ? ranks : 1;
  const bool fits = report.traffic.size() * ranks * per_rank <= max_values;
  document["traffic"] = fits ? json(report.traffic) : Json{};
}

}  // namespace fabscope
