#include "workloads/model/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "workloads/input/input_error.h"
#include "workloads/input/text.h"
#include "workloads/model/config.h"
#include "workloads/model/parameters.h"

namespace fabscope {
namespace {

constexpr std::int64_t max_layers = 4096;

/// Some families' files leave out whatever equals the default in the transformers library.
void assume_defaults(ModelConfig& config, const std::string& type) {
  if (type == "gemma" || type == "gemma2" || type == "gemma3_text") config.assume("head_dim", 256);
  if (type == "gemma2" || type == "gpt_oss") config.assume("sliding_window_pattern", 2);
  if (type == "gpt_oss") {
    config.assume("sliding_window", 128);
    config.assume("head_dim", 64);
    config.assume("num_key_value_heads", 8);
  }
  if (type == "gemma2" || type == "gemma3_text") {
    config.assume("sliding_window", 4096);
    config.assume("num_key_value_heads", 4);
  }
  if (type != "gemma3_text") return;
  config.assume("sliding_window_pattern", 6);
  config.assume("num_attention_heads", 8);
  config.assume("vocab_size", 262208);
}

void refuse_other_caches(const ModelConfig& config, const std::string& type) {
  const auto refuse = [&](const char* key, const char* what) {
    config.reject(key, fmt::format("'{}' {}, so its KV cache cannot be derived. Use a decoder-only "
                                   "transformer, or `sendrecv --size` with a size that you know.",
                                   type.empty() ? "this model" : type, what));
  };
  if (config.flag("is_encoder_decoder", false)) refuse("is_encoder_decoder", "has an encoder");
  for (const char* key :
       {"mamba_d_state", "ssm_cfg", "state_size", "attn_layer_period", "hybrid_override_pattern",
        "layers_block_type", "block_types", "full_attention_interval", "attn_type_list",
        "linear_attn_config", "attention_chunk_size", "attn_config", "block_configs",
        "cross_attention_layers", "index_topk", "attention_layers", "num_kv_shared_layers"}) {
    if (config.has(key)) refuse(key, "has layers that keep another kind of state");
  }
  const std::vector<std::string> classes = config.texts("architectures");
  const auto generates = [](const std::string& name) {
    return name.ends_with("CausalLM") || name.ends_with("LMHeadModel") ||
           name.ends_with("ConditionalGeneration") || name == "ChatGLMModel";
  };
  if (!is_known_family(type) && !classes.empty() && std::ranges::none_of(classes, generates)) {
    refuse("architectures", "does not generate text");
  }
}

std::int64_t read_kv_heads(const ModelConfig& config, std::int64_t heads) {
  // Falcon's multi_query overrides its head count, except in the newer architecture.
  if (config.flag("multi_query", false) && !config.flag("new_decoder_architecture", false))
    return 1;
  for (const char* key :
       {"num_key_value_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num"}) {
    const auto kv_heads = config.count({key});
    if (!kv_heads) continue;
    if (heads % *kv_heads == 0) return *kv_heads;
    config.reject(key, fmt::format("{} does not divide the {} attention heads.", *kv_heads, heads));
  }
  return heads;
}

std::int64_t read_head_dim(const ModelConfig& config, const Model& model) {
  if (const auto given = config.count({"head_dim", "kv_channels"})) return *given;
  if (model.hidden % model.attention_heads == 0) return model.hidden / model.attention_heads;
  config.reject("num_attention_heads",
                fmt::format("{} does not divide the hidden size {}. Correct it, or add head_dim.",
                            model.attention_heads, model.hidden));
}

/// Which layers slide.
std::vector<bool> read_sliding(const ModelConfig& config, const Model& model) {
  std::vector<bool> sliding;
  if (config.has("layer_types")) {
    for (const std::string& type : config.texts("layer_types")) {
      if (type != "sliding_attention" && type != "full_attention") {
        config.reject("layer_types",
                      fmt::format("the cache of a '{:.60}' layer cannot be derived. Use "
                                  "a model with full or sliding attention.",
                                  type));
      }
      sliding.push_back(type == "sliding_attention");
    }
    if (std::ssize(sliding) == model.layers) return sliding;
    config.reject("layer_types", fmt::format("it has {} entries, but the model has {} layers.",
                                             sliding.size(), model.layers));
  }
  const bool slides = config.has("sliding_window") &&
                      config.flag("use_sliding_window", !model.type.starts_with("qwen"));
  const auto period = config.count({"sliding_window_pattern", "_sliding_window_pattern"});
  if (slides && !period && !model.type.empty() && !is_known_family(model.type)) {
    config.reject("sliding_window",
                  fmt::format("which layers of '{}' slide is not known. Add layer_types, with "
                              "\"sliding_attention\" or \"full_attention\" for each layer.",
                              model.type));
  }
  const std::int64_t first = config.count({"max_window_layers"}, 0).value_or(0);
  for (std::int64_t layer = 0; layer < model.layers; ++layer) {
    sliding.push_back(slides && layer >= first && (!period || (layer + 1) % *period != 0));
  }
  return sliding;
}

template <typename T>
nlohmann::ordered_json or_null(const std::optional<T>& value) {
  return value ? nlohmann::ordered_json(*value) : nullptr;
}

}  // namespace

std::optional<std::string> Model::why_not_split(std::int64_t ranks) const {
  if (attention_heads % ranks != 0)
    return fmt::format("does not divide the {} attention heads", attention_heads);
  if (kv_parts() % ranks == 0 || ranks % kv_parts() == 0) return std::nullopt;
  return fmt::format("neither divides the {} KV heads nor is a multiple of them", kv_heads);
}

double Model::attended_pairs(std::int64_t tokens) const {
  double pairs = 0;
  for (const auto& window : windows) {
    const auto reach = static_cast<double>(std::min(tokens, window.value_or(tokens)));
    pairs += reach * (static_cast<double>(tokens) - reach / 2);
  }
  return pairs;
}

double Weights::total() const {
  double sum = embedding + head;
  for (const Layer& layer : layers) sum += layer.shared + layer.experts;
  return sum;
}

Model read_model(const std::filesystem::path& path) {
  ModelConfig config{path};
  Model model;
  model.type = folded(config.text("model_type"));
  refuse_other_caches(config, model.type);
  assume_defaults(config, model.type);

  model.layers = config.required_count({"num_hidden_layers", "n_layer", "num_layers", "n_layers"});
  if (model.layers > max_layers) {
    config.reject("num_hidden_layers", fmt::format("the limit is {} layers.", max_layers));
  }
  model.attention_heads = config.required_count({"num_attention_heads", "n_head", "n_heads"});
  model.hidden = config.required_count({"hidden_size", "n_embd", "n_embed", "d_model"});
  model.kv_heads = read_kv_heads(config, model.attention_heads);
  if (const auto rank = config.count({"kv_lora_rank"})) {
    model.latent_dim = *rank + config.required_count({"qk_rope_head_dim"});
  } else {
    model.head_dim = read_head_dim(config, model);
    if (config.count({"v_head_dim"}).value_or(*model.head_dim) != model.head_dim) {
      config.reject("v_head_dim", "values of another width than the keys are not supported.");
    }
  }
  for (const bool slides : read_sliding(config, model)) {
    model.windows.push_back(slides ? std::optional{config.required_count({"sliding_window"})}
                                   : std::nullopt);
  }
  const auto experts = config.count({"num_local_experts", "n_routed_experts", "num_experts"}, 0);
  model.has_experts = experts ? *experts > 0 : config.has("moe_num_experts");
  if (experts.value_or(0) > 0) {
    model.experts = experts;
    model.top_k = config.count({"num_experts_per_tok", "experts_per_token"});
    model.expert_groups = config.count({"n_group"});
    model.top_groups = config.count({"topk_group"});
    if (model.top_k > experts) {
      config.reject("num_experts_per_tok", fmt::format("there are only {} experts.", *experts));
    }
  }
  model.weights = count_weights(config, model);
  if (model.weights) model.parameters = std::llround(model.weights->total());
  return model;
}

KvCache::KvCache(Model shape, std::int64_t context, Datatype datatype)
    : model{std::move(shape)}, context{context}, datatype{datatype} {
  const std::int64_t per_token = model.kv_parts() * model.kv_part_width();
  if (static_cast<double>(per_token) * static_cast<double>(context * model.layers) > 0x1p50) {
    throw InputError{"this KV cache would be over 1024T. Check --context and the model's keys."};
  }
  for (const auto& window : model.windows) {
    const std::int64_t tokens = std::min(context, window.value_or(context));
    layers.push_back({static_cast<std::uint64_t>(per_token * tokens) * size_of(datatype)});
    total.count += layers.back().count;
  }
}

std::string KvCache::rule() const {
  const auto sliding =
      std::ranges::count_if(model.windows, &std::optional<std::int64_t>::has_value);
  std::string tokens = fmt::format("{} layers x {} tokens", model.layers, context);
  std::string name = model.kv_heads == model.attention_heads ? "multi-head"
                     : model.kv_heads == 1                   ? "multi-query"
                                                             : "grouped-query";
  if (sliding > 0) {
    name = "sliding-window";
    tokens = fmt::format("({} layers x {} tokens + {} layers x {} tokens)", sliding,
                         std::min(context, **std::ranges::max_element(model.windows)),
                         model.layers - sliding, context);
  }
  if (model.latent_dim) {
    return fmt::format("latent: {} x {} latent values x {} B", tokens, *model.latent_dim,
                       size_of(datatype));
  }
  return fmt::format("{}: 2 x {} x {} KV heads x {} head_dim x {} B", name, tokens, model.kv_heads,
                     *model.head_dim, size_of(datatype));
}

nlohmann::ordered_json KvCache::to_json() const {
  return {{"model_type", model.type.empty() ? nullptr : nlohmann::ordered_json(model.type)},
          {"layers", model.layers},
          {"attention_heads", model.attention_heads},
          {"kv_heads", model.kv_heads},
          {"head_dim", or_null(model.head_dim)},
          {"hidden", model.hidden},
          {"experts", or_null(model.experts)},
          {"top_k", or_null(model.top_k)},
          {"parameters", or_null(model.parameters)},
          {"context", context},
          {"datatype", name_of(datatype)},
          {"kv_bytes", total.count},
          {"kv_rule", rule()}};
}

}  // namespace fabscope
