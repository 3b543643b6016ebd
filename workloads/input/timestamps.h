#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "workloads/input/option.h"

namespace fabscope {

struct Timestamp {
  std::int64_t unix_ns;
  bool lacks_zone = false;  ///< It was taken as UTC.
};

enum class DateOrder : std::uint8_t { unknown, day_first, month_first };

/// Unix time from 2001 on, in the unit that its size shows: s, ms, us or ns. Or a date and a
/// time: as in ISO 8601, with the month's name, like 31.12.2025, or like 12/31/2025 if that can be
/// read in only one way or in the given `order`. Empty for anything else.
std::optional<Timestamp> parse_timestamp(std::string_view text,
                                         DateOrder order = DateOrder::unknown);

/// Throws InputError.
DateOrder parse_date_order(std::string_view text);

namespace option {

constexpr Option<DateOrder> date_order{
    "date-order",
    "How a file's dates like 03/01/2025 are written: day-first or month-first",
    {.placeholder = "ORDER"},
    parse_date_order};

}  // namespace option
}  // namespace fabscope
