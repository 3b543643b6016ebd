#pragma once

#include "workloads/model/model_options.h"
#include "workloads/moe/routing.h"

namespace fabscope::moe {

/// The options of `moe`. Throws InputError for those that cannot work.
struct Settings {
  Settings(const Options& options, int ranks);
  static OptionSpecs specs();

  std::optional<Model> model;
  Scale scale;
  RoutingSettings routing;
  std::int64_t hidden;  ///< Before scaling.
  TokenShape shape;
  bool is_low_latency;
  std::int64_t model_layers = 0;  ///< Those with experts, if known.
  Seconds expert_time{0};         ///< For one token.
};

}  // namespace fabscope::moe
