#pragma once

#include "workloads/core/measurement.h"
#include "workloads/moe/load.h"

namespace fabscope::moe {

/// All that a group's ranks must agree on.
struct Layers {
  /// What the group's member `own` allocates.
  [[nodiscard]] Bytes memory(int own) const;

  Routing routing;
  TokenShape shape;  ///< With `slots_per_rank` if it is padded.
  std::vector<Load> loads;
  Seconds expert_time;  ///< For one token.
  bool is_low_latency, overlaps;
};

/// An iteration is one layer: route, dispatch, expert compute and combine.
Task run_layers(Rank& rank, Group group, const Layers& layers, const Repeats& repeats,
                const std::string& phase);

}  // namespace fabscope::moe
