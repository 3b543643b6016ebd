#pragma once

#include "analysis/trace/rank_trace.h"
#include "plugin/record/spool_format.h"

namespace fabscope::trace {

/// Whether NCCL reported a traced program's call and nothing after it: no kernel and no transfers.
inline bool has_only_its_call(const OperationRow& operation) {
  return !operation.is_emulated() && operation.member != unknown && operation.channels == unknown;
}

/// The kinds of those operations, like "allgather, allreduce".
std::string unreported_kinds(const RankTrace& trace);

/// Gives a traced program's operations the start and end of their kernels, on the host's clock.
/// `kernels` is by operation. An operation stays untimed if its kernel's times cannot be trusted.
void time_by_kernels(RankTrace& trace, const std::vector<spool::Kernel>& kernels);

}  // namespace fabscope::trace
