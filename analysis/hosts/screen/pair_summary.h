// What the emulator answers the screen of a pair of hosts.
#pragma once

#include <array>
#include <nlohmann/json.hpp>

#include "workloads/core/units.h"

namespace fabscope {

struct PairSummary {
  BitRate rate{0};                  ///< BusBW, by the median iteration of the slowest rank.
  double line_rate_bits_per_s = 0;  ///< 0 if it is not known.
  std::string backend, transport;
  bool uses_gpudirect = false;
  /// At each host's end of the slowest rail. Empty if not known.
  std::array<std::string, 2> slowest_ports{};
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PairSummary, rate.bits_per_s, line_rate_bits_per_s, backend,
                                   transport, uses_gpudirect, slowest_ports)

}  // namespace fabscope
