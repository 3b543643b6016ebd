// The tables of a trace that are too long to hold: `transfers` and `shares`.
#pragma once

#include <span>

#include "analysis/trace/rank_trace.h"

namespace fabscope::trace {

using ReadTransfers = decltype(RankTrace::read_transfers);

/// Those of the file that `trace` came from, which is opened anew at each call. The `skipped`
/// columns of `transfers` are not read, and their names must outlive the result.
ReadTransfers single_transfers_of(const std::filesystem::path& path, const RankTrace& trace,
                                  std::span<const std::string_view> skipped = {});

/// A key for the connection and queue pair of a transfer or a share.
template <typename Row>
std::uint64_t queue_pair_key(const Row& row) {
  return static_cast<std::uint64_t>(row.connection) << 32 |
         static_cast<std::uint32_t>(row.queue_pair);
}

}  // namespace fabscope::trace
