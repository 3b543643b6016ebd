#pragma once

#include "workloads/model/model_options.h"
#include "workloads/moe/routing.h"

namespace fabscope::option {

constexpr Option<bool> overlap{"overlap",
                               "One micro-batch's dispatch and combine overlap another's compute"};

}  // namespace fabscope::option

namespace fabscope::moe {

/// The options that say how tokens find their experts, in `moe` and in training.
OptionSpecs routing_options();
/// Completes `routing`, which has its ranks, experts, top_k and tokens. Throws InputError.
RoutingSettings read_routing(const Options& options, const Model* model, RoutingSettings routing);
/// Tokens of `hidden` values, dispatched in the type that `datatype` gives. Throws InputError.
TokenShape read_shape(const Options& options, const RoutingSettings& routing, std::uint64_t hidden,
                      const Option<Datatype>& datatype);

/// The options of `moe`. Throws InputError for those that cannot work.
struct Settings {
  Settings(const Options& options, int ranks);
  static OptionSpecs specs();

  std::optional<Model> model;
  Scale scale;
  RoutingSettings routing;
  std::int64_t hidden;  ///< Before scaling.
  TokenShape shape;
  bool is_low_latency, is_padded, overlaps;
  std::int64_t model_layers = 0;  ///< Those with experts, if known.
  Seconds expert_time{0};         ///< For one token.
};

}  // namespace fabscope::moe
