#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "workloads/input/input_error.h"
#include "workloads/input/text.h"
#include "workloads/model/families.h"

namespace fabscope {
namespace {

constexpr std::int64_t max_layers = 4096;

/// A multimodal wrapper's file leaves out whatever its language model has in common with the
/// family's first, the 7B.
void assume_wrapped_defaults(ModelConfig& config, const std::string& type) {
  if (!config.is_wrapped() || (type != "llama" && type != "mistral")) return;
  config.assume("hidden_size=4096, num_hidden_layers=32, num_attention_heads=32, vocab_size=32000");
  config.assume(type == "llama" ? "intermediate_size=11008"
                                : "intermediate_size=14336, num_key_value_heads=8");
}

void read_experts(const ModelConfig& config, Model& model) {
  model.routed_width =
      config.count({"moe_latent_size", "routed_expert_hidden_size"}).value_or(model.hidden);
  const std::int64_t experts =
      config.count({"num_local_experts", "n_routed_experts", "num_experts", "moe_num_experts"}, 0)
          .value_or(0);
  if (experts == 0 || !config.flag("enable_moe_block", true)) return;
  model.experts = experts;
  model.top_k = config.count({"num_experts_per_tok", "experts_per_token", "num_experts_per_token",
                              "top_k_experts", "moe_top_k", "moe_topk"});
  model.expert_groups = config.count({"n_group", "num_expert_group"});
  model.top_groups = config.count({"topk_group"});
  // A choice of a zero-computation expert sends nothing.
  if (const auto idle = config.count({"zero_expert_num"}, 0); idle && model.top_k)
    model.top_k = std::max<std::int64_t>(1, *model.top_k * experts / (experts + *idle));
  if (model.top_k > experts)
    config.reject("num_experts_per_tok", fmt::format("there are only {} experts.", experts));
}

std::int64_t read_kv_heads(const ModelConfig& config, std::int64_t heads) {
  // Falcon's multi_query overrides its head count, except in the newer architecture.
  if (config.flag("multi_query", false) && !config.flag("new_decoder_architecture", false))
    return 1;
  for (const char* key : {"num_key_value_heads", "num_kv_heads", "n_head_kv",
                          "multi_query_group_num", "num_attention_groups"}) {
    const auto kv_heads = config.count({key});
    if (!kv_heads) continue;
    if (heads % *kv_heads == 0) return *kv_heads;
    config.reject(key, fmt::format("{} does not divide the {} attention heads.", *kv_heads, heads));
  }
  return heads;
}

std::optional<std::int64_t> read_head_dim(const ModelConfig& config, const Model& model) {
  if (config.has("kv_lora_rank")) return std::nullopt;
  if (const auto given = config.count({"attention_head_dim", "head_dim", "kv_channels"}))
    return given;
  if (model.hidden % model.attention_heads == 0) return model.hidden / model.attention_heads;
  config.reject("num_attention_heads",
                fmt::format("{} does not divide the hidden size {}. Correct it, or add head_dim.",
                            model.attention_heads, model.hidden));
}

std::int64_t count_layers(const ModelConfig& config) {
  const std::int64_t layers =
      config.has("layers_block_type")
          ? std::ssize(config.texts("layers_block_type"))
          : config.required_count({"num_hidden_layers", "n_layer", "num_layers", "n_layers"});
  if (layers < 1 || layers > max_layers)
    config.reject("num_hidden_layers", fmt::format("the limit is 1 to {} layers.", max_layers));
  // LongCat counts each of its layers twice there.
  return config.has("zero_expert_num")
             ? std::min(layers, config.count({"num_layers"}).value_or(layers))
             : layers;
}

void read_ends(const Blocks& b, Model& model) {
  const double vocabulary = b.get({"vocab_size"}) * b.hidden;
  // Gemma 4 embeds a token for each layer too, and DeepSeek V4 joins its residual streams.
  const double width = b.get({"hidden_size_per_layer_input"}, 0);
  const double by_layer =
      width * (static_cast<double>(b.layers) *
                   (b.get({"vocab_size_per_layer_input", "vocab_size"}) + b.hidden) +
               1);
  const double streams = b.get({"hc_mult"}, 0);
  model.embedding.tensors = {
      {vocabulary},
      {model.type == "gpt2" ? b.get({"n_positions"}) * b.hidden : 0, Tensor::Kind::replicated},
      {by_layer}};
  model.head.tensors = {
      {streams > 0 ? streams * (streams * b.hidden + 1) + 1 : 0, Tensor::Kind::replicated},
      b.norm(),
      {vocabulary}};
  model.is_tied = b.config.flag("tie_word_embeddings", false);
}

void read_layers(const ModelConfig& config, const Family* family, Model& model) {
  if (!family) {
    config.reject(
        "model_type",
        fmt::format("the layers of '{:.60}' are not known, and are not guessed. If they are those "
                    "of a known family, name it as in --model-keys model_type=llama.",
                    model.type));
  }
  if (config.flag("is_encoder_decoder", false))
    config.reject("is_encoder_decoder", "give a model that has only a decoder.");
  const std::int64_t layers = count_layers(config);
  model.attention_heads = config.required_count({"num_attention_heads", "n_head", "n_heads"});
  if (model.hidden == 0) model.hidden = config.required_count({"hidden_size"});
  model.kv_heads = read_kv_heads(config, model.attention_heads);
  model.head_dim = read_head_dim(config, model);

  const Blocks blocks{config, model, layers};
  read_ends(blocks, model);
  double total = model.embedding.values() + model.head.values() -
                 (model.is_tied ? model.head.tensors.back().values : 0);
  for (int index = 0; index < layers; ++index) {
    for (const Block& block : model.layers.emplace_back(family->layer(blocks, index)))
      total += block.values();
  }
  if (model.caches().empty()) config.reject("num_hidden_layers", "no layer has a cache.");
  if (family->has_known_weights && total < 0x1p53) model.parameters = std::llround(total);
}

}  // namespace

Model read_model(const std::filesystem::path& path, std::string_view keys) {
  ModelConfig config{path, keys};
  Model model;
  model.type = folded(config.text("model_type"));
  const Family* family = find_family(model.type);
  if (family) config.assume(family->defaults);
  assume_wrapped_defaults(config, model.type);
  model.hidden = config.count({"hidden_size", "n_embd", "n_embed", "d_model"}).value_or(0);
  read_experts(config, model);
  try {
    read_layers(config, family, model);
  } catch (const InputError& error) {
    model.problem = error.what();
    model.layers.clear();
  }
  if (model.problem.empty()) config.reject_unused();
  return model;
}

}  // namespace fabscope
