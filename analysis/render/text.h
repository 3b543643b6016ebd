#pragma once

#include "analysis/report.h"

namespace fabscope {

/// Names and their values.
using Facts = std::vector<std::pair<std::string, std::string>>;

/// What ran, on what, and how it was timed.
Facts setup_facts(const Report& report);

/// The report for a terminal: the verdict, warnings and findings; then the set-up, the main tables
/// and notes. The details are the gap, the transfers' times and the ports.
std::string to_text(const Report& report, bool with_details = false);

}  // namespace fabscope
