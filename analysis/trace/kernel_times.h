#pragma once

#include "analysis/trace/rank_trace.h"
#include "plugin/record/calls.h"

namespace fabscope::trace {

/// Whether NCCL reported a traced program's call and nothing after it: no kernel and no transfers.
inline bool has_only_its_call(const OperationRow& operation) {
  return !operation.is_emulated() && operation.member != unknown && operation.channels == unknown;
}

/// Adds the kinds of those operations. In an unfinished trace the newest calls may still be waiting
/// for their launch.
void add_unreported_kinds(std::span<const OperationRow> operations, bool may_go_on,
                          std::set<Text>& kinds);

/// Gives a traced program's operations the start and end of their kernels, on the host's clock.
/// `kernels` is by operation. An operation stays untimed if its kernel's times cannot be trusted.
class KernelTimes {
 public:
  /// NCCL 2.27 does not say which tasks are replays, so there the plugin cannot mark stale times.
  KernelTimes(const spool::Calls& calls, bool marks_stale_times)
      : calls_{calls}, marks_stale_times_{marks_stale_times} {}

  /// For each batch of them in turn.
  void time(std::span<OperationRow> operations, std::span<const spool::Kernel> kernels);

 private:
  const spool::Calls& calls_;
  bool marks_stale_times_;
  /// By communicator and member: the first launch whose times were out of order.
  std::map<std::pair<std::uint64_t, std::int32_t>, std::int64_t> disorder_;
};

}  // namespace fabscope::trace
