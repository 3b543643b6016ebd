#pragma once

#include "analysis/analyzers/analyzer.h"

namespace fabscope {

AnalyzerSpec serving_analyzer();

}  // namespace fabscope
