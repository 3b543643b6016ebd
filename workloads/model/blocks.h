// The blocks that the families' layers are made of, with the sizes of one configuration.
#pragma once

#include <limits>

#include "workloads/model/config.h"
#include "workloads/model/model.h"

namespace fabscope {

inline constexpr auto sharded = Tensor::Kind::split;
inline constexpr auto replicated = Tensor::Kind::replicated;

/// Attention with keys and values for each of its KV heads.
struct Attention {
  std::int64_t heads, kv_heads, key_dim, value_dim;
  std::optional<std::int64_t> window{};
  double norms = 0;  ///< The weights of the queries' and keys' norms.
  double extra = 0;  ///< Other weights of its heads, such as gates and sinks.
  bool keys_are_values = false;
  bool borrows_cache = false;  ///< From an earlier layer.
};

/// Counts in doubles, which are exact up to 2^53. A dimension that a cache needs must be in the
/// file. Any other that is missing is NaN, and so is the sum. A block begins with its norm.
class Blocks {
 public:
  static constexpr double unknown = std::numeric_limits<double>::quiet_NaN();

  Blocks(const ModelConfig& config, const Model& model, std::int64_t layers);

  [[nodiscard]] double get(ModelConfig::Keys keys, double fallback = unknown) const;
  /// A layer's entry in a list of kinds, which must be among `known`. Empty without the list.
  [[nodiscard]] std::string kind(const char* key, int layer, ModelConfig::Keys known) const;
  /// A layer's entry in a list of numbers.
  [[nodiscard]] std::optional<std::int64_t> entry(const char* key, int layer) const;
  [[nodiscard]] bool lists(const char* key, int number) const;

  [[nodiscard]] Tensor norm() const;
  [[nodiscard]] std::optional<std::int64_t> window(int layer) const;
  /// As the file's usual keys describe it.
  [[nodiscard]] Attention heads(std::optional<std::int64_t> window = {}) const;
  [[nodiscard]] Block attention(const Attention& shape) const;
  [[nodiscard]] Block latent_attention() const;
  /// Its state is in FP32, and its convolution's last inputs in BF16.
  [[nodiscard]] Block recurrent(std::int64_t heads, double head_state, double convolved,
                                std::vector<Tensor> tensors) const;
  [[nodiscard]] Block mlp(double width) const;
  /// The routed ones, and then any shared ones.
  [[nodiscard]] Layer experts() const;
  /// A whole layer: `mixer`, and then an MLP or experts, as the file says for this one.
  [[nodiscard]] Layer with_feed_forward(Block mixer, int layer) const;

  const ModelConfig& config;
  const Model& model;
  std::int64_t layers;
  double hidden;

 private:
  [[nodiscard]] bool has_experts(int layer) const;
  [[nodiscard]] std::vector<Tensor> matrices(double outer, double width, double count,
                                             Tensor::Kind kind) const;
  void require_all_layers(const char* key, std::size_t entries) const;
};

}  // namespace fabscope
