#pragma once

#include "workloads/model/model_options.h"

namespace fabscope::option {

constexpr Option<Bytes> kv_capacity{"kv-capacity",
                                    "Tokens that a decode instance holds before it preempts",
                                    {.otherwise = "no limit", .placeholder = "TOKENS"}};

}  // namespace fabscope::option

namespace fabscope::serving {

/// Instances of `tp` neighbouring ranks.
struct Pool {
  [[nodiscard]] int rank(int instance, int place) const { return first + instance * tp + place; }
  [[nodiscard]] int end() const { return rank(instances, 0); }

  int first = 0;
  int instances = 1;
  int tp = 1;
  Seconds token_time{0};  ///< An instance's compute for a token.
};

/// The options of `serving`, but for its requests. Times are scaled. Throws InputError for options
/// that cannot work.
struct Settings {
  Settings(const Options& options, int ranks);
  static OptionSpecs specs();

  /// For the tokens from `cached` up to `tokens`.
  [[nodiscard]] Seconds prefill_time(std::int64_t tokens, std::int64_t cached) const;
  /// For so many requests, which hold `held` tokens together.
  [[nodiscard]] Seconds decode_time(std::int64_t requests, std::int64_t held) const;

  Model model;
  std::vector<std::vector<Cache>> caches;  ///< By layer.
  Scale scale;
  Datatype datatype;
  bool dp_attention;
  Pool prefill, decode;
  std::optional<double> flops;  ///< If the times were derived.
  Seconds attention_time{0};    ///< In prefill, for a product with a key or value.
  Seconds step_time{0};         ///< In decode, what even one request takes.
  /// If that was derived, a decode rank's time to read a byte, and one token's experts.
  Seconds byte_time{0}, experts_time{0};
  std::optional<Datatype> weight_type;
  std::int64_t chunk;  ///< Tokens.
  Bytes page;
  std::int64_t prefix_cache;  ///< Tokens.
  bool is_round_robin;
  std::int64_t max_batch;
  std::int64_t kv_capacity;  ///< Tokens.
  std::int64_t drafts;
  double acceptance;
  std::int64_t moe_layers = 0;  ///< That make traffic in a decode step.
  std::optional<Seconds> slo_ttft, slo_itl;
  std::int64_t seed;
  bool checks;
};

}  // namespace fabscope::serving
