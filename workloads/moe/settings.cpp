#include "workloads/moe/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "workloads/core/stride.h"
#include "workloads/input/text.h"

namespace fabscope::moe {
namespace {

constexpr int max_group = 1024;
constexpr int max_experts = 4096;
constexpr double max_choices = 1 << 28;

/// The flag, or else the model's value.
int dimension(const Options& options, const char* key, std::optional<std::int64_t> of_model,
              std::int64_t maximum) {
  const std::int64_t value = options.integer(key, 1, maximum).value_or(of_model.value_or(0));
  if (value > maximum)
    options.reject("model", fmt::format("the limit for {} is {}.", key, maximum));
  if (value > 0) return static_cast<int>(value);
  options.reject(key,
                 "moe needs this. Give --experts, --top-k and --hidden, or the --model of a "
                 "mixture of experts.");
}

/// The option, which must divide `whole`.
int divisor(const Options& options, const char* key, int fallback, int whole, const char* what,
            int maximum) {
  const auto wanted = static_cast<int>(options.integer(key, 1, maximum).value_or(fallback));
  if (whole % wanted == 0) return wanted;
  const std::vector<int> all = divisors(whole);
  const auto above = std::ranges::upper_bound(all, wanted);
  options.reject(
      key,
      fmt::format("{} does not divide the {} {}. Use {}{}.", wanted, whole, what, *(above - 1),
                  above == all.end() || *above > maximum ? "" : fmt::format(" or {}", *above)));
}

int largest_divisor(int number, int maximum) {
  const std::vector<int> all = divisors(number);
  return *(std::ranges::upper_bound(all, maximum) - 1);
}

void read_policy(const Options& options, const std::optional<Model>& model,
                 RoutingSettings& routing) {
  const std::string& policy = routing.policy =
      options
          .choice("routing",
                  {"uniform", "zipf", "group-limited", "aux-loss", "token-drop", "expert-choice"})
          .value_or("uniform");
  if (policy != "uniform" && policy != "expert-choice") {
    routing.skew = options.real("skew", 0, 8).value_or(policy == "group-limited" ? 0 : 1);
  }
  if (policy == "aux-loss") routing.aux_weight = options.real("aux-weight", 0, 1000).value_or(1);
  if (policy == "token-drop" || policy == "expert-choice") {
    routing.capacity_factor =
        options.real("capacity-factor", 0.01, 16).value_or(policy == "token-drop" ? 1.25 : 1);
  }
  if (policy == "group-limited") {
    const bool is_models = model && model->expert_groups && model->top_groups &&
                           !options.has("experts") && !options.has("expert-groups");
    routing.groups = divisor(
        options, "expert-groups",
        is_models ? static_cast<int>(*model->expert_groups) : largest_divisor(routing.experts, 8),
        routing.experts, "experts", max_experts);
    const int size = routing.experts / routing.groups;
    const int minimum = (routing.top_k + size - 1) / size;
    routing.top_groups = static_cast<int>(
        options.integer("top-groups", minimum, routing.groups)
            .value_or(std::clamp<std::int64_t>(is_models ? *model->top_groups : routing.groups / 2,
                                               minimum, routing.groups)));
  }
}

std::vector<int> read_placement(const Options& options, const RoutingSettings& routing) {
  const auto parse = [&](const std::string& list) {
    std::vector<int> counts;
    for (const std::string& item : split(list))
      counts.push_back(static_cast<int>(parse_integer(item, 0, max_experts)));
    const std::int64_t total = std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
    if (std::ssize(counts) == routing.ranks && total == routing.experts) return counts;
    throw InputError{
        fmt::format("this puts {} experts on {} ranks. Give {} counts that add up to {}.", total,
                    counts.size(), routing.ranks, routing.experts)};
  };
  return options.get("experts-per-rank", parse).value_or(std::vector<int>{});
}

RoutingSettings read_routing(const Options& options, const std::optional<Model>& model, int ranks) {
  RoutingSettings routing;
  routing.experts =
      dimension(options, "experts", model ? model->experts : std::nullopt, max_experts);
  routing.top_k = dimension(options, "top-k", model ? model->top_k : std::nullopt, 64);
  if (routing.top_k > routing.experts)
    options.reject("top-k", fmt::format("there are only {} experts.", routing.experts));
  routing.ranks = divisor(options, "ep", largest_divisor(ranks, ranks <= 384 ? ranks : 256), ranks,
                          "ranks", max_group);
  routing.tokens = static_cast<int>(options.integer("tokens", 1, 1 << 20).value_or(128));
  read_policy(options, model, routing);
  const double per_token =
      1.0 * routing.ranks * routing.top_k * std::max(routing.capacity_factor, 1.0);
  if (per_token * routing.tokens > max_choices) {
    options.reject("tokens", fmt::format("the limit for this group and --top-k is {:.0f}.",
                                         std::floor(max_choices / per_token)));
  }
  routing.experts_per_rank = read_placement(options, routing);
  routing.redundant_experts =
      static_cast<int>(options
                           .integer("redundant-experts", 0,
                                    std::min(max_experts, routing.experts * (routing.ranks - 1)))
                           .value_or(0));
  routing.seed = read_seed(options);
  return routing;
}

}  // namespace

Settings::Settings(const Options& options, int ranks)
    : model{options.has("model") ? std::optional{read_model(options, "moe")} : std::nullopt},
      scale{options},
      routing{read_routing(options, model, ranks)},
      hidden{dimension(options, "hidden", model ? std::optional{model->hidden} : std::nullopt,
                       1 << 20)},
      is_low_latency{options.choice("mode", {"normal", "low-latency"}) == "low-latency"} {
  if (hidden % 16 != 0) {
    options.reject("hidden", fmt::format("the kernels need a multiple of 16, not {}. Use {}.",
                                         hidden, (hidden + 15) / 16 * 16));
  }
  const Datatype datatype = options.get("datatype", parse_datatype).value_or(Datatype::bfloat16);
  if (datatype != Datatype::bfloat16 && datatype != Datatype::f8e4m3)
    options.reject("datatype", "tokens are dispatched in bf16 or fp8.");
  const auto dedup = options.choice("dedup", {"none", "rank", "node"});
  shape = {.tokens = static_cast<std::uint32_t>(routing.tokens),
           .hidden = static_cast<std::uint32_t>(scale.of(static_cast<double>(hidden), 16).count),
           .ranks = routing.ranks,
           .node_size = dedup == "node" ? divisor(options, "node-size", std::min(routing.ranks, 8),
                                                  routing.ranks, "ranks of a group", max_group)
                                        : 1,
           .dedup = dedup == "node"   ? Dedup::node
                    : dedup == "rank" ? Dedup::rank
                                      : Dedup::none,
           .fp8 = datatype == Datatype::f8e4m3};
  // A token's width is rounded up, and compute keeps step with it.
  scale.factor = shape.hidden / static_cast<double>(hidden);

  double expert_weights = 0;
  if (model && model->weights) {
    for (const Weights::Layer& layer : model->weights->layers) {
      model_layers += layer.experts > 0;
      expert_weights =
          std::max(expert_weights, layer.experts / static_cast<double>(model->experts.value_or(1)));
    }
  }
  if (const auto given = options.time("compute")) {
    expert_time = *given * scale.factor / (1.0 * routing.tokens * routing.top_k);
  } else if (model) {
    require_weights(*model, options, "Give the experts' time in a layer with --compute.");
    expert_time = Seconds{2 * expert_weights * scale.factor /
                          options.get("flops", parse_flops).value_or(default_flops)};
  }
}

}  // namespace fabscope::moe
