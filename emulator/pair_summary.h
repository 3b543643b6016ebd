// The line in which the emulator tells the screen of a pair of hosts, with no shared folder.
#pragma once

#include <fmt/format.h>

#include <optional>
#include <sstream>
#include <string>

#include "workloads/units.h"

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
        summary.transport >> summary.uses_gpudirect;
    return words ? std::optional{summary} : std::nullopt;
  }

  [[nodiscard]] std::string line() const {
    return fmt::format("{}{} {} {} {} {:d}\n", mark, rate.bits_per_s, line_rate_bits_per_s, backend,
                       transport, uses_gpudirect);
  }

  BitRate rate{0};                  ///< BusBW, by the median iteration of the slowest rank.
  double line_rate_bits_per_s = 0;  ///< 0 if it is not known.
  std::string backend, transport;
  bool uses_gpudirect = false;
};

}  // namespace fabscope
