#pragma once

#include "analysis/render/html/chart.h"

namespace fabscope::html {

/// The picture and its legend. The page's style sheet gives the colours.
std::string draw(const Chart& chart);

}  // namespace fabscope::html
