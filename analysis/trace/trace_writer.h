#pragma once

#include "analysis/trace/spool_reader.h"

namespace fabscope::trace {

/// Writes all of a spool as the trace of `rank`, on rank 0's clock.
void write_trace(SpoolReader& spool, int rank, const std::filesystem::path& path);

}  // namespace fabscope::trace
