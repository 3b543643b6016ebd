#pragma once

#include "analysis/render/table.h"
#include "analysis/report.h"

namespace fabscope {

/// One for each run in the log.
Tables log_tables(const Report& report);

}  // namespace fabscope
