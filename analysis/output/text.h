#pragma once

#include "analysis/report.h"

namespace fabscope {

/// The report for a terminal: warnings, the set-up, a table per phase, the job, and notes.
std::string to_text(const Report& report);

}  // namespace fabscope
