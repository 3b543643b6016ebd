#pragma once

#include "analysis/render/table.h"
#include "analysis/report.h"

namespace fabscope {

/// A traced program's collectives, by communicator.
Tables traced_tables(const Report& report);

}  // namespace fabscope
