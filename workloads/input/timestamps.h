#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace fabscope {

struct Timestamp {
  std::int64_t unix_ns;
  bool lacks_zone = false;  ///< It was taken as UTC.
};

/// Unix time from 2001 on, in the unit that its size shows: s, ms, us or ns. Or a date and a
/// time: as in ISO 8601, with the month's name, or like 31.12.2025. Empty for anything else.
std::optional<Timestamp> parse_timestamp(std::string_view text);

}  // namespace fabscope
