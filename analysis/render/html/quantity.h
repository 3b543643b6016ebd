#pragma once

#include <optional>
#include <string_view>

#include "analysis/render/format.h"

namespace fabscope::html {

/// Whether the unit's prefix goes with the value, so that an axis cannot name it once for all.
bool goes_with_value(std::string_view unit);

/// Empty unless the unit is one of a rate, or a share of it.
std::optional<double> rate_in(std::optional<BitRate> rate, std::string_view unit);

}  // namespace fabscope::html
