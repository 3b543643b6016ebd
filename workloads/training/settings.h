#pragma once

#include "workloads/model/model_options.h"
#include "workloads/moe/load.h"
#include "workloads/training/framework.h"
#include "workloads/training/layout.h"

namespace fabscope::training {

/// The options of `training`. Throws InputError for those that cannot work.
struct Settings {
  Settings(const Options& options, int ranks);
  static OptionSpecs specs();

  /// Of a micro-batch, on a rank: in attention, and outside tensor parallelism.
  [[nodiscard]] double tokens() const {
    return static_cast<double>(micro_batch_size * context) / layout.cp;
  }
  [[nodiscard]] double own_tokens() const { return tokens() / (sequence_parallel ? layout.tp : 1); }
  [[nodiscard]] bool scatters() const { return zero == 3 || (zero > 0 && framework.scatters); }
  [[nodiscard]] bool has_buckets() const {
    return zero < 3 || framework.unit == Framework::Unit::tensor;
  }

  Model model;  ///< With its weights.
  Scale scale;
  Framework framework;
  std::int64_t context;
  std::int64_t micro_batch_size;
  bool sequence_parallel;
  Datatype datatype;
  std::string recompute;

  int virtual_stages = 1;
  int micro_batches = 1;
  Layout layout{};
  std::vector<int> first_layers;  ///< Of each chunk in the pipeline's order, and then their end.

  int zero = 0;
  Datatype gradient_type{};
  bool reduces_once = true;             ///< In a step, and not for each micro-batch.
  std::string reshard;                  ///< After what, with ZeRO 3.
  double bucket = 0, first_bucket = 0;  ///< In values.

  TokenShape token_shape;
  std::vector<moe::Load> loads;  ///< Which the layers take in turn. Empty if the load is even.
  bool overlaps = false;

  Seconds compute{0};           ///< A mean rank's, in one step, before scaling.
  std::optional<double> flops;  ///< If that was derived,
  Seconds head_compute{0};      ///< and then the head's part of it.
};

}  // namespace fabscope::training
