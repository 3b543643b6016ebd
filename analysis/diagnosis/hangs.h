// Why a traced job stands still, from how far each rank has come in each communicator. It needs no
// transfers, so it holds for every transport and for NVLink.
#pragma once

#include "analysis/diagnosis/diagnosis.h"
#include "analysis/trace/rank_trace.h"
#include "plugin/record/status.h"

namespace fabscope::causes {

/// A process that has missed its status for so long has stopped.
inline constexpr std::int64_t missed_status_ns = 3'000'000'000;
/// For a live rank to enter a call that it has made before, and a new one, as at start-up.
inline constexpr std::int64_t routine_patience_ns = 6'000'000'000;
inline constexpr std::int64_t first_patience_ns = 60'000'000'000;

enum class JobState : std::uint8_t {
  running,
  ended,
  dumped,  ///< It is known to have hung, but not for how long.
};

struct Hangs {
  /// The first causes, and not the ranks that wait for them.
  std::vector<Finding> findings;
  /// Some rank is waited for, if perhaps not yet for long. Otherwise a finding has no rank.
  bool has_absentee = false;
};

/// `ranks` rise, and may leave some of the job's out.
Hangs find_hangs(std::span<const spool::Status> ranks, JobState state);

/// The median rank's, if most ranks have one.
std::optional<StepTime> step_time(std::span<const spool::Status> ranks);

/// What its status file would have said when its trace ends.
spool::Status status_of(int rank, const trace::RankTrace& trace, bool has_open_transfers);

}  // namespace fabscope::causes
