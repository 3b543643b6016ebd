// The line in which the emulator tells the screen of a pair of hosts, with no shared folder.
#pragma once

#include <fmt/format.h>

#include <array>
#include <iomanip>
#include <optional>
#include <sstream>
#include <string>

#include "workloads/core/units.h"

namespace fabscope {

struct PairSummary {
  static constexpr std::string_view mark = "fabscope-pair: ";

  /// Empty unless `output` holds such a line.
  static std::optional<PairSummary> find_in(const std::string& output) {
    const std::size_t start = output.find(mark);
    if (start == output.npos) return std::nullopt;
    PairSummary summary;
    std::istringstream words{output.substr(start + mark.size())};
    words >> summary.rate.bits_per_s >> summary.line_rate_bits_per_s >> summary.backend >>
        summary.transport >> summary.uses_gpudirect >> std::quoted(summary.slowest_ports[0]) >>
        std::quoted(summary.slowest_ports[1]);
    return words ? std::optional{summary} : std::nullopt;
  }

  [[nodiscard]] std::string line() const {
    return fmt::format("{}{} {} {} {} {:d} \"{}\" \"{}\"\n", mark, rate.bits_per_s,
                       line_rate_bits_per_s, backend, transport, uses_gpudirect, slowest_ports[0],
                       slowest_ports[1]);
  }

  BitRate rate{0};                  ///< BusBW, by the median iteration of the slowest rank.
  double line_rate_bits_per_s = 0;  ///< 0 if it is not known.
  std::string backend, transport;
  bool uses_gpudirect = false;
  /// At each host's end of the slowest rail. Empty if not known.
  std::array<std::string, 2> slowest_ports{};
};

}  // namespace fabscope
