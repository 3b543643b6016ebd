// All that the analysis takes from one rank's trace. The single transfers are read once, and only a
// bounded pick of them is kept, so a reading can be made in another process and sent back.
#pragma once

#include "analysis/analyzers/common/timed_ends.h"
#include "analysis/diagnosis/picked.h"
#include "analysis/trace/cut.h"
#include "analysis/windows/overview.h"

namespace fabscope::reading {

/// No figure needs these columns of `transfers`.
inline constexpr std::array<std::string_view, 3> unused_columns{"device", "channel", "gpu"};

struct Request {
  int rank = 0;
  bool with_operations = false;  ///< And a pick of the single transfers.
  causes::Wants diagnosis;
  std::vector<SampleLimits> one_way;
  std::optional<trace::Cut> cut;
  bool with_overview = false;
  TimeSpan windows;  ///< Those in it are summed.

  void serialize(auto& archive) {
    archive(rank, with_operations, diagnosis, one_way, cut, with_overview, windows);
  }
};

struct Reading {
  bool has_trace = false;
  bool has_transfers = false;
  std::string damage;  ///< Why one of those is missing.
  trace::RankTrace trace;
  causes::Picked diagnosis;
  std::vector<TimedPhase> one_way;
  /// By operation, up to the last ping-pong that has one: the NIC's stamp of its last transfer.
  std::vector<std::int64_t> nic_stamps;
  windows::RankOverview overview;

  void serialize(auto& archive) {
    archive(has_trace, has_transfers, damage, trace, diagnosis, one_way, nic_stamps, overview);
  }
};

/// What `load` or the transfers throw becomes the reading's `damage`.
Reading read(const Request& request, const std::function<trace::RankTrace()>& load);

/// Reads some ranks, and hands each reading to `take` in their order. It may `ask` some ranks
/// ahead.
using ReadRanks =
    std::function<void(const std::vector<int>& ranks, const std::function<Request(int rank)>& ask,
                       const std::function<void(int rank, Reading&)>& take)>;

}  // namespace fabscope::reading
