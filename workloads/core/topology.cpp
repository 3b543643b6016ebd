#include "workloads/core/topology.h"

#include <fmt/format.h>

namespace fabscope {

int Topology::port_of(int rank) const {
  if (!ports.empty()) return ports[rank];
  if (is_spread) return rank % leaves * ranks_per_leaf + rank / leaves;
  if (!is_rail) return rank;
  const int host = host_of(rank);
  const int leaf = host / ranks_per_leaf * ranks_per_host + rank % ranks_per_host;
  return leaf * ranks_per_leaf + host % ranks_per_leaf;
}

int Topology::sender_for(int from, int to) const {
  const int on_its_rail = host_of(from) * ranks_per_host + to % ranks_per_host;
  return has_pxn && on_its_rail < ranks ? on_its_rail : from;
}

std::size_t Topology::first_link(int tier) const {
  if (tier == 0) return 0;
  return tier == 1 ? leaf_link(0, 0) : core_link(tier == 2 ? 0 : pods(), 0, 0);
}

std::array<std::string, 2> Topology::ends_of(std::size_t link) const {
  const auto name = [](const char* kind, int number) { return fmt::format("{}{}", kind, number); };
  const int tier = link < first_link(1) ? 0 : link < first_link(2) ? 1 : 2;
  const auto index = static_cast<int>((link - first_link(tier)) / 2);
  std::array<std::string, 2> ends;
  if (tier == 0) {
    ends = {name("rank", index), name("leaf", leaf_of(index))};
  } else if (tier == 1) {
    const int leaf = index / spines;
    ends = {name("leaf", leaf), name("spine", pod_of(leaf) * spines + index % spines)};
  } else {
    ends = {name("spine", index / cores_per_spine),
            name("core", index % (spines * cores_per_spine))};
  }
  if (link % 2 == 1) std::swap(ends[0], ends[1]);
  return ends;
}

}  // namespace fabscope
