#include "workloads/model/parameters.h"

#include <algorithm>
#include <limits>

namespace fabscope {
namespace {

/// How a family departs from Llama's layers.
struct Family {
  std::string_view type;
  bool tied = false;        ///< By default the output shares the embedding's weights.
  bool qkv_bias = false;    ///< Whatever `attention_bias` says.
  bool head_norms = false;  ///< Queries and keys are normalized per head.
  int norms = 2;            ///< Per layer.
  enum { llama, gpt2, falcon, gpt_oss } layout = llama;
};

constexpr std::array families{
    Family{"llama"},
    Family{"mistral"},
    Family{"mixtral"},
    Family{"phi3"},
    Family{"deepseek_v2"},
    Family{"deepseek_v3"},
    Family{"kimi_k2"},
    Family{.type = "qwen2", .qkv_bias = true},
    Family{.type = "qwen3", .head_norms = true},
    Family{.type = "qwen3_moe", .head_norms = true},
    Family{.type = "gemma", .tied = true},
    Family{.type = "gemma2", .tied = true, .norms = 4},
    Family{.type = "gemma3_text", .tied = true, .head_norms = true, .norms = 4},
    Family{.type = "gpt_oss", .layout = Family::gpt_oss},
    Family{.type = "gpt2", .tied = true, .layout = Family::gpt2},
    Family{.type = "falcon", .tied = true, .layout = Family::falcon},
    Family{.type = "refinedwebmodel", .tied = true, .layout = Family::falcon},
    Family{.type = "refinedweb", .tied = true, .layout = Family::falcon},
};

/// Counts in doubles, which are exact up to 2^53. A missing dimension is NaN, and so is the sum.
class Counter {
 public:
  Counter(const ModelConfig& config, const Model& model, const Family& family)
      : config_{config},
        model_{model},
        family_{family},
        hidden_{static_cast<double>(model.hidden)},
        heads_{static_cast<double>(model.attention_heads)},
        head_dim_{static_cast<double>(model.head_dim.value_or(0))},
        queries_{heads_ * head_dim_},
        keys_{static_cast<double>(model.kv_heads) * head_dim_} {}

  [[nodiscard]] Weights weights() const {
    const double vocabulary = get({"vocab_size"}) * hidden_;
    Weights all{vocabulary,
                norm() + (config_.flag("tie_word_embeddings", family_.tied) ? 0 : vocabulary)};
    if (family_.layout == Family::gpt2) all.embedding += get({"n_positions"}) * hidden_;
    all.active = vocabulary;
    all.tied = vocabulary + norm() - all.head;
    all.attention_width =
        model_.latent_dim
            ? heads_ * (get({"qk_nope_head_dim"}) + get({"qk_rope_head_dim"}) + get({"v_head_dim"}))
            : 2 * queries_;
    for (std::int64_t index = 0; index < model_.layers; ++index) {
      Weights::Layer& layer =
          all.layers.emplace_back(has_experts(index) ? experts() : Weights::Layer{dense(), 0});
      layer.shared +=
          (model_.latent_dim ? latent_attention() : attention()) + norms_per_layer() * norm();
      all.active += layer.shared + layer.experts * static_cast<double>(model_.top_k.value_or(1)) /
                                       static_cast<double>(model_.experts.value_or(1));
    }
    return all;
  }

 private:
  [[nodiscard]] double get(ModelConfig::Keys keys,
                           double fallback = std::numeric_limits<double>::quiet_NaN()) const {
    const auto value = config_.count(keys, 0);
    return value ? static_cast<double>(*value) : fallback;
  }

  /// GPT-2's and Falcon's norms have a bias, and their MLPs no gate.
  [[nodiscard]] bool is_classic() const {
    return family_.layout == Family::gpt2 || family_.layout == Family::falcon;
  }
  [[nodiscard]] bool has_bias(const char* key) const {
    if (family_.layout == Family::falcon) return config_.flag("bias", false);
    return config_.flag(key, family_.layout != Family::llama);
  }
  [[nodiscard]] double norm() const { return (is_classic() ? 2 : 1) * hidden_; }

  [[nodiscard]] double norms_per_layer() const {
    if (family_.layout != Family::falcon) return family_.norms;
    const bool is_new =
        config_.flag("new_decoder_architecture", false) || family_.type == "refinedweb";
    if (is_new) return get({"num_ln_in_parallel_attn"}, 2);
    return config_.flag("parallel_attn", true) ? 1 : 2;
  }

  [[nodiscard]] double attention() const {
    double sum = hidden_ * 2 * (queries_ + keys_);
    if (has_bias("attention_bias") || family_.qkv_bias) sum += queries_ + 2 * keys_;
    if (has_bias("attention_bias")) sum += hidden_;
    if (family_.head_norms) sum += 2 * head_dim_;
    if (family_.layout == Family::gpt_oss) sum += heads_;  // Attention sinks.
    return sum;
  }

  [[nodiscard]] double latent_attention() const {
    const double plain = get({"qk_nope_head_dim"});
    const double rotary = get({"qk_rope_head_dim"});
    const double values = heads_ * get({"v_head_dim"});
    const double queries = heads_ * (plain + rotary);
    const double query_rank = get({"q_lora_rank"}, 0);
    const double kv_rank = get({"kv_lora_rank"});
    // Each low-rank pair has a norm between its two matrices.
    const double query = query_rank > 0 ? query_rank * (hidden_ + 1 + queries) : hidden_ * queries;
    return query + hidden_ * rotary + kv_rank * (hidden_ + 1 + heads_ * plain + values) +
           values * hidden_;
  }

  [[nodiscard]] double mlp(double width) const {
    const double inputs = is_classic() ? 1 : 2;
    return (inputs + 1) * hidden_ * width + (has_bias("mlp_bias") ? inputs * width + hidden_ : 0);
  }

  [[nodiscard]] double dense() const {
    return mlp(is_classic() ? get({"n_inner", "ffn_hidden_size"}, 4 * hidden_)
                            : get({"intermediate_size"}));
  }

  [[nodiscard]] bool has_experts(std::int64_t layer) const {
    return model_.experts && layer >= config_.count({"first_k_dense_replace"}, 0).value_or(0) &&
           layer % config_.count({"moe_layer_freq"}).value_or(1) == 0 &&
           (layer + 1) % config_.count({"decoder_sparse_step"}).value_or(1) == 0 &&
           std::ranges::count(config_.indices("mlp_only_layers"), layer) == 0;
  }

  [[nodiscard]] Weights::Layer experts() const {
    const auto routed = static_cast<double>(*model_.experts);
    const double router = routed * (hidden_ + (family_.layout == Family::gpt_oss ? 1 : 0));
    const double one = mlp(get({"moe_intermediate_size", "intermediate_size"}));
    return {router + get({"n_shared_experts"}, 0) * one, routed * one};
  }

  const ModelConfig& config_;
  const Model& model_;
  const Family& family_;
  double hidden_, heads_, head_dim_, queries_, keys_;
};

}  // namespace

bool is_known_family(const std::string& type) {
  return std::ranges::count(families, type, &Family::type) > 0;
}

std::optional<Weights> count_weights(const ModelConfig& config, const Model& model) {
  const auto* family = std::ranges::find(families, model.type, &Family::type);
  if (family == families.end()) return std::nullopt;
  Weights weights = Counter{config, model, *family}.weights();
  return weights.total() < 0x1p53 ? std::optional{std::move(weights)} : std::nullopt;
}

}  // namespace fabscope
