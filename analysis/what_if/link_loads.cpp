#include "analysis/what_if/link_loads.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "workloads/input/input_error.h"

namespace fabscope::what_if {
namespace {

/// SplitMix64's finalizer.
std::uint64_t mixed(std::uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xBF58'476D'1CE4'E5B9;
  bits = (bits ^ bits >> 27) * 0x94D0'49BB'1331'11EB;
  return bits ^ bits >> 31;
}

int one_of(int count, std::uint32_t random) {
  return static_cast<int>(std::uint64_t{random} * static_cast<std::uint64_t>(count) >> 32);
}

/// The most pieces of a bundle that are drawn one by one.
double max_lumps(const Demand& demand) {
  const std::size_t each = (1 << 21) / (demand.bundles.size() + 1);
  return static_cast<double>(std::clamp<std::size_t>(each, 4, 4096));
}

class Loader {
 public:
  Loader(const Topology& topology, const Demand& demand)
      : topology_{topology},
        loads_{demand.nic_bytes},
        of_leaves_(topology.leaves),
        of_pods_(topology.pods()) {
    loads_.resize(topology.links());
  }

  void set_leaves(int from, int to) {
    leaves_ = {from, to};
    pods_ = {topology_.pod_of(from), topology_.pod_of(to)};
  }

  void add(int spine, int core, double bytes) {
    for (const int down : {0, 1}) {
      loads_[topology_.leaf_link(leaves_[down], spine) + down] += bytes;
      if (pods_[0] != pods_[1])
        loads_[topology_.core_link(pods_[down], spine, core) + down] += bytes;
    }
  }

  void add_evenly(double bytes) {
    for (const int down : {0, 1}) {
      of_leaves_[leaves_[down]][down] += bytes;
      if (pods_[0] != pods_[1]) of_pods_[pods_[down]][down] += bytes;
    }
  }

  LinkLoads finish() {
    spread(of_leaves_, 1, topology_.spines);
    spread(of_pods_, 2, topology_.spines * topology_.cores_per_spine);
    return std::move(loads_);
  }

 private:
  using UpAndDown = std::array<double, 2>;

  void spread(const std::vector<UpAndDown>& sums, int tier, int uplinks) {
    std::size_t link = topology_.first_link(tier);
    for (const UpAndDown& sum : sums) {
      for (int i = 0; i < 2 * uplinks; ++i) loads_[link++] += sum[i % 2] / uplinks;
    }
  }

  const Topology& topology_;
  LinkLoads loads_;
  std::vector<UpAndDown> of_leaves_;
  std::vector<UpAndDown> of_pods_;
  std::array<int, 2> leaves_{};
  std::array<int, 2> pods_{};
};

}  // namespace

double Cutting::pieces_of(const Bundle& bundle) const {
  if (flowlet_bytes == 0) return bundle.flows * queue_pairs;
  return bundle.flows * std::ceil(bundle.bytes / bundle.flows / iterations / flowlet_bytes);
}

LinkLoads hashed_loads(const Topology& topology, const Demand& demand, const Cutting& cutting,
                       std::uint64_t draw) {
  Loader loader{topology, demand};
  const double maximum = max_lumps(demand);
  const std::uint64_t salt = mixed(draw + 1);
  for (const Bundle& bundle : demand.bundles) {
    loader.set_leaves(bundle.from, bundle.to);
    // Too many pieces to draw become fewer lumps and an even rest, which give each link the same
    // mean and variance.
    const double pieces = cutting.pieces_of(bundle);
    const double lumps = std::min(std::floor(pieces), maximum);
    const double lump_bytes = lumps > 0 ? bundle.bytes / std::sqrt(pieces * lumps) : 0;
    if (lumps < pieces || lumps == 0) loader.add_evenly(bundle.bytes - lumps * lump_bytes);
    std::uint64_t state = mixed(bundle.key ^ salt);
    for (auto left = static_cast<int>(lumps); left > 0; --left) {
      const std::uint64_t random = mixed(state += 0x9E37'79B9'7F4A'7C15);
      loader.add(one_of(topology.spines, static_cast<std::uint32_t>(random)),
                 one_of(topology.cores_per_spine, static_cast<std::uint32_t>(random >> 32)),
                 lump_bytes);
    }
  }
  return loader.finish();
}

double work_of(const Topology& topology, const Demand& demand, const Cutting& cutting) {
  const double maximum = max_lumps(demand);
  auto work = static_cast<double>(topology.links());
  for (const Bundle& bundle : demand.bundles)
    work += 2 + std::min(cutting.pieces_of(bundle), maximum);
  return work;
}

LinkLoads known_loads(const Topology& topology, const Demand& demand, std::span<const Flow> flows,
                      const KnownPaths& paths) {
  Loader loader{topology, demand};
  for (const Flow& flow : flows) {
    const int up = topology.leaf_of(topology.sender_for(flow.from, flow.to));
    const int down = topology.leaf_of(flow.to);
    if (up == down || topology.host_of(flow.from) == topology.host_of(flow.to)) continue;
    const auto ways = paths.by_pair.find({flow.from, flow.to});
    if (ways == paths.by_pair.end()) {
      throw InputError{fmt::format(
          "{} has no path from rank {} to rank {}. Give this job's own paths, or leave them out.",
          paths.file, flow.from, flow.to)};
    }
    double total = 0;
    for (const KnownPaths::Path& way : ways->second) total += way.weight;
    loader.set_leaves(up, down);
    for (const KnownPaths::Path& way : ways->second) {
      loader.add(way.spine, way.core, static_cast<double>(flow.bytes) * way.weight / total);
    }
  }
  return loader.finish();
}

}  // namespace fabscope::what_if
