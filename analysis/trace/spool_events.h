#pragma once

#include "analysis/trace/held_rows.h"
#include "analysis/trace/rank_trace.h"
#include "plugin/record/summary.h"

namespace fabscope::trace {

/// Turns a spool's events into the rows of `phases`, `operations` and `marks`.
class SpoolEvents {
 public:
  /// Its texts are the summary's, which must have all names by the first event.
  explicit SpoolEvents(const spool::Summary& summary) : summary_{summary} {}

  void apply(const spool::Event& event);
  /// The phases below that number have been written.
  void release_phases(std::int64_t end);
  /// After a gap, once all rows have been written. `open` are phases that may have begun in it.
  void resume(std::map<std::int64_t, spool::PhaseBegin> open);

  HeldRows<PhaseRow> phases;
  HeldRows<OperationRow> operations;
  HeldRows<spool::Kernel> kernels;  ///< By operation, with its channels merged.
  std::vector<MarkRow> marks;
  std::vector<PhaseRow> phases_from_gap;           ///< They come before those that are held.
  std::map<std::int64_t, std::int64_t> late_ends;  ///< Of phases that had been written, by row.

 private:
  [[nodiscard]] PhaseRow row_of(const spool::PhaseBegin& begin) const;
  void begin_after_gap(const spool::Event& event);
  std::int32_t phase_row(std::int64_t number);
  void apply(OperationRow& row, const spool::Event& event);
  void apply(OperationRow& row, const spool::Method& method) const;
  void add_kernel(std::int64_t operation, const spool::Kernel& part);
  [[nodiscard]] Text text(spool::Name name) const { return summary_.calls().text(name); }

  const spool::Summary& summary_;
  std::map<std::int64_t, spool::PhaseBegin> open_in_gap_;
  std::map<std::int64_t, std::int64_t> open_phases_;  ///< The rows of those that have been written.
};

}  // namespace fabscope::trace
