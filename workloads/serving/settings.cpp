#include "workloads/serving/settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "workloads/serving/marks.h"

namespace fabscope::serving {
namespace {

constexpr int max_tp = 1024;

/// Such as 128K.
std::int64_t read_tokens(const Options& options, const char* key, std::int64_t fallback) {
  const auto tokens = options.get(key, parse_size);
  return tokens ? count_of(*tokens) : fallback;
}

int read_tp(const Options& options, const char* own_key, const Model* splits) {
  const char* key = options.has(own_key) ? own_key : "tp";
  const auto tp = static_cast<int>(options.integer(key, 1, max_tp).value_or(1));
  const auto why = splits ? splits->why_not_split(tp) : std::nullopt;
  if (!why) return tp;
  int below = tp;
  int above = tp;
  while (splits->why_not_split(below)) --below;
  while (above <= max_tp && splits->why_not_split(above)) ++above;
  options.reject(key, fmt::format("{} {}. Use {}{}.", tp, *why, below,
                                  above > max_tp ? "" : fmt::format(" or {}", above)));
}

/// Sets the numbers of instances. One that is not given takes what the other leaves.
void share_ranks(const Options& options, int ranks, Pool& prefill, Pool& decode) {
  const auto x = options.integer("prefill", 1, max_ranks);
  const auto y = options.integer("decode", 1, max_ranks);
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
  if (!model.has_experts) return 0;
  const std::int64_t ep = options.integer("ep", 1, max_tp).value_or(decode_tp);
  if (ep != 1 && ep != decode_tp) {
    options.reject(
        "ep",
        fmt::format("experts are spread over one decode instance. Use {}, or 1 for no MoE traffic.",
                    decode_tp));
  }
  if (model.weights) require_top_k(model, options);
  if (ep == 1) return 0;
  const Weights& weights = require_weights(model, options, "Give --ep 1 and --token-time.");
  return std::ranges::count_if(weights.layers,
                               [](const Weights::Layer& layer) { return layer.experts > 0; });
}

}  // namespace

Settings::Settings(const Options& options, int ranks)
    : model{read_model(options, "serving")},
      scale{options},
      datatype{options.get("datatype", parse_datatype).value_or(default_kv_datatype)},
      dp_attention{options.flag("dp-attention")},
      prefill{.tp = read_tp(options, "prefill-tp", &model)},
      decode{.tp = read_tp(options, "decode-tp", dp_attention ? nullptr : &model)},
      step_time{options.time("decode-time").value_or(Seconds{0.02}) * scale.factor},
      page{options.get("page-size", parse_size).value_or(Bytes{32 << 10})},
      prefix_cache{read_tokens(options, "prefix-cache", options.has("prefixes") ? 1 << 20 : 0)},
      is_round_robin{options.choice("router", {"kv-aware", "round-robin"}) == "round-robin"},
      max_batch{options.integer("max-batch", 1, 1 << 14).value_or(256)},
      kv_capacity{read_tokens(options, "kv-capacity", 1LL << 50)},
      drafts{options.integer("speculate", 0, max_drafts).value_or(0)},
      acceptance{drafts > 0 ? options.real("acceptance", 0, 1).value_or(0.7) : 0},
      moe_layers{read_moe_layers(options, model, decode.tp)},
      slo_ttft{options.time("slo-ttft")},
      slo_itl{options.time("slo-itl")},
      seed{read_seed(options)},
      checks{options.integer("check", 0, 1).value_or(1) > 0} {
  share_ranks(options, ranks, prefill, decode);
  if (page.count < 1 << 10 || page.count > 64 << 20)
    options.reject("page-size", "a page has from 1K to 64M; 16K to 64K is usual.");
  if (const auto given = options.time("token-time")) {
    prefill.token_time = decode.token_time = *given * scale.factor;
    return;
  }
  const Weights& weights =
      require_weights(model, options, "Give an instance's compute per token with --token-time.");
  flops = options.get("flops", parse_flops).value_or(default_flops);
  const Seconds operation{scale.factor / *flops};
  for (Pool* pool : {&prefill, &decode})
    pool->token_time = 2 * weights.active * operation / pool->tp;
  attention_time = 2 * weights.attention_width * operation / prefill.tp;
}

Seconds Settings::prefill_time(std::int64_t tokens, std::int64_t cached) const {
  return prefill.token_time * (tokens - cached) +
         attention_time * (model.attended_pairs(tokens) - model.attended_pairs(cached));
}

}  // namespace fabscope::serving
