// A language model layer by layer: its weights, and what it caches for a request.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <vector>

#include "workloads/core/datatype.h"
#include "workloads/core/units.h"

namespace fabscope {

struct Tensor {
  enum class Kind : std::uint8_t {
    split,       ///< Among the tensor-parallel ranks.
    replicated,  ///< On each of them.
    experts,     ///< Those of all routed experts, stacked.
  };

  double values;  ///< NaN if the file lacks a dimension.
  Kind kind = Kind::split;
  bool joins_next = false;  ///< In a framework that fuses matrices with one input.
};

/// One thing that a layer keeps for a request.
struct Cache {
  /// Of one part, for the tokens from `first` up to `end` of a context of `context`.
  [[nodiscard]] double bytes(std::int64_t first, std::int64_t end, std::int64_t context,
                             Datatype datatype) const;

  std::int64_t parts = 1;                ///< That can go to different ranks, such as KV heads.
  std::int64_t width = 0;                ///< A part's values for each token.
  std::optional<std::int64_t> window{};  ///< The most tokens that it keeps.
  std::int64_t compression = 1;          ///< Tokens that share an entry.
  double state_bytes = 0;                ///< A part's, whatever the context.
};

/// What lies between two of tensor parallelism's exchanges.
struct Block {
  enum class Kind : std::uint8_t { attention, recurrent, mlp, experts, embedding, head };

  [[nodiscard]] double values() const;
  [[nodiscard]] double values(Tensor::Kind of) const;

  Kind kind;
  std::vector<Tensor> tensors{};  ///< In the order of their use.
  std::vector<Cache> caches{};

  // Of attention.
  double attention_width = 0;           ///< Of all heads' queries and values together.
  std::optional<std::int64_t> reach{};  ///< The most tokens that one attends to.
  std::int64_t key_heads = 0;           ///< In training, where a latent cache is expanded.
  double key_width = 0, value_width = 0;
};

using Layer = std::vector<Block>;

struct Model {
  /// Why its heads cannot be shared among this many ranks, like "does not divide the 32 heads".
  [[nodiscard]] std::optional<std::string> why_not_split(std::int64_t ranks) const;
  /// The multiplications by keys and values in a sequence's forward pass.
  [[nodiscard]] double attention_products(std::int64_t tokens) const;
  /// The weights that a token is multiplied by.
  [[nodiscard]] double active_weights() const;
  /// Of those, the routed experts'.
  [[nodiscard]] double active_expert_weights() const;
  /// In all layers.
  [[nodiscard]] double weights(Tensor::Kind of) const;
  [[nodiscard]] std::int64_t blocks(Block::Kind of) const;
  /// Of each layer that has any. Throws InputError with the `problem`.
  [[nodiscard]] std::vector<std::vector<Cache>> caches() const;

  std::string type;
  std::int64_t hidden = 0;
  std::int64_t routed_width = 0;        ///< Of a token on its way to an expert.
  std::optional<std::int64_t> experts;  ///< Routed ones.
  std::optional<std::int64_t> top_k;
  std::optional<std::int64_t> expert_groups, top_groups;

  /// Why its layers are not known. Then nothing below is.
  std::string problem;
  std::int64_t attention_heads = 0;
  std::int64_t kv_heads = 0;
  std::optional<std::int64_t> head_dim;  ///< Empty for latent attention.
  std::vector<Layer> layers;
  /// Without a vision tower, or layers for multi-token prediction. If it is empty, no tensor's size
  /// is known.
  std::optional<std::int64_t> parameters;
  Block embedding{Block::Kind::embedding};  ///< Its first tensor is the vocabulary's,
  Block head{Block::Kind::head};            ///< and so is the last of this.
  bool is_tied = false;                     ///< Those two are one.
};

/// `keys` replace the file's, and are like "model_type=llama,head_dim=128". Throws InputError for a
/// file that is no JSON object.
Model read_model(const std::filesystem::path& path, std::string_view keys = {});

inline constexpr std::int64_t max_context = 1 << 27;

/// One request's cache.
struct KvCache {
  /// Throws InputError if the model's layers are not known, or the size is absurd.
  KvCache(Model shape, std::int64_t context, Datatype datatype);

  /// S_KV.
  [[nodiscard]] Bytes kv() const { return {total.count - state.count}; }
  /// Which rule gave that, with the arithmetic: "grouped-query: 2 x 32 layers x ...".
  [[nodiscard]] std::string rule() const;
  /// The document of `fabscope model --json`.
  [[nodiscard]] nlohmann::ordered_json to_json() const;

  Model model;
  std::int64_t context;
  Datatype datatype;
  std::vector<Bytes> layers;  ///< Those that keep anything.
  Bytes total{0};
  Bytes state{0};  ///< Of the total, the fixed state of linear attention and state-space layers.
};

}  // namespace fabscope
