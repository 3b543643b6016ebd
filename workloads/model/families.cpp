#include "workloads/model/families.h"

#include <algorithm>
#include <array>

#include "workloads/input/text.h"

namespace fabscope {
namespace {

double real(std::int64_t count) { return static_cast<double>(count); }

Layer plain(const Blocks& b, int index) {
  for (const char* key :
       {"mamba_d_state", "ssm_cfg", "state_size", "attn_layer_period", "hybrid_override_pattern",
        "layers_block_type", "block_types", "full_attention_interval", "attn_type_list",
        "linear_attn_config", "attention_chunk_size", "attn_config", "block_configs",
        "cross_attention_layers", "index_topk", "attention_layers", "full_attn_idxs"}) {
    if (!b.config.has(key)) continue;
    b.config.reject(key, "a plain transformer has no such layers. Give the right model_type.");
  }
  return b.with_feed_forward(
      b.model.head_dim ? b.attention(b.heads(b.window(index))) : b.latent_attention(), index);
}

Layer falcon(const Blocks& b, int index) {
  Layer layer = plain(b, index);
  const bool is_new =
      b.config.flag("new_decoder_architecture", false) || b.model.type == "refinedweb";
  if (is_new ? b.get({"num_ln_in_parallel_attn"}, 2) == 1 : b.config.flag("parallel_attn", true))
    layer[1].tensors[0].values = 0;
  return layer;
}

Layer gpt_oss(const Blocks& b, int index) {
  Attention shape = b.heads(b.window(index));
  shape.extra = real(shape.heads);  // Sinks.
  return b.with_feed_forward(b.attention(shape), index);
}

Layer gemma2(const Blocks& b, int index) {
  Layer layer = plain(b, index);
  for (Block& block : layer) block.tensors.push_back(b.norm());
  return layer;
}

Layer gemma4(const Blocks& b, int index) {
  Attention shape = b.heads(b.window(index));
  if (!shape.window) {
    shape.key_dim = shape.value_dim = b.config.required_count({"global_head_dim"});
    shape.keys_are_values = b.config.flag("attention_k_eq_v", false);
    if (shape.keys_are_values)
      shape.kv_heads = b.config.count({"num_global_key_value_heads"}).value_or(shape.kv_heads);
  }
  shape.borrows_cache = index >= real(b.layers) - b.get({"num_kv_shared_layers"}, 0);
  shape.norms = (shape.borrows_cache ? 1 : 2) * real(shape.key_dim);
  const bool is_wide = shape.borrows_cache && b.config.flag("use_double_wide_mlp", false);
  Layer layer{b.attention(shape), b.mlp((is_wide ? 2 : 1) * b.get({"intermediate_size"}))};
  for (Block& block : layer) block.tensors.push_back(b.norm());
  if (const double width = b.get({"hidden_size_per_layer_input"}); width > 0)
    layer[1].tensors.push_back({(2 * width + 1) * b.hidden, replicated});
  if (!b.model.experts) return layer;
  layer.push_back(b.experts()[0]);
  // Two more norms, and the router's scales.
  layer[2].tensors.push_back({3 * b.hidden + real(*b.model.experts), replicated});
  return layer;
}

Layer llama4(const Blocks& b, int index) {
  const std::string type = b.kind("layer_types", index, {"chunked_attention", "full_attention"});
  const bool has_list = !b.config.indices("no_rope_layers").empty();
  const bool is_chunked =
      !type.empty() ? type == "chunked_attention"
      : has_list    ? b.entry("no_rope_layers", index) != 0
                    : (index + 1) % b.config.required_count({"no_rope_layer_interval"}) != 0;
  Attention shape = b.heads(is_chunked ? b.config.count({"attention_chunk_size"}) : std::nullopt);
  shape.norms = 0;  // They have no weights.
  return b.with_feed_forward(b.attention(shape), index);
}

/// Gated DeltaNet, and gated attention in every few layers.
Layer qwen3_next(const Blocks& b, int index) {
  const std::string type = b.kind("layer_types", index, {"linear_attention", "full_attention"});
  if (type.empty() ? (index + 1) % b.config.required_count({"full_attention_interval"}) == 0
                   : type == "full_attention") {
    Attention shape = b.heads();
    shape.extra = b.hidden * real(shape.heads * shape.key_dim);
    return b.with_feed_forward(b.attention(shape), index);
  }
  const std::int64_t heads = b.config.required_count({"linear_num_value_heads"});
  const double key = real(b.config.required_count({"linear_key_head_dim"}));
  const double value = real(b.config.required_count({"linear_value_head_dim"}));
  const double kernel = real(b.config.required_count({"linear_conv_kernel_dim"}));
  const double values = real(heads) * value;
  const double channels =
      2 * real(b.config.required_count({"linear_num_key_heads"})) * key + values;
  return b.with_feed_forward(b.recurrent(heads, key * value, channels * (kernel - 1),
                                         {{b.hidden * (channels + values + 2 * real(heads))},
                                          {channels * kernel + 2 * real(heads)},
                                          {value, replicated},
                                          {values * b.hidden}}),
                             index);
}

/// An indexer picks the tokens to attend to. A layer may use the choice of an earlier one.
Layer deepseek_v32(const Blocks& b, int index) {
  Block attention = b.latent_attention();
  attention.reach = b.config.count({"index_topk"});
  const std::string type = b.kind("indexer_types", index, {"full", "shared"});
  const std::string pattern = b.config.text("index_topk_pattern");
  const std::int64_t offset = b.config.count({"index_skip_topk_offset"}, 0).value_or(2);
  const bool has_indexer = !type.empty() ? type == "full"
                           : index < std::ssize(pattern)
                               ? pattern[index] == 'F'
                               : std::max<std::int64_t>(index - offset + 1, 0) %
                                         b.config.count({"index_topk_freq"}).value_or(1) ==
                                     0;
  if (has_indexer) {
    const std::int64_t dim = b.config.required_count({"index_head_dim"});
    const double heads = b.get({"index_n_heads"});
    attention.caches.push_back({1, dim});
    attention.tensors.push_back(
        {real(dim) * (b.get({"q_lora_rank"}) * heads + b.hidden + 2) + b.hidden * heads,
         replicated});
  }
  return b.with_feed_forward(std::move(attention), index);
}

/// The weights that mix the residual streams, before each block.
Tensor hyper_connection(const Blocks& b) {
  const double streams = b.get({"hc_mult"});
  return {(2 + streams) * streams * (streams * b.hidden + 1) + 3, replicated};
}

/// One vector is a token's key and value. Beyond a short window, several tokens share one.
Layer deepseek_v4(const Blocks& b, int index) {
  const std::int64_t dim = b.config.required_count({"head_dim"});
  const std::int64_t window = b.config.required_count({"sliding_window"});
  const auto ratio = b.entry("compress_ratios", index);
  if (!ratio || *ratio < 0) b.config.reject("compress_ratios", "give each layer's, from 0 up.");
  const double queries = real(b.model.attention_heads * dim);
  const double rank = b.get({"q_lora_rank"});
  Block attention{.kind = Block::Kind::attention,
                  .tensors = {b.norm(),
                              {(b.hidden + 1) * (rank + real(dim)), replicated},
                              {rank * queries + real(b.model.attention_heads)},
                              {b.get({"o_lora_rank"}) * (queries + b.get({"o_groups"}) * b.hidden)},
                              hyper_connection(b)},
                  .caches = {{1, dim, window}},
                  .attention_width = 2 * queries,
                  .reach = window,
                  .key_heads = 1,
                  .key_width = real(dim)};
  // At a ratio of 4 the entries overlap, and an indexer picks among them.
  const auto compress = [&](std::int64_t width) {
    attention.caches.push_back({.width = width, .compression = *ratio});
    attention.tensors.push_back(
        {real(width) * ((*ratio == 4 ? 2 : 1) * (2 * b.hidden + real(*ratio)) + 1), replicated});
  };
  if (*ratio > 0) compress(dim);
  if (*ratio == 4) {
    const std::int64_t index_dim = b.config.required_count({"index_head_dim"});
    compress(index_dim);
    attention.tensors.push_back(
        {b.get({"index_n_heads"}) * (rank * real(index_dim) + b.hidden), replicated});
    attention.reach = window + b.config.required_count({"index_topk"});
  } else if (*ratio > 0) {
    attention.attention_width /= real(*ratio);
    attention.reach.reset();
  }
  Layer layer = b.experts();
  layer[0].tensors.push_back(hyper_connection(b));
  layer.insert(layer.begin(), std::move(attention));
  return layer;
}

/// Kimi Delta Attention, and latent attention in the layers that are listed from 1.
Layer kimi_linear(const Blocks& b, int index) {
  const std::string type = b.kind("layer_types", index, {"linear_attention", "full_attention"});
  if (type.empty() && !b.config.has("linear_attn_config.full_attn_layers"))
    b.config.reject("linear_attn_config", "give its full_attn_layers, or layer_types.");
  if (type == "full_attention" || b.lists("linear_attn_config.full_attn_layers", index + 1))
    return b.with_feed_forward(b.latent_attention(), index);
  const std::int64_t heads =
      b.config.required_count({"linear_attn_config.num_heads", "linear_num_heads"});
  const double dim =
      real(b.config.required_count({"linear_attn_config.head_dim", "linear_head_dim"}));
  const double kernel = real(b.config.required_count(
      {"linear_attn_config.short_conv_kernel_size", "linear_conv_kernel_dim"}));
  const double width = real(heads) * dim;
  // Kimi K3 has further gates and residuals.
  const double more = b.config.has("attn_res_block_size") ? Blocks::unknown : 0;
  return b.with_feed_forward(
      b.recurrent(heads, dim * dim, 3 * width * (kernel - 1),
                  {{3 * width * (b.hidden + kernel)},
                   {dim * (2 * b.hidden + 1), replicated},
                   {width * (2 * dim + 1) + real(heads) * (b.hidden + 1) + more},
                   {width * b.hidden}}),
      index);
}

/// Lightning attention in Text-01 and M1, full attention in M2, and an indexer in M3.
Layer minimax(const Blocks& b, int index) {
  Attention shape = b.heads();
  const std::string type =
      b.kind("layer_types", index, {"linear_attention", "full_attention", "minimax_m3_sparse"});
  if (type == "linear_attention" || b.entry("attn_type_list", index) == 0) {
    const double width = real(shape.heads * shape.key_dim);
    return b.with_feed_forward(
        b.recurrent(shape.heads, real(shape.key_dim * shape.key_dim), 0,
                    {{3 * width * b.hidden}, {width}, {width * b.hidden}, {width * b.hidden}}),
        index);
  }
  if (shape.norms > 0 && b.config.text("qk_norm_type") == "per_layer")
    shape.norms = real((shape.heads + shape.kv_heads) * shape.key_dim);
  Block attention = b.attention(shape);
  if (type == "minimax_m3_sparse" ||
      b.entry("sparse_attention_config.sparse_attention_freq", index) > 0) {
    const std::int64_t dim =
        b.config.required_count({"sparse_attention_config.sparse_index_dim", "index_head_dim"});
    const double heads = b.get({"sparse_attention_config.sparse_num_index_heads", "index_n_heads"});
    attention.caches.push_back({1, dim});
    attention.tensors.push_back({real(dim) * ((heads + 1) * b.hidden + 2), replicated});
    attention.reach =
        b.config.required_count(
            {"sparse_attention_config.sparse_topk_blocks", "index_topk_blocks"}) *
        b.config.required_count({"sparse_attention_config.sparse_block_size", "index_block_size"});
  }
  return b.with_feed_forward(std::move(attention), index);
}

/// Each layer is one block: Mamba-2, attention, an MLP or experts.
Layer nemotron_h(const Blocks& b, int index) {
  const std::string type =
      b.kind("layers_block_type", index,
             {"mamba", "linear_attention", "attention", "full_attention", "mlp", "moe"});
  const std::string pattern = b.config.text("hybrid_override_pattern");
  if (type.empty() &&
      (std::ssize(pattern) != b.layers || pattern.find_first_not_of("M*-E") != pattern.npos)) {
    b.config.reject("hybrid_override_pattern", "give one of M, *, - and E for each layer.");
  }
  const auto is = [&](char letter, std::string_view name, std::string_view other = "") {
    return type.empty() ? pattern[index] == letter : type == name || type == other;
  };
  if (is('*', "attention", "full_attention")) return {b.attention(b.heads())};
  if (is('-', "mlp")) return {b.mlp(b.get({"intermediate_size"}))};
  if (is('E', "moe")) return b.experts();
  const std::int64_t heads = b.config.required_count({"mamba_num_heads"});
  const double dim = b.get({"mamba_head_dim"});
  const double state = b.get({"ssm_state_size"});
  const double kernel = b.get({"conv_kernel"});
  const double inner = real(heads) * dim;
  const double channels = inner + 2 * b.get({"n_groups"}) * state;
  return {b.recurrent(heads, dim * state, channels * (kernel - 1),
                      {{b.hidden * (inner + channels + real(heads))},
                       {channels * (kernel + 1) + 3 * real(heads) + inner},
                       {inner * b.hidden}})};
}

Layer step3p5(const Blocks& b, int index) {
  Attention shape = b.heads(b.window(index));
  if (shape.window) {
    shape.heads =
        b.config.count({"attention_other_setting.num_attention_heads"}).value_or(shape.heads);
    shape.kv_heads =
        b.config.count({"attention_other_setting.num_attention_groups"}).value_or(shape.kv_heads);
  }
  shape.extra = b.hidden * real(shape.heads);  // A gate for each head.
  return b.with_feed_forward(b.attention(shape), index);
}

Layer mimo_v2(const Blocks& b, int index) {
  const auto listed = b.entry("hybrid_layer_pattern", index);
  if (!listed && !b.config.has("layer_types"))
    b.config.reject("hybrid_layer_pattern", "give it, or layer_types.");
  Attention shape = b.heads();
  if (listed ? *listed != 0 : b.window(index).has_value()) {
    shape.window = b.config.required_count({"sliding_window"});
    shape.kv_heads = b.config.count({"swa_num_key_value_heads"}).value_or(2 * shape.kv_heads);
    shape.extra = real(shape.heads);  // Sinks.
  }
  return b.with_feed_forward(b.attention(shape), index);
}

Layer lfm2(const Blocks& b, int index) {
  const std::string type = b.kind("layer_types", index, {"conv", "full_attention"});
  const bool attends = !type.empty()
                           ? type == "full_attention"
                           : !b.config.has("full_attn_idxs") || b.lists("full_attn_idxs", index);
  return b.with_feed_forward(attends ? b.attention(b.heads())
                                     : b.recurrent(b.model.attention_heads, 0,
                                                   b.hidden * (b.get({"conv_L_cache"}) - 1), {}),
                             index);
}

/// Two attentions and two MLPs, with the experts beside them.
Layer longcat(const Blocks& b, int /*index*/) {
  const Block mlp = b.mlp(b.get({"ffn_hidden_size"}));
  Block experts = b.experts()[0];
  experts.tensors[0].values = 0;  // They share the first MLP's norm.
  return {b.latent_attention(), std::move(experts), mlp, b.latent_attention(), mlp};
}

// clang-format off
constexpr auto families = std::to_array<Family>({
    {"llama, mistral, mixtral, phi3, deepseek_v2, deepseek_v3, kimi_k2", plain},
    {"qwen2, qwen2_moe, qwen2_vl, qwen2_vl_text, qwen2_5_vl, qwen2_5_vl_text, mimo", plain,
     "qkv_bias=true, use_sliding_window=false"},
    {"qwen3, qwen3_moe, qwen3_vl_text, qwen3_vl_moe_text", plain,
     "use_qk_norm=true, use_sliding_window=false"},
    {"qwen3_next, qwen3_5_text, qwen3_5_moe_text", qwen3_next,
     "use_qk_norm=true, full_attention_interval=4, head_dim=256"},
    {"deepseek_v32, glm_moe_dsa", deepseek_v32, "index_head_dim=128, index_topk=2048"},
    {"deepseek_v4, deepseek_ref", deepseek_v4},
    {"glm4_moe, glm4_moe_lite", plain, "qkv_bias=false, first_k_dense_replace=1"},
    {"kimi_linear", kimi_linear, "first_k_dense_replace=1"},
    {"llama4_text", llama4,
     "n_shared_experts=1, no_rope_layer_interval=4, attention_chunk_size=8192, head_dim=128"},
    {"minimax, minimax_text_01, minimax_m1", minimax},
    {"minimax_m2", minimax, "use_qk_norm=true, qk_norm_type=per_layer, head_dim=128"},
    {"minimax_m3, minimax_m3_vl, minimax_m3_vl_text", minimax, "use_qk_norm=true, head_dim=128"},
    {"gemma", plain, "tie_word_embeddings=true, head_dim=256"},
    {"gemma2", gemma2, "tie_word_embeddings=true, head_dim=256, num_key_value_heads=4,"
     "sliding_window=4096, sliding_window_pattern=2"},
    {"gemma3_text", gemma2, "tie_word_embeddings=true, head_dim=256, num_key_value_heads=4,"
     "sliding_window=4096, sliding_window_pattern=6, use_qk_norm=true, num_attention_heads=8,"
     "vocab_size=262208"},
    {"gemma4_text", gemma4, "tie_word_embeddings=true, head_dim=256, global_head_dim=512,"
     "sliding_window=512, sliding_window_pattern=6, hidden_size_per_layer_input=256"},
    {"nemotron_h", nemotron_h, "gated_mlp=false, head_dim=128, mamba_num_heads=128,"
     "mamba_head_dim=64, ssm_state_size=128, n_groups=8, conv_kernel=4"},
    {"gpt_oss", gpt_oss, "attention_bias=true, mlp_bias=true, router_bias=true, head_dim=64,"
     "num_key_value_heads=8, sliding_window=128, sliding_window_pattern=2"},
    {"step3p5, step3p7", step3p5, "use_qk_norm=true"},
    {"mimo_v2_flash", mimo_v2},
    {"longcat_flash", longcat},
    {"gpt2", plain, "tie_word_embeddings=true, bias=true, norm_bias=true, gated_mlp=false"},
    {"falcon, refinedweb, refinedwebmodel", falcon,
     "tie_word_embeddings=true, norm_bias=true, gated_mlp=false"},
    {"lfm2", lfm2, "conv_L_cache=3", false},
    {"qwen", plain, "use_sliding_window=false", false},
    {"baichuan, bloom, chatglm, cohere, ernie4_5, exaone, glm, glm4, gpt_bigcode, gpt_neox, gptj,"
     "granite, granitemoe, internlm, internlm2, internlm3, nemotron, olmo, olmo2, olmo3, olmoe, opt,"
     "phi, phimoe, seed_oss, stablelm, starcoder2, step3_text", plain, "", false}});
// clang-format on

}  // namespace

const Family* find_family(const std::string& type) {
  if (type.empty()) return &families.back();
  const auto* found = std::ranges::find_if(families, [&](const Family& family) {
    return std::ranges::count(split(family.types), type) > 0;
  });
  return found == families.end() ? nullptr : found;
}

}  // namespace fabscope
