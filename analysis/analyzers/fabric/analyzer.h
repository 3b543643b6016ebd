#pragma once

#include "analysis/analyzers/analyzer.h"

namespace fabscope {

AnalyzerSpec fabric_analyzer();

}  // namespace fabscope
