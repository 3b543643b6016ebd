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

/// None unless switch counters were imported and sampled.
Tables switch_tables(const Report& report);

/// Of a run, a plan or a traced program.
Tables collective_tables(const Report& report);
/// JCT and its bounds, if the job has phases.
Tables job_tables(const Report& report);
/// The bytes from rank to rank that the sections ask for.
Tables traffic_tables(const Report& report);

/// One for each run in the log.
Tables log_tables(const Report& report);

}  // namespace fabscope
