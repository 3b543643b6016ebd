// How the text and the HTML report write values.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "analysis/render/table.h"
#include "analysis/report.h"

namespace fabscope {

inline constexpr const char* absent = "-";

/// A paragraph of at most 100 columns, whose later lines are indented as far as its first.
std::string wrapped(std::string_view first_indent, const std::string& sentence);

/// Each after an empty line.
std::string to_text(const Tables& tables);

/// At least four significant digits, and no exponent.
std::string figure(std::optional<double> value);
std::string percent(std::optional<double> share);
std::string in_units(std::optional<Seconds> time, double per_second);
inline std::string microseconds(std::optional<Seconds> time) { return in_units(time, 1e6); }
inline std::string or_absent(const std::string& text) { return text.empty() ? absent : text; }
/// Like "1 rank" or "2 ranks".
std::string counted(std::int64_t count, const char* noun);

/// Like "a, b and 3 more".
std::string some_of(const std::vector<std::string>& names, std::size_t maximum = 4);

/// For the bandwidths of a table: GB/s, or MB/s if none reaches 1 GB/s.
class BandwidthUnit {
 public:
  void fit(const CollectiveRow& row) {
    for (const auto* each : {&row.bandwidth, &row.average_bandwidth})
      is_large_ |= *each && std::max((*each)->algbw_gbytes_per_s, (*each)->busbw_gbytes_per_s) >= 1;
    is_large_ |=
        row.predicted && !row.bandwidth && row.predicted->bandwidth.busbw_gbytes_per_s >= 1;
  }
  [[nodiscard]] const char* heading() const { return is_large_ ? "(GB/s)" : "(MB/s)"; }
  [[nodiscard]] std::string cell(const std::optional<Bandwidth>& bandwidth,
                                 double Bandwidth::*which = &Bandwidth::busbw_gbytes_per_s) const {
    return bandwidth ? figure(*bandwidth.*which * (is_large_ ? 1 : 1e3)) : absent;
  }
  [[nodiscard]] std::string predicted(const CollectiveRow& row) const {
    return row.predicted ? cell(row.predicted->bandwidth) : absent;
  }

 private:
  bool is_large_ = false;
};

std::string fabric_bytes(const CollectiveRow& row);
/// Like "RING/LL"; empty if not known.
std::string method_of(const CollectiveRow& row);

/// A value with its unit, in four digits. Seconds, bytes and bit rates take a prefix; "%" is of a
/// fraction, and "bool" of the share that says yes. A value that is not known is a dash.
std::string quantity(std::optional<double> value, std::string_view unit);

}  // namespace fabscope
