#pragma once

#include "analysis/output/table.h"
#include "analysis/report.h"

namespace fabscope {

/// One for each run in the log.
Tables log_tables(const Report& report);

}  // namespace fabscope
