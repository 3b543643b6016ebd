#pragma once

#include "analysis/report.h"

namespace fabscope {

/// The document of `analyze --json` and `plan --json`.
std::string to_json(const Report& report);

}  // namespace fabscope
