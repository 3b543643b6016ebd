// A transformer's shape, and the size of its KV cache.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <vector>

#include "workloads/core/datatype.h"
#include "workloads/core/units.h"

namespace fabscope {

/// Where the language model's parameters are.
struct Weights {
  struct Layer {
    double shared;   ///< What every token passes through.
    double experts;  ///< All the routed ones.
  };

  [[nodiscard]] double total() const;

  double embedding = 0;
  double head = 0;  ///< The last norm, and the output matrix unless it is the embedding's.
  std::vector<Layer> layers;
  double tied = 0;             ///< Of the embedding, what is also the output matrix.
  double active = 0;           ///< Those that a token is multiplied by.
  double attention_width = 0;  ///< Of all heads' queries and values together.
};

struct Model {
  /// Why its heads cannot be shared among this many ranks, like "does not divide the 32 heads".
  [[nodiscard]] std::optional<std::string> why_not_split(std::int64_t ranks) const;
  /// How often a token attends to an earlier one in a sequence, over all layers.
  [[nodiscard]] double attended_pairs(std::int64_t tokens) const;
  /// The cache's parts that can go to different ranks, and each one's values per token and layer.
  [[nodiscard]] std::int64_t kv_parts() const { return latent_dim ? 1 : kv_heads; }
  [[nodiscard]] std::int64_t kv_part_width() const {
    return latent_dim ? *latent_dim : 2 * *head_dim;
  }

  std::string type;
  std::int64_t layers = 0;
  std::int64_t attention_heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t hidden = 0;
  /// Exactly one of these two is set. A latent cache holds one vector per token and layer.
  std::optional<std::int64_t> head_dim;
  std::optional<std::int64_t> latent_dim;
  bool has_experts = false;             ///< Even if their number is not known.
  std::optional<std::int64_t> experts;  ///< Routed ones.
  std::optional<std::int64_t> top_k;
  std::optional<std::int64_t> expert_groups, top_groups;
  /// Both are empty for a family whose layers we do not know.
  std::optional<Weights> weights;
  std::optional<std::int64_t> parameters;
  /// Per layer, the most tokens that it caches, if it slides.
  std::vector<std::optional<std::int64_t>> windows;
};

/// Throws InputError for a file that is malformed, or whose cache we could only guess.
Model read_model(const std::filesystem::path& path);

inline constexpr std::int64_t max_context = 1 << 27;

/// One request's cache.
struct KvCache {
  /// Throws InputError if the size is absurd.
  KvCache(Model shape, std::int64_t context, Datatype datatype);

  /// Which rule gave the size, with the arithmetic: "grouped-query: 2 x 32 layers x ...".
  [[nodiscard]] std::string rule() const;
  /// The document of `fabscope model --json`.
  [[nodiscard]] nlohmann::ordered_json to_json() const;

  Model model;
  std::int64_t context;
  Datatype datatype;
  std::vector<Bytes> layers;
  Bytes total{0};  ///< S_KV.
};

}  // namespace fabscope
