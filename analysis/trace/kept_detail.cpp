#include "analysis/trace/kept_detail.h"

#include <utility>

namespace fabscope::trace {

void KeptDetail::add_transfers(TimeSpan times) {
  if (times.is_empty()) return;
  if (!transfers_start_ns_) transfers_start_ns_ = times.start_ns + trace_.unix_offset_ns();
  transfers_end_ns_ = times.end_ns + trace_.unix_offset_ns();
}

void KeptDetail::break_transfers() {
  if (transfers_start_ns_ && transfers_end_ns_ != unknown)
    rows_.push_back({"transfers", *transfers_start_ns_, transfers_end_ns_});
  transfers_start_ns_.reset();
}

void KeptDetail::add_operations(std::span<const OperationRow> operations) {
  for (const OperationRow& operation : operations) {
    if (operation.enqueued_ns == unknown) {
      blank_ns_ = called_.end_ns;
      continue;
    }
    called_ = called_ | TimeSpan{operation.enqueued_ns, operation.enqueued_ns + 1};
    if (operation.end_ns != unknown) ended_ns_ = operation.enqueued_ns + 1;
  }
}

void KeptDetail::end_operations(std::int64_t first, std::int64_t end, std::int64_t first_row) {
  const TimeSpan called = std::exchange(called_, {});
  const std::int64_t ended_ns = std::exchange(ended_ns_, unknown);
  const std::int64_t blank_ns = std::exchange(blank_ns_, unknown);
  if (first == end) return;
  operations_ += end - first;
  end_ = end;
  // The rest of the first and last ones' records may lie in the gaps.
  const std::int64_t zero_ns = trace_.integer("clock_zero_unix_ns");
  rows_.push_back({"operations",
                   first == 0 ? unknown : std::max(called.start_ns, blank_ns) + zero_ns,
                   (ended_ns == unknown ? called.end_ns : ended_ns) + zero_ns, first_row, first});
}

std::vector<DetailRow> KeptDetail::finish(std::int64_t made) {
  const auto last = std::ranges::find(rows_.rbegin(), rows_.rend(), "operations", &DetailRow::of);
  // A job that hangs goes on with counters alone.
  if (last != rows_.rend() && end_ >= made) last->end_unix_ns = unknown;
  if (made == 0) rows_.push_back({"operations", unknown, unknown, 0, 0});
  if (transfers_start_ns_) rows_.push_back({"transfers", *transfers_start_ns_, unknown});
  return std::move(rows_);
}

}  // namespace fabscope::trace
