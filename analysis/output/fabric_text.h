#pragma once

#include "analysis/report.h"

namespace fabscope {

/// The tables below the job's: where time was spent, one-way times, and the ports' counters.
std::string describe_fabric(const Report& report);

}  // namespace fabscope
