#pragma once

#include "analysis/trace/rank_trace.h"
#include "plugin/record/spool_format.h"

namespace fabscope::trace {

/// Gives a traced program's operations the start and end of their kernels, on the host's clock.
/// `kernels` is by operation. An operation stays untimed if its kernel's times cannot be trusted.
void time_by_kernels(std::vector<OperationRow>& operations,
                     const std::vector<spool::Kernel>& kernels);

}  // namespace fabscope::trace
