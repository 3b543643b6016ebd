#include "workloads/serving/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "workloads/serving/requests.h"
#include "workloads/serving/schema.h"

namespace fabscope::option {
// clang-format off
constexpr Option<std::int64_t> prefill{"prefill", "Prefill instances",
    {.otherwise = "what decode leaves, or half the ranks", .min = 1, .max = max_ranks}};
constexpr Option<std::int64_t> decode{"decode", "Decode instances",
    {.otherwise = "what prefill leaves", .min = 1, .max = max_ranks}};
constexpr Option<int> instance_tp{"tp", "Ranks in an instance of either pool", {.fallback = "1",
    .min = 1, .max = 1024}};
constexpr Option<int> prefill_tp{"prefill-tp", "Ranks in a prefill instance",
    {.otherwise = "as --tp", .min = 1, .max = instance_tp.max}};
constexpr Option<int> decode_tp{"decode-tp", "Ranks in a decode instance", {.otherwise = "as --tp",
    .min = 1, .max = instance_tp.max}};
constexpr Option<int> decode_ep{"ep",
    "Ranks that share the experts: a decode instance's, or 1 for no such traffic",
    {.otherwise = "as --decode-tp", .min = 1, .max = instance_tp.max,
    .needs = "a model with experts"}};
constexpr Option<bool> dp_attention{"dp-attention",
    "One decode rank holds a request's whole cache"};
constexpr Option<Bytes> prefix_cache{"prefix-cache", "Tokens of prefixes that an instance keeps",
    {.fallback = "0", .otherwise = "1M with --prefixes", .placeholder = "TOKENS"}};
constexpr Option<std::string> router{"router", "How requests are placed", {.fallback = "kv-aware",
    .choices = "kv-aware, round-robin"}};
constexpr Option<Bytes> page_size{"page-size", "Of the KV pages, from 1K to 64M",
    {.fallback = "32K"}};
constexpr Option<Seconds> token_time{"token-time", "An instance's compute for a token",
    {.otherwise = "from the model and --flops"}};
constexpr Option<Seconds> decode_time{"decode-time",
    "A decode step's time, before that of its tokens",
    {.otherwise = "that to read the weights and the batch's caches"}};
constexpr Option<double> memory_bandwidth{"memory-bandwidth", "The GB/s that a GPU reads",
    {.fallback = "2700", .otherwise = "80% of the peak with --gpu", .min = 1e-3, .max = 1e9, .needs = "no --decode-time"}};
constexpr Option<Datatype> weight_dtype{"weight-dtype", "The weights' type",
    {.fallback = "bfloat16", .needs = memory_bandwidth.needs}};
constexpr Option<std::int64_t> prefill_chunk{"prefill-chunk", "Tokens that prefill takes at once",
    {.fallback = "8192", .min = 64, .max = max_context}};
constexpr Option<int> max_batch{"max-batch", "Requests in a decode step", {.fallback = "256",
    .min = 1, .max = 1 << 14}};
constexpr Option<int> speculate{"speculate", "Draft tokens in a step", {.fallback = "0",
    .max = serving::max_drafts}};
constexpr Option<double> acceptance{"acceptance", "The chance that a draft is kept",
    {.fallback = "0.7", .max = 1, .needs = "--speculate"}};
constexpr Option<Seconds> slo_ttft{"slo-ttft", "The objective for a request's time to first token"};
constexpr Option<Seconds> slo_itl{"slo-itl", "The objective for its mean inter-token latency"};
// clang-format on
}  // namespace fabscope::option

namespace fabscope::serving {
namespace {

int read_tp(const Options& options, const Option<int>& own, const Model* splits) {
  const Option<int>& key = options.has(own) ? own : option::instance_tp;
  const int tp = options[key];
  const auto why = splits ? splits->why_not_split(tp) : std::nullopt;
  if (!why) return tp;
  int below = tp;
  int above = tp;
  while (splits->why_not_split(below)) --below;
  while (above <= key.max && splits->why_not_split(above)) ++above;
  options.reject(key, fmt::format("{} {}. Use {}{}.", tp, *why, below,
                                  above > key.max ? "" : fmt::format(" or {}", above)));
}

/// Sets the numbers of instances. One that is not given takes what the other leaves.
void share_ranks(const Options& options, int ranks, Pool& prefill, Pool& decode) {
  const auto x = options.given(option::prefill);
  const auto y = options.given(option::decode);
  const std::int64_t wanted = x ? *x * prefill.tp : y ? ranks - *y * decode.tp : ranks / 2;
  std::optional<int> best;  // Prefill ranks.
  for (int first = prefill.tp; first < ranks; first += prefill.tp) {
    if ((ranks - first) % decode.tp == 0 &&
        (!best || std::abs(first - wanted) < std::abs(*best - wanted)))
      best = first;
  }
  if (best) {
    prefill.instances = *best / prefill.tp;
    decode.instances = (ranks - *best) / decode.tp;
    decode.first = *best;
    if (x.value_or(prefill.instances) == prefill.instances &&
        y.value_or(decode.instances) == decode.instances)
      return;
  }
  const std::int64_t prefills = x.value_or(std::max<std::int64_t>(1, wanted / prefill.tp));
  const std::int64_t decodes = y.value_or(std::max<std::int64_t>(1, (ranks - wanted) / decode.tp));
  const std::int64_t needed = prefills * prefill.tp + decodes * decode.tp;
  throw InputError{fmt::format(
      "serving: {} prefill x {} ranks and {} decode x {} ranks are {}, not the {} ranks. Use --np "
      "{}{}.",
      prefills, prefill.tp, decodes, decode.tp, needed, ranks, needed,
      best ? fmt::format(", or --prefill {} --decode {}", prefill.instances, decode.instances)
           : "")};
}

std::int64_t read_moe_layers(const Options& options, const Model& model, int decode_tp) {
  if (!model.experts) return 0;
  const std::int64_t ep = options.given(option::decode_ep).value_or(decode_tp);
  if (ep != 1 && ep != decode_tp) {
    options.reject(
        option::decode_ep,
        fmt::format("experts are spread over one decode instance. Use {}, or 1 for no MoE traffic.",
                    decode_tp));
  }
  if (ep > 1 || model.parameters) require_top_k(model, options);
  return ep > 1 ? model.blocks(Block::Kind::experts) : 0;
}

/// A step reads each weight once, whatever its batch, but only the experts that its tokens chose.
void read_decode_time(const Options& options, Settings& settings) {
  if (const auto given = options.given(option::decode_time)) {
    settings.step_time = *given * settings.scale.factor;
    return;
  }
  const Model& model = settings.model;
  require_weights(model, options, "Give a decode step's time with --decode-time.");
  const auto gpu = options.given(option::gpu);
  const double gbytes_per_s = gpu && !options.has(option::memory_bandwidth)
                                  ? gpu->achieved_gbytes_per_s()
                                  : options[option::memory_bandwidth];
  settings.byte_time = Seconds{settings.scale.factor / gbytes_per_s / 1e9};
  settings.weight_type = options[option::weight_dtype];
  const Seconds weight_time = settings.byte_time * size_of(*settings.weight_type);
  const double experts = model.active_expert_weights();
  settings.experts_time = weight_time * experts / settings.decode.tp;
  settings.step_time = settings.experts_time + weight_time * (model.active_weights() - experts) /
                                                   (settings.dp_attention ? 1 : settings.decode.tp);
}

}  // namespace

OptionSpecs Settings::specs() {
  return {option::model,         option::model_keys,   option::kv_datatype,
          option::prefill,       option::decode,       option::instance_tp,
          option::prefill_tp,    option::decode_tp,    option::dp_attention,
          option::decode_ep,     option::prefix_cache, option::router,
          option::page_size,     option::token_time,   option::flops.needing("no --token-time"),
          option::prefill_chunk, option::decode_time,  option::memory_bandwidth,
          option::weight_dtype,  option::max_batch,    option::kv_capacity,
          option::speculate,     option::acceptance,   option::slo_ttft,
          option::slo_itl,       option::seed,         option::check_once,
          option::scale};
}

Settings::Settings(const Options& options, int ranks)
    : model{read_model(options, "serving")},
      caches{model.caches()},
      scale{options},
      datatype{options[option::kv_datatype]},
      dp_attention{options[option::dp_attention]},
      prefill{.tp = read_tp(options, option::prefill_tp, &model)},
      decode{.tp = read_tp(options, option::decode_tp, dp_attention ? nullptr : &model)},
      chunk{options[option::prefill_chunk]},
      page{options[option::page_size]},
      prefix_cache{
          count_of(options[options.has(option::prefixes) ? option::prefix_cache.by_default("1M")
                                                         : option::prefix_cache])},
      is_round_robin{options[option::router] == "round-robin"},
      max_batch{options[option::max_batch]},
      kv_capacity{count_of(options.given(option::kv_capacity).value_or(Bytes{1LL << 50}))},
      drafts{options[option::speculate]},
      acceptance{drafts > 0 ? options[option::acceptance] : 0},
      moe_layers{read_moe_layers(options, model, decode.tp)},
      slo_ttft{options.given(option::slo_ttft)},
      slo_itl{options.given(option::slo_itl)},
      seed{options[option::seed]},
      checks{options[option::check_once] > 0} {
  share_ranks(options, ranks, prefill, decode);
  if (page.count < 1 << 10 || page.count > 64 << 20)
    options.reject(option::page_size, "a page has from 1K to 64M; 16K to 64K is usual.");
  if (const auto given = options.given(option::token_time)) {
    prefill.token_time = decode.token_time = *given * scale.factor;
    read_decode_time(options, *this);
    return;
  }
  require_weights(model, options, "Give the times with --token-time and --decode-time.");
  read_decode_time(options, *this);
  flops = read_flops(options);
  const Seconds operation{scale.factor / *flops};
  for (Pool* pool : {&prefill, &decode})
    pool->token_time = 2 * model.active_weights() * operation / pool->tp;
  attention_time = 2 * operation / prefill.tp;
}

Seconds Settings::prefill_time(std::int64_t tokens, std::int64_t cached) const {
  return prefill.token_time * (tokens - cached) +
         attention_time * (model.attention_products(tokens) - model.attention_products(cached));
}

Seconds Settings::decode_time(std::int64_t requests, std::int64_t held) const {
  const std::int64_t tokens = requests * (drafts + 1);
  Seconds time = step_time + decode.token_time * tokens;
  if (byte_time == Seconds{0} || requests == 0) return time;
  if (model.experts) {
    const double chance = static_cast<double>(*model.top_k) / static_cast<double>(*model.experts);
    time += experts_time * ((1 - std::pow(1 - chance, tokens)) / chance - 1);
  }
  const std::int64_t ranks = dp_attention ? std::min<std::int64_t>(decode.tp, requests) : decode.tp;
  for (const Block& block : model.layers | std::views::join) {
    for (const Cache& cache : block.caches) {
      // Sparse attention reads all of its indexer's keys, and few of the others.
      const std::int64_t mean = held / requests;
      const std::int64_t read =
          &cache == block.caches.data() ? std::min(mean, block.reach.value_or(mean)) : mean;
      time += byte_time * cache.bytes(0, read, read, datatype) * (cache.parts * requests) /
              (dp_attention ? ranks : std::min(ranks, cache.parts));
    }
  }
  return time;
}

}  // namespace fabscope::serving
