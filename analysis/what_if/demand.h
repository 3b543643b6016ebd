#pragma once

#include <vector>

#include "analysis/result/section.h"
#include "workloads/core/topology.h"

namespace fabscope::what_if {

/// Flows from one leaf to another.
struct Bundle {
  int from, to;
  double bytes;
  /// How many equal flows would vary as much when hashed: (Σ bytes)² / Σ bytes².
  double flows;
  std::uint64_t key;  ///< The same for the same connection in another collective.
};

/// What a traffic matrix asks of a topology, before any path is chosen.
struct Demand {
  /// The bytes on all links of a tier, in one direction.
  [[nodiscard]] double bytes_on(const Topology& topology, int tier) const;

  std::vector<double> nic_bytes;  ///< By link.
  std::vector<Bundle> bundles;
  /// Some bytes stay within a host or leave by another rank's NIC.
  bool is_rerouted = false;
};

/// The ranks come in blocks, and within one those that are a `step` apart make a group.
struct Groups {
  int block, step;
};

/// A matrix without its flows must be all-to-all in `groups`. Each rank's bytes are then shared out
/// in proportion to what the others receive.
Demand demand_of(const Topology& topology, const TrafficMatrix& matrix,
                 std::optional<Groups> groups);

/// Whether flows can be summed for each pair of leaves, as they must be if the matrix lacks them.
bool can_sum_by_leaves(const Topology& topology);

}  // namespace fabscope::what_if
