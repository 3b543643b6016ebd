#pragma once

#include "analysis/render/table.h"
#include "analysis/report.h"

namespace fabscope {

/// Of a run, a plan or a traced program.
Tables collective_tables(const Report& report);
/// JCT and its bounds, if the job has phases.
Tables job_tables(const Report& report);
/// The bytes from rank to rank that the sections ask for.
Tables traffic_tables(const Report& report);

}  // namespace fabscope
