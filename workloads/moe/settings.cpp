#include "workloads/moe/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "workloads/core/stride.h"
#include "workloads/input/text.h"

namespace fabscope::option {
// clang-format off
constexpr Option<int> experts{"experts", "Routed experts", {.otherwise = "the model's", .min = 1,
    .max = 4096}};
constexpr Option<int> top_k{"top-k", "Experts for each token", {.otherwise = "the model's",
    .min = 1, .max = 64}};
constexpr Option<int> hidden{"hidden", "Values in a token, a multiple of 16",
    {.otherwise = "the model's", .min = 1, .max = 1 << 20}};
constexpr Option<int> tokens{"tokens", "For each rank and layer", {.fallback = "128", .min = 1,
    .max = 1 << 20}};
constexpr Option<int> expert_ranks{"ep", "Neighbouring ranks in a group",
    {.otherwise = "all; beyond 384 ranks, the largest divisor up to 256", .min = 1, .max = 1024}};
constexpr Option<std::string> routing{"routing", "How tokens choose", {.fallback = "uniform",
    .choices = "uniform, zipf, group-limited, aux-loss, token-drop, expert-choice"}};
constexpr Option<double> skew{"skew", "The Zipf exponent of the experts' popularity",
    {.fallback = "1", .otherwise = "0 for group-limited", .max = 8,
    .needs = "--routing zipf, group-limited, aux-loss or token-drop"}};
constexpr Option<int> expert_groups{"expert-groups", "How many groups the experts are in",
    {.otherwise = "the model's, or 8", .min = 1, .max = experts.max,
    .needs = "--routing group-limited"}};
constexpr Option<int> top_groups{"top-groups", "How many of them a token may use",
    {.otherwise = "the model's, or half", .needs = "--routing group-limited"}};
constexpr Option<double> aux_weight{"aux-weight", "The balancing loss's weight", {.fallback = "1",
    .max = 1000, .needs = "--routing aux-loss"}};
constexpr Option<double> capacity_factor{"capacity-factor", "An expert's room over its even share",
    {.fallback = "1.25", .otherwise = "1 for expert-choice", .min = 0.01, .max = 16,
    .needs = "--routing token-drop or expert-choice"}};
constexpr Option<std::string> experts_per_rank{"experts-per-rank",
    "An uneven placement, such as 4,2,1,1", {.otherwise = "even", .placeholder = "LIST"}};
constexpr Option<int> redundant_experts{"redundant-experts",
    "Extra copies of the busiest experts, on the least busy ranks", {.fallback = "0"}};
constexpr Option<std::string> dedup{"dedup", "Send a token once for each expert, rank or node",
    {.fallback = "none", .choices = "none, rank, node"}};
constexpr Option<int> node_size{"node-size", "Neighbouring ranks in a node", {.fallback = "8",
    .min = 1, .max = expert_ranks.max, .needs = "--dedup node"}};
constexpr Option<std::string> mode{"mode",
    "Exchange counts first, or send the tokens at once, in a CUDA graph", {.fallback = "normal",
    .choices = "normal, low-latency"}};
constexpr Option<bool> pad{"pad", 
    "Low-latency mode sends as many slots as any routing could fill, as in the drafts"};
// clang-format on
}  // namespace fabscope::option

namespace fabscope::moe {
namespace {

constexpr double max_choices = 1 << 28;

/// The flag, or else the model's value.
int dimension(const Options& options, const Option<int>& key,
              std::optional<std::int64_t> of_model) {
  const std::int64_t value = options.has(key) ? options[key] : of_model.value_or(0);
  if (static_cast<double>(value) > key.max)
    options.reject(option::model, fmt::format("the limit for {} is {:.0f}.", key.name, key.max));
  if (value > 0) return static_cast<int>(value);
  options.reject(key,
                 "moe needs this. Give --experts, --top-k and --hidden, or the --model of a "
                 "mixture of experts.");
}

/// The option, which must divide `whole`.
int divisor(const Options& options, const Option<int>& key, int fallback, int whole,
            const char* what) {
  const int wanted = options.given(key).value_or(fallback);
  if (whole % wanted == 0) return wanted;
  const std::vector<int> all = divisors(whole);
  const auto above = std::ranges::upper_bound(all, wanted);
  options.reject(
      key,
      fmt::format("{} does not divide the {} {}. Use {}{}.", wanted, whole, what, *(above - 1),
                  above == all.end() || *above > key.max ? "" : fmt::format(" or {}", *above)));
}

int largest_divisor(int number, int maximum) {
  const std::vector<int> all = divisors(number);
  return *(std::ranges::upper_bound(all, maximum) - 1);
}

void read_policy(const Options& options, const Model* model, RoutingSettings& routing) {
  const std::string& policy = routing.policy = options[option::routing];
  if (policy != "uniform" && policy != "expert-choice") {
    routing.skew = options[policy == "group-limited" ? option::skew.by_default("0") : option::skew];
  }
  if (policy == "aux-loss") routing.aux_weight = options[option::aux_weight];
  if (policy == "token-drop" || policy == "expert-choice") {
    routing.capacity_factor =
        options[policy == "token-drop" ? option::capacity_factor
                                       : option::capacity_factor.by_default("1")];
  }
  if (policy == "group-limited") {
    const bool is_models = model && model->expert_groups && model->top_groups &&
                           !options.has(option::experts) && !options.has(option::expert_groups);
    routing.groups = divisor(
        options, option::expert_groups,
        is_models ? static_cast<int>(*model->expert_groups) : largest_divisor(routing.experts, 8),
        routing.experts, "experts");
    const int size = routing.experts / routing.groups;
    const int minimum = (routing.top_k + size - 1) / size;
    routing.top_groups = static_cast<int>(
        options.given(option::top_groups.within(minimum, routing.groups))
            .value_or(std::clamp<std::int64_t>(is_models ? *model->top_groups : routing.groups / 2,
                                               minimum, routing.groups)));
  }
}

std::vector<int> read_placement(const Options& options, const RoutingSettings& routing) {
  const auto parse = [&](const std::string& list) {
    std::vector<int> counts;
    for (const std::string& item : split(list))
      counts.push_back(option::experts.within(0, option::experts.max).parse(item));
    const std::int64_t total = std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
    if (std::ssize(counts) == routing.ranks && total == routing.experts) return counts;
    throw InputError{
        fmt::format("this puts {} experts on {} ranks. Give {} counts that add up to {}.", total,
                    counts.size(), routing.ranks, routing.experts)};
  };
  return options.get(option::experts_per_rank.name, parse).value_or(std::vector<int>{});
}

RoutingSettings read_sizes(const Options& options, const std::optional<Model>& model, int ranks) {
  RoutingSettings routing;
  routing.experts = dimension(options, option::experts, model ? model->experts : std::nullopt);
  routing.top_k = dimension(options, option::top_k, model ? model->top_k : std::nullopt);
  if (routing.top_k > routing.experts)
    options.reject(option::top_k, fmt::format("there are only {} experts.", routing.experts));
  routing.ranks = divisor(options, option::expert_ranks,
                          largest_divisor(ranks, ranks <= 384 ? ranks : 256), ranks, "ranks");
  routing.tokens = options[option::tokens];
  return routing;
}

}  // namespace

RoutingSettings read_routing(const Options& options, const Model* model, RoutingSettings routing) {
  read_policy(options, model, routing);
  const double per_token =
      1.0 * routing.ranks * routing.top_k * std::max(routing.capacity_factor, 1.0);
  if (per_token * routing.tokens > max_choices) {
    throw InputError{fmt::format(
        "the limit for this group and --top-k is {:.0f} tokens a rank. Use fewer --tokens.",
        std::floor(max_choices / per_token))};
  }
  routing.experts_per_rank = read_placement(options, routing);
  routing.redundant_experts = options[option::redundant_experts.within(
      0, std::min<double>(option::experts.max, routing.experts * (routing.ranks - 1)))];
  routing.seed = options[option::seed];
  return routing;
}

TokenShape read_shape(const Options& options, const RoutingSettings& routing, std::uint64_t hidden,
                      const Option<Datatype>& datatype) {
  const Datatype type = options[datatype];
  if (type != Datatype::bfloat16 && type != Datatype::f8e4m3)
    options.reject(datatype, "tokens are dispatched in bf16 or fp8.");
  const auto dedup = options[option::dedup];
  return {.tokens = static_cast<std::uint32_t>(routing.tokens),
          .hidden = static_cast<std::uint32_t>(hidden),
          .ranks = routing.ranks,
          .node_size = dedup == "node"
                           ? divisor(options, option::node_size,
                                     std::min(routing.ranks, option::node_size.default_value()),
                                     routing.ranks, "ranks of a group")
                           : 1,
          .dedup = dedup == "node"   ? Dedup::node
                   : dedup == "rank" ? Dedup::rank
                                     : Dedup::none,
          .fp8 = type == Datatype::f8e4m3};
}

OptionSpecs routing_options() {
  return {option::routing,
          option::seed,
          option::skew,
          option::expert_groups,
          option::top_groups,
          option::aux_weight,
          option::capacity_factor,
          option::experts_per_rank,
          option::redundant_experts,
          option::dedup,
          option::node_size};
}

OptionSpecs Settings::specs() {
  return OptionSpecs{option::model,  option::model_keys, option::experts,     option::top_k,
                     option::hidden, option::tokens,     option::expert_ranks} +
         routing_options() + OptionSpecs{option::mode, option::pad, option::overlap} +
         OptionSpecs{
             option::datatype.meaning_here(
                 "Of the dispatch: bf16 or fp8. The combine is always BF16"),
             option::compute
                 .meaning_here("The experts' time in a layer, on a rank with the mean load")
                 .by_default("")
                 .or_else("from the model and --flops, or 0"),
             option::flops,
             option::scale.meaning_here("The share of a token's values, and of compute, to keep")};
}

Settings::Settings(const Options& options, int ranks)
    : model{options.has(option::model) ? std::optional{read_model(options, "moe")} : std::nullopt},
      scale{options},
      routing{read_routing(options, model ? &*model : nullptr, read_sizes(options, model, ranks))},
      hidden{dimension(options, option::hidden,
                       model ? std::optional{model->routed_width} : std::nullopt)},
      is_low_latency{options[option::mode] == "low-latency"},
      is_padded{options[option::pad] && is_low_latency},
      overlaps{options[option::overlap]} {
  if (hidden % 16 != 0) {
    options.reject(option::hidden, fmt::format("the kernels need a multiple of 16, not {}. Use {}.",
                                               hidden, (hidden + 15) / 16 * 16));
  }
  shape = read_shape(options, routing, scale.of(static_cast<double>(hidden), 16).count,
                     option::datatype);
  // A token's width is rounded up, and compute keeps step with it.
  scale.factor = shape.hidden / static_cast<double>(hidden);

  if (model) model_layers = model->blocks(Block::Kind::experts);
  if (const auto given = options.given(option::compute)) {
    expert_time = *given * scale.factor / (1.0 * routing.tokens * routing.top_k);
  } else if (model) {
    require_weights(*model, options, "Give the experts' time in a layer with --compute.");
    const double expert_weights =
        model->weights(Tensor::Kind::experts) /
        static_cast<double>(std::max<std::int64_t>(model_layers * model->experts.value_or(1), 1));
    expert_time = Seconds{2 * expert_weights * scale.factor / options[option::flops]};
  }
}

}  // namespace fabscope::moe
