#pragma once

#include "analysis/render/html/chart.h"
#include "analysis/report.h"

namespace fabscope::html {

/// What takes the traces themselves to draw.
struct TraceCharts {
  Chart timeline, times;
  std::vector<Chart> counters;
};

/// A run, or an nccl-tests log.
struct Run {
  std::string name;
  Report report{};
  std::optional<TraceCharts> charts{};
};

}  // namespace fabscope::html
