#pragma once

#include <string>
#include <vector>

#include "workloads/core/units.h"

namespace fabscope {

struct Flow {
  int from, to;  ///< World ranks.
  std::uint64_t bytes;
};

/// Who sent how much to whom across the fabric, in all measured iterations of one phase,
/// collective and group.
struct TrafficMatrix {
  /// All of a report's together have no more.
  static constexpr std::size_t max_flows = 1 << 24;

  std::string phase, collective, group;
  std::vector<std::uint64_t> sent, received;  ///< By world rank.
  std::vector<Flow> flows;                    ///< Ordered by sender and receiver.
  bool has_flows = true;                      ///< False past `max_flows`.
};

}  // namespace fabscope
