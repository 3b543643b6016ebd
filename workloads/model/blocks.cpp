#include "workloads/model/blocks.h"

#include <fmt/format.h>

#include <algorithm>

#include "workloads/input/text.h"

namespace fabscope {

Blocks::Blocks(const ModelConfig& config, const Model& model, std::int64_t layers)
    : config{config}, model{model}, layers{layers}, hidden{static_cast<double>(model.hidden)} {}

double Blocks::get(ModelConfig::Keys keys, double fallback) const {
  const auto value = config.count(keys, 0);
  return value ? static_cast<double>(*value) : fallback;
}

/// A list may go on through the layers for multi-token prediction.
void Blocks::require_all_layers(const char* key, std::size_t entries) const {
  const auto more = static_cast<std::int64_t>(entries) - layers;
  if (more >= 0 && more <= config.count({"num_nextn_predict_layers"}, 0).value_or(0)) return;
  config.reject(key,
                fmt::format("it has {} entries, but the model has {} layers.", entries, layers));
}

std::string Blocks::kind(const char* key, int layer, ModelConfig::Keys known) const {
  if (!config.has(key)) return "";
  const std::vector<std::string> all = config.texts(key);
  require_all_layers(key, all.size());
  if (std::ranges::count(known, all[layer]) > 0) return all[layer];
  config.reject(key, fmt::format("a '{:.60}' layer is not known in this family. Correct it, or "
                                 "the model_type.",
                                 all[layer]));
}

std::optional<std::int64_t> Blocks::entry(const char* key, int layer) const {
  if (!config.has(key)) return std::nullopt;
  const std::vector<std::int64_t> all = config.indices(key);
  require_all_layers(key, all.size());
  return all[layer];
}

bool Blocks::lists(const char* key, int number) const {
  return std::ranges::count(config.indices(key), number) > 0;
}

Tensor Blocks::norm() const {
  return {(config.flag("norm_bias", false) ? 2 : 1) * hidden, replicated};
}

std::optional<std::int64_t> Blocks::window(int layer) const {
  const std::string type = kind("layer_types", layer, {"sliding_attention", "full_attention"});
  const auto by_rule = [&] {
    const auto period = config.count({"sliding_window_pattern", "_sliding_window_pattern"});
    return config.has("sliding_window") && config.flag("use_sliding_window", true) &&
           layer >= config.count({"max_window_layers"}, 0).value_or(0) &&
           (!period || (layer + 1) % *period != 0);
  };
  if (type.empty() ? !by_rule() : type == "full_attention") return std::nullopt;
  return config.required_count({"sliding_window"});
}

Attention Blocks::heads(std::optional<std::int64_t> window) const {
  if (!model.head_dim) config.reject("kv_lora_rank", "this family has no latent attention.");
  const std::int64_t dim = *model.head_dim;
  return {.heads = model.attention_heads,
          .kv_heads = model.kv_heads,
          .key_dim = dim,
          .value_dim = config.count({"v_head_dim"}).value_or(dim),
          .window = window,
          .norms = config.flag("use_qk_norm", false) ? 2 * static_cast<double>(dim) : 0};
}

Block Blocks::attention(const Attention& shape) const {
  const auto queries = static_cast<double>(shape.heads * shape.key_dim);
  const auto outputs = static_cast<double>(shape.heads * shape.value_dim);
  const auto own_heads = static_cast<double>(shape.borrows_cache ? 0 : shape.kv_heads);
  const double keys = own_heads * static_cast<double>(shape.key_dim);
  const double values =
      shape.keys_are_values ? 0 : own_heads * static_cast<double>(shape.value_dim);
  // A family that says so of qkv_bias never has one on the output.
  const bool has_bias = config.flag("attention_bias", config.flag("bias", false));
  Block block{
      .kind = Block::Kind::attention,
      .tensors = {norm(),
                  {hidden * queries, sharded, true},
                  {hidden * keys, sharded, true},
                  {hidden * values},
                  {has_bias || config.flag("qkv_bias", false) ? queries + keys + values : 0},
                  {shape.norms, replicated},
                  {shape.extra},
                  {hidden * outputs},
                  {has_bias && !config.has("qkv_bias") ? hidden : 0, replicated}},
      .attention_width = queries + outputs,
      .reach = shape.window,
      .key_heads = shape.kv_heads,
      .key_width = static_cast<double>(shape.key_dim),
      .value_width = static_cast<double>(shape.value_dim)};
  if (!shape.borrows_cache)
    block.caches = {{shape.kv_heads, shape.key_dim + shape.value_dim, shape.window}};
  return block;
}

Block Blocks::latent_attention() const {
  const std::int64_t cached =
      config.required_count({"kv_lora_rank"}) + config.required_count({"qk_rope_head_dim"});
  const auto count = static_cast<double>(model.attention_heads);
  const double plain = get({"qk_nope_head_dim"});
  const double key = plain + get({"qk_rope_head_dim"});
  const double value = get({"v_head_dim"});
  const double query_rank = get({"q_lora_rank"}, 0);
  const double kv_rank = get({"kv_lora_rank"});
  // Each low-rank pair has a norm between its two matrices.
  return {.kind = Block::Kind::attention,
          .tensors = {norm(),
                      {hidden * query_rank, replicated},
                      {query_rank, replicated},
                      {(query_rank > 0 ? query_rank : hidden) * count * key},
                      {hidden * static_cast<double>(cached), replicated},
                      {kv_rank, replicated},
                      {kv_rank * count * (plain + value)},
                      {count * value * hidden}},
          .caches = {{1, cached}},
          .attention_width = count * (key + value),
          .key_heads = model.attention_heads,
          .key_width = key,
          .value_width = value};
}

Block Blocks::recurrent(std::int64_t heads, double head_state, double convolved,
                        std::vector<Tensor> tensors) const {
  tensors.insert(tensors.begin(), norm());
  const double bytes = 4 * head_state + 2 * convolved / static_cast<double>(heads);
  return {Block::Kind::recurrent, std::move(tensors), {{.parts = heads, .state_bytes = bytes}}};
}

std::vector<Tensor> Blocks::matrices(double outer, double width, double count,
                                     Tensor::Kind kind) const {
  const double one = count * outer * width;
  const bool is_gated = config.flag("gated_mlp", true);
  const double biased = config.flag("mlp_bias", config.flag("bias", false)) ? count : 0;
  return {{is_gated ? one : 0, kind, true},
          {one, kind},
          {biased * (is_gated ? 2 : 1) * width, kind},
          {one, kind},
          {biased * outer, kind == sharded ? replicated : kind}};
}

Block Blocks::mlp(double width) const {
  Block block{Block::Kind::mlp, matrices(hidden, width, 1, sharded)};
  block.tensors.insert(block.tensors.begin(), norm());
  return block;
}

Layer Blocks::experts() const {
  const auto routed = static_cast<double>(model.experts.value_or(0));
  const auto outer = static_cast<double>(model.routed_width);
  const double width =
      get({"moe_intermediate_size", "expert_ffn_hidden_size", "intermediate_size"});
  const double router = (routed + get({"zero_expert_num"}, 0)) *
                        (hidden + (config.flag("router_bias", false) ? 1 : 0));
  Layer layer{{Block::Kind::experts, matrices(outer, width, routed, Tensor::Kind::experts)}};
  std::vector<Tensor>& tensors = layer[0].tensors;
  tensors.insert(
      tensors.begin(),
      {norm(), {router, replicated}, {outer == hidden ? 0 : 2 * hidden * outer, replicated}});
  const double shared =
      get({"shared_expert_intermediate_size", "moe_shared_expert_intermediate_size",
           "shared_intermediate_size", "share_expert_dim"},
          get({"n_shared_experts", "num_shared_experts"}, 0) * width);
  if (shared == 0) return layer;
  layer.push_back({Block::Kind::mlp, matrices(hidden, shared, 1, sharded)});
  // Qwen weighs its shared expert by a gate.
  if (config.has("shared_expert_intermediate_size"))
    layer.back().tensors.push_back({hidden, replicated});
  return layer;
}

bool Blocks::has_experts(int layer) const {
  if (!model.experts) return false;
  if (config.has("mlp_layer_types"))
    return kind("mlp_layer_types", layer, {"dense", "sparse"}) == "sparse";
  if (config.is_list("moe_layers")) return lists("moe_layers", layer);
  if (config.is_list("moe_layer_freq")) return entry("moe_layer_freq", layer) != 0;
  if (config.is_list("moe_layers_enum")) return lists("moe_layers_enum", layer);
  if (config.has("moe_layers_enum"))
    return std::ranges::count(split(config.text("moe_layers_enum")), std::to_string(layer)) > 0;
  return layer >= config.count({"first_k_dense_replace"}, 0).value_or(0) &&
         layer % config.count({"moe_layer_freq"}).value_or(1) == 0 &&
         (layer + 1) %
                 config.count({"decoder_sparse_step", "interleave_moe_layer_step"}).value_or(1) ==
             0 &&
         !lists("mlp_only_layers", layer);
}

Layer Blocks::with_feed_forward(Block mixer, int layer) const {
  const double width = get({"intermediate_size_mlp", "dense_intermediate_size", "intermediate_size",
                            "n_inner", "ffn_hidden_size"},
                           config.flag("gated_mlp", true) ? unknown : 4 * hidden);
  Layer blocks = has_experts(layer) ? experts() : Layer{mlp(width)};
  blocks.insert(blocks.begin(), std::move(mixer));
  return blocks;
}

}  // namespace fabscope
