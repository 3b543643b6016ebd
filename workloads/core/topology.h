#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "workloads/core/units.h"

namespace fabscope {

/// Links are of a tier: 0 joins NICs to leaves, 1 leaves to spines, and 2 spines to cores.
inline constexpr int max_tiers = 3;
inline constexpr std::array<const char*, max_tiers> tier_names{"nic-leaf", "leaf-spine",
                                                               "spine-core"};

/// A folded Clos with a NIC for each rank. Within a pod each leaf has a link to each spine, and
/// the nth spines of all pods have links to the same cores.
struct Topology {
  [[nodiscard]] int tiers() const { return cores_per_spine > 0 ? 3 : 2; }
  [[nodiscard]] int pods() const { return (leaves + leaves_per_pod - 1) / leaves_per_pod; }
  [[nodiscard]] int pod_of(int leaf) const { return leaf / leaves_per_pod; }
  [[nodiscard]] int host_of(int rank) const { return rank / ranks_per_host; }

  /// A rank's place among all the leaves' ports toward NICs.
  [[nodiscard]] int port_of(int rank) const;
  [[nodiscard]] int leaf_of(int rank) const { return port_of(rank) / ranks_per_leaf; }
  /// The rank whose NIC sends for `from` to `to`.
  [[nodiscard]] int sender_for(int from, int to) const;

  /// Links are numbered tier by tier. An even one leads up, and the next is its way back down.
  [[nodiscard]] std::size_t first_link(int tier) const;
  [[nodiscard]] std::size_t links() const { return first_link(max_tiers); }
  [[nodiscard]] static std::size_t nic_link(int rank) { return 2 * static_cast<std::size_t>(rank); }
  [[nodiscard]] std::size_t leaf_link(int leaf, int spine) const {
    return 2 * static_cast<std::size_t>(ranks + leaf * spines + spine);
  }
  [[nodiscard]] std::size_t core_link(int pod, int spine, int core) const {
    return leaf_link(leaves, (pod * spines + spine) * cores_per_spine + core);
  }
  /// Where a link leads from and to, like "leaf0" and "spine1".
  [[nodiscard]] std::array<std::string, 2> ends_of(std::size_t link) const;

  int ranks = 1;
  int ranks_per_host = 1;
  int ranks_per_leaf = 1;
  int leaves = 1;
  int leaves_per_pod = 1;
  int spines = 1;           ///< In each pod.
  int cores_per_spine = 0;  ///< 0 with two tiers.
  /// A leaf serves the same NIC of several hosts.
  bool is_rail = false;
  /// Ranks are dealt out to the leaves in turn.
  bool is_spread = false;
  /// Each rank's `port_of`, where no rule gives it.
  std::vector<int> ports;
  /// A host moves data over to the NIC on its receiver's rail, as NCCL's PXN does.
  bool has_pxn = false;
  std::optional<BitRate> line_rate;
  /// The rate of one link of each tier, in line rates.
  std::array<double, max_tiers> capacity{1, 1, 1};
};

}  // namespace fabscope
