#pragma once

#include "analysis/trace/rank_trace.h"

namespace fabscope::trace {

/// Follows what sealing writes, for the table `detail`.
class KeptDetail {
 public:
  explicit KeptDetail(const RankTrace& trace) : trace_{trace} {}

  /// A segment's completions, on the trace's clock.
  void add_transfers(TimeSpan times);
  /// Some are missing before the next.
  void break_transfers();

  /// On the process's own clock.
  void add_operations(std::span<const OperationRow> operations);
  /// Ends the stretch of those with these numbers.
  void end_operations(std::int64_t first, std::int64_t end, std::int64_t first_row);

  [[nodiscard]] std::int64_t operations() const { return operations_; }
  /// Whether any table has more than one stretch.
  [[nodiscard]] bool has_gaps() const { return rows_.size() > 1; }
  /// `made` is how many operations the process has made.
  [[nodiscard]] std::vector<DetailRow> finish(std::int64_t made);

 private:
  const RankTrace& trace_;
  std::vector<DetailRow> rows_;
  std::optional<std::int64_t> transfers_start_ns_ = unknown;  ///< Since when none are missing.
  std::int64_t transfers_end_ns_ = unknown;
  /// Of this stretch's operations: when they were called; the last one that ended; and the one
  /// before the last that is blank.
  TimeSpan called_;
  std::int64_t ended_ns_ = unknown, blank_ns_ = unknown;
  std::int64_t operations_ = 0, end_ = 0;
};

}  // namespace fabscope::trace
