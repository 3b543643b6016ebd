#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "workloads/core/stride.h"
#include "workloads/core/workload.h"
#include "workloads/moe/layers.h"
#include "workloads/moe/schema.h"
#include "workloads/moe/settings.h"

namespace fabscope {
namespace moe {
namespace {

/// The most copies that a rank could ever send another, which a fixed shape must hold.
int worst_case(const Routing& routing, const TokenShape& shape) {
  const RoutingSettings& settings = routing.settings();
  std::vector<std::int64_t> held(shape.ranks / shape.node_size);
  for (const std::vector<int>& holders : routing.holders()) {
    for (const int rank : holders) ++held[rank / shape.node_size];
  }
  const std::int64_t experts = std::ranges::max(held);
  const std::int64_t per_token = shape.dedup != Dedup::none ? 1
                                 : settings.policy == "expert-choice"
                                     ? experts
                                     : std::min<std::int64_t>(experts, settings.top_k);
  return static_cast<int>(std::min(per_token * settings.tokens, experts * routing.capacity()));
}

Layers make_layers(Settings& settings, std::int64_t count) {
  settings.routing.routings = settings.routing.affordable(std::min<std::int64_t>(16, count));
  Layers layers{Routing{settings.routing}, settings.shape,          {},
                settings.expert_time,      settings.is_low_latency, settings.overlaps};
  if (settings.is_padded) layers.shape.slots_per_rank = worst_case(layers.routing, layers.shape);
  if (std::int64_t{layers.shape.slots_per_rank} * layers.shape.ranks > INT32_MAX) {
    throw InputError{"moe: padding would take over 2^31 slots. Use fewer --tokens, or no --pad."};
  }
  layers.loads.reserve(settings.routing.routings);
  for (int routing = 0; routing < settings.routing.routings; ++routing)
    layers.loads.emplace_back(layers.routing, routing, layers.shape);
  return layers;
}

class Moe final : public Workload {
 public:
  explicit Moe(const WorkloadInput& input)
      : name_{input.name},
        settings_{input.options, input.ranks},
        repeats_{input.options,
                 option::iters.by_default(settings_.model_layers > 0
                                              ? std::to_string(settings_.model_layers)
                                              : std::string{option::iters.fallback})},
        layers_{make_layers(settings_, repeats_.iterations)},
        groups_{1, settings_.routing.ranks} {}

  Task run(Rank& rank) const override {
    const Group group = rank.group("ep", groups_.members(rank.world().index));
    co_await run_layers(rank, group, layers_, repeats_, name_);
  }

  [[nodiscard]] Bytes memory_per_rank() const override {
    Bytes maximum{0};
    for (int own = 0; own < groups_.size; ++own)
      maximum.count = std::max(maximum.count, layers_.memory(own).count);
    return maximum;
  }
  [[nodiscard]] std::optional<double> scale() const override { return settings_.scale.factor; }

  /// The first group stands for all.
  [[nodiscard]] std::optional<Symmetry> symmetry(std::span<const int> hosts) const override {
    std::vector<int> stand_ins(hosts.size());
    for (int rank = 0; rank < std::ssize(hosts); ++rank) stand_ins[rank] = groups_.index(rank);
    return Symmetry{stand_ins, [groups = groups_](int rank, std::string_view /*group*/,
                                                  int /*index*/) { return groups.members(rank); }};
  }

  [[nodiscard]] nlohmann::ordered_json describe() const override {
    const RoutingSettings& routing = settings_.routing;
    const TokenShape& shape = layers_.shape;
    const char* dedup = std::array{"none", "rank", "node"}[static_cast<int>(shape.dedup)];
    const char* mode = settings_.is_low_latency ? "low-latency" : "normal";
    const double choices = 1.0 * routing.tokens * routing.top_k;
    const double t_dispatch = choices * shape.hidden * (shape.fp8 ? 1 : 2) / routing.ranks;
    const double copies = over_layers(
        [&](const Load& load) { return static_cast<double>(load.to_others) / routing.ranks; });
    const auto over_mean = [](std::int64_t maximum, int among, const Load& load) {
      return static_cast<double>(maximum * among) / static_cast<double>(load.choices);
    };
    std::vector<double> work(routing.ranks);
    for (int own = 0; own < routing.ranks; ++own)
      work[own] =
          over_layers([&](const Load& load) { return static_cast<double>(load.work[own]); });
    return {{"phase", name_},
            {"workload", workload},
            {"scale", settings_.scale.factor},
            {setting::ranks, routing.ranks},
            {setting::layers, repeats_.iterations},
            {"mode", mode},
            {"padded", settings_.is_padded},
            {"overlap", settings_.overlaps},
            {"dedup", dedup},
            {"node_size", shape.node_size},
            {"hidden", shape.hidden},
            {"datatype", shape.fp8 ? "f8e4m3" : "bfloat16"},
            {"token_bytes", shape.record_bytes()},
            {"slots_per_rank", shape.slots_per_rank},
            {"routing", routing.to_json()},
            {"compute_s", layers_.expert_time.count() * choices},
            {"warmup_iterations", repeats_.warmups},
            {setting::t_dispatch_bytes, t_dispatch},
            {setting::t_egress_bytes, t_dispatch * (routing.ranks - 1)},
            {setting::dispatch_payload_bytes, copies * static_cast<double>(shape.payload_bytes())},
            {setting::combine_payload_bytes, copies * static_cast<double>(shape.plain_bytes())},
            {setting::expert_imbalance, over_layers([&](const Load& load) {
               return over_mean(load.busiest_expert, routing.experts, load);
             })},
            {setting::rank_imbalance, over_layers([&](const Load& load) {
               return over_mean(std::ranges::max(load.work), routing.ranks, load);
             })},
            {setting::hot_rank, std::ranges::max_element(work) - work.begin()},
            {setting::dropped_share,
             routing.policy != "token-drop" ? 0 : over_layers([&](const Load& load) {
               return 1 - static_cast<double>(load.choices) / choices / routing.ranks;
             })},
            {"summary",
             fmt::format("{} tokens per rank, of {} values, go to {} of {} experts: {} routing, {} "
                         "mode, dedup {}. "
                         "An iteration is a layer.{}",
                         routing.tokens, shape.hidden, routing.top_k, routing.experts,
                         routing.policy, mode, dedup,
                         settings_.is_low_latency ? "" : " The first table is of the counts.")}};
  }

 private:
  /// The mean over the measured layers.
  double over_layers(const std::function<double(const Load&)>& value) const {
    const auto [each, rest] = std::div(repeats_.iterations, std::ssize(layers_.loads));
    double sum = 0;
    for (std::int64_t i = 0; i < std::ssize(layers_.loads); ++i)
      sum += value(layers_.loads[i]) * static_cast<double>(each + (i < rest));
    return sum / static_cast<double>(repeats_.iterations);
  }

  std::string name_;
  Settings settings_;
  Repeats repeats_;
  Layers layers_;
  Stride groups_;
};

}  // namespace
}  // namespace moe

WorkloadSpecs moe_workloads() {
  const auto layers = option::iters.meaning_here("Measured layers")
                          .or_else("with a model, its layers with experts");
  return {{moe::workload, "A layer of experts: dispatch, compute and combine",
           moe::Settings::specs() + Repeats::specs(layers), make<moe::Moe>}};
}

}  // namespace fabscope
