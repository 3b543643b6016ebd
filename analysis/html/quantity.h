#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "workloads/units.h"

namespace fabscope::html {

/// A value with its unit, in four digits. Seconds, bytes and bit rates take a prefix; "%" is of a
/// fraction, and "bool" of the share that says yes. A value that is not known is a dash.
std::string quantity(std::optional<double> value, std::string_view unit);

/// Whether the unit's prefix goes with the value, so that an axis cannot name it once for all.
bool goes_with_value(std::string_view unit);

/// Empty unless the unit is one of a rate, or a share of it.
std::optional<double> rate_in(std::optional<BitRate> rate, std::string_view unit);

}  // namespace fabscope::html
