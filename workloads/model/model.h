// A transformer's shape, and the size of its KV cache.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <vector>

#include "workloads/datatype.h"
#include "workloads/units.h"

namespace fabscope {

struct Model {
  std::string type;
  std::int64_t layers = 0;
  std::int64_t attention_heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t hidden = 0;
  /// Exactly one of these two is set. A latent cache holds one vector per token and layer.
  std::optional<std::int64_t> head_dim;
  std::optional<std::int64_t> latent_dim;
  std::optional<std::int64_t> experts;  ///< Routed ones.
  std::optional<std::int64_t> top_k;
  /// Of the language model. Empty for a family whose layers we do not know.
  std::optional<std::int64_t> parameters;
  /// Per layer, the most tokens that it caches, if it slides.
  std::vector<std::optional<std::int64_t>> windows;
};

/// Throws InputError for a file that is malformed, or whose cache we could only guess.
Model read_model(const std::filesystem::path& path);

inline constexpr std::int64_t default_context = 4096;
inline constexpr std::int64_t max_context = 1 << 27;
inline constexpr Datatype default_kv_datatype = Datatype::bfloat16;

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
