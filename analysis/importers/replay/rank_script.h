#pragma once

#include "analysis/trace/rank_trace.h"
#include "workloads/replay/recorded_job.h"

namespace fabscope {

/// What one rank's trace says that it did. Only the other ranks' can complete it: its groups have
/// no members yet, and the emulator's messages name their peers by world rank.
struct RankScript {
  struct Membership {
    std::uint64_t communicator;
    int ranks, member;
  };

  /// Throws InputError. Counts what it cannot run again in `left_out`.
  RankScript(const trace::RankTrace& trace, std::map<std::string, std::int64_t>& left_out);

  bool is_emulated;
  Script script;
  std::vector<Membership> groups;  ///< As the script's.
  /// The section and iteration that each of the script's iterations was.
  std::vector<std::pair<std::int32_t, std::int64_t>> iterations;
};

}  // namespace fabscope
