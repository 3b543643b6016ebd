#include "analysis/diagnosis/last_transfers.h"

namespace fabscope::causes {

void LastTransfers::add(const trace::TransferRow& row) {
  if (row.completed_ns == trace::unknown) return rows_.push_back(row);
  if (row.origin == rank_ && row.operation >= 0 && row.operation < std::ssize(is_shown_) &&
      !is_shown_[row.operation] && trace_.operations[row.operation].end_ns == trace::unknown) {
    is_shown_[row.operation] = true;
    rows_.push_back(row);
  }
  if (row.posted_ns == trace::unknown) return;
  trace::TransferRow& newest = newest_.try_emplace({row.connection, row.tag}, row).first->second;
  if (row.sequence > newest.sequence) newest = row;
}

std::vector<trace::TransferRow> LastTransfers::finish() {
  for (const auto& entry : newest_) rows_.push_back(entry.second);
  return std::move(rows_);
}

}  // namespace fabscope::causes
