// How each way of choosing paths loads the links.
#pragma once

#include <span>

#include "analysis/what_if/demand.h"
#include "workloads/planning/topology_file.h"

namespace fabscope::what_if {

using LinkLoads = std::vector<double>;  ///< Bytes, by link.

/// Into how many equal pieces, each hashed to a path of its own, a flow is cut.
struct Cutting {
  /// 0 for a spray, which loads all paths evenly.
  [[nodiscard]] double pieces_of(const Bundle& bundle) const;

  int queue_pairs = 0;
  double flowlet_bytes = 0;
  /// Flowlets are drawn for one iteration, since several would even out what each one waits for.
  double iterations = 1;
};

/// One draw of the switches' hash functions.
LinkLoads hashed_loads(const Topology& topology, const Demand& demand, const Cutting& cutting,
                       std::uint64_t draw);

/// About how many steps that takes.
double work_of(const Topology& topology, const Demand& demand, const Cutting& cutting);

/// Shares each flow out over its pair's paths. Throws InputError if it has none.
LinkLoads known_loads(const Topology& topology, const Demand& demand, std::span<const Flow> flows,
                      const KnownPaths& paths);

}  // namespace fabscope::what_if
