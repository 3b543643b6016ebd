#pragma once

#include "analysis/trace/rank_trace.h"

namespace fabscope::causes {

/// Picks the transfers that show where a rank stopped: those that never completed, the newest that
/// was posted for each connection and tag, and one of each operation that has no end.
class LastTransfers {
 public:
  LastTransfers(int rank, const trace::RankTrace& trace)
      : rank_{rank}, trace_{trace}, is_shown_(trace.operations.size()) {}

  void add(const trace::TransferRow& row);
  std::vector<trace::TransferRow> finish();

 private:
  int rank_;
  const trace::RankTrace& trace_;
  std::vector<bool> is_shown_;  ///< By operation.
  std::vector<trace::TransferRow> rows_;
  std::map<std::pair<std::int32_t, std::int32_t>, trace::TransferRow> newest_;
};

}  // namespace fabscope::causes
