// Reads a stretch of a trace as if it were the whole.
#pragma once

#include "analysis/trace/rank_trace.h"

namespace fabscope::trace {

struct Cut {
  /// In Unix time. It has the operations that were called in it.
  TimeSpan span;
  /// Of an emulated run it has these instead, and the others count as warm-up.
  std::int64_t first_section = 0, first_iteration = 0, last_section = 0, last_iteration = 0;
};

/// From Unix time. An end that is open stays so.
TimeSpan in_trace_time(const RankTrace& trace, TimeSpan span);

/// Whether its detail is too much to hold at once, or has gaps.
bool is_long(const RankTrace& trace);

/// Without a cut, a long trace comes without its detail. The single transfers are those of the
/// newest stretch that has all of them, which `transfers_from_ns` and `transfers_until_ns` then
/// give. Throws as `read_rank_trace` does.
RankTrace read_cut(const std::filesystem::path& path, bool with_operations,
                   const std::optional<Cut>& cut, std::span<const std::string_view> skipped = {});

/// The one with the iterations that have some of their time in the span, by this rank's trace.
Cut cut_by_iterations(const RankTrace& trace, TimeSpan span);

}  // namespace fabscope::trace
