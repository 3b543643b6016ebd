// Options that the workloads of real jobs share.
#pragma once

#include "workloads/input/options.h"
#include "workloads/model/model.h"

namespace fabscope {

/// --scale, which shrinks bytes and compute together.
struct Scale {
  explicit Scale(const Options& options);

  /// Rounded up to a multiple of `unit`, so that nothing shrinks away.
  [[nodiscard]] Bytes of(double bytes, std::uint64_t unit = 1) const;

  double factor;
};

inline constexpr double default_flops = 400e12;

inline std::int64_t read_seed(const Options& options) {
  return options.integer("seed", 0, 1LL << 53).value_or(1);
}

/// --model. Throws InputError without it.
Model read_model(const Options& options, const std::string& workload);
/// Throws InputError, naming the model's type, if they are not known. `instead` is the way round.
const Weights& require_weights(const Model& model, const Options& options,
                               const std::string& instead);

/// Throws for a model with experts that does not say how many a token takes.
void require_top_k(const Model& model, const Options& options);

}  // namespace fabscope
