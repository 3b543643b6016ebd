#pragma once

#include "analysis/analyzers/analyzer.h"

namespace fabscope {

AnalyzerSpec training_analyzer();

}  // namespace fabscope
