#pragma once

#include "analysis/trace/hdf5_file.h"
#include "plugin/record/summary.h"

namespace fabscope::trace {

/// Writes the windows, and the counts of calls unless events were lost.
void write_windows(Hdf5File& file, const spool::Summary& summary, bool has_all_events);

std::vector<std::int64_t> bytes_by_connection(const spool::Summary& summary);

/// Each counter's rise over the whole run, on the trace's own clock.
std::vector<CounterDeltaRow> whole_run_deltas(const spool::Summary& summary,
                                              const RankTrace& trace);

}  // namespace fabscope::trace
