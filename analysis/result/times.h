#pragma once

#include "workloads/core/units.h"

namespace fabscope {

struct TimeStatistics {
  Seconds mean, p50, p95, p99, max;
};

}  // namespace fabscope
