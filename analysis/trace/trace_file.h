// The last steps of writing a trace, whether it comes from a spool or from the simulator.
#pragma once

#include "analysis/trace/hdf5_file.h"

namespace fabscope::trace {

/// The emulator enqueues far ahead, so its phases last from their first operation's start to their
/// last one's end. A phase with an operation that is unfinished, or may be lost, has no end.
void time_phases(RankTrace& trace);

/// Puts the times of all tables but the transfers and their sums on another clock.
void move_times(RankTrace& trace, const std::function<std::int64_t(std::int64_t)>& move);

/// Adds those tables and the attributes to a file that has the transfers and their sums.
void finish_file(Hdf5File& file, RankTrace& trace);

}  // namespace fabscope::trace
