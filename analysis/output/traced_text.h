#pragma once

#include "analysis/report.h"

namespace fabscope {

/// A traced program's collectives: the rows that took most time, by communicator.
std::string describe_traced(const Report& report);

}  // namespace fabscope
