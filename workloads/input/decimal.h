// The one rule for decimal marks and grouped thousands in users' tables.
#pragma once

#include <optional>
#include <string_view>

namespace fabscope {

/// The decimal mark that a number's own marks imply. Empty if it has none, or one that could be
/// either, as in 1,234.
std::optional<char> decimal_mark_of(std::string_view text);

/// Spaces, apostrophes and the other mark may group thousands. Empty unless it is a finite number.
/// A double could not hold a date's nanoseconds.
std::optional<long double> read_number(std::string_view text, char decimal_mark);

constexpr char other_mark(char mark) { return mark == ',' ? '.' : ','; }

/// By a spreadsheet, as in 8.12346E+15. Programs write a small e, and all the digits that they
/// have.
bool is_rounded(std::string_view cell);

}  // namespace fabscope
