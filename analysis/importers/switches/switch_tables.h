#pragma once

#include "analysis/render/table.h"
#include "analysis/report.h"

namespace fabscope {

/// None unless switch counters were imported and sampled.
Tables switch_tables(const Report& report);

}  // namespace fabscope
