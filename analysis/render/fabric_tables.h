#pragma once

#include "analysis/render/table.h"
#include "analysis/report.h"

namespace fabscope {

/// Time inside the node, arrival rates and one-way times.
Tables time_tables(const Report& report);

/// The ports' utilization, and the counters that rose.
Tables port_tables(const std::vector<PortHealth>& all);

/// Whether a counter rises with all traffic, and so tells of no event.
bool counts_plain_traffic(std::string_view counter);

}  // namespace fabscope
