#pragma once

#include "analysis/analyzers/analyzer.h"

namespace fabscope {

AnalyzerSpec moe_analyzer();

}  // namespace fabscope
