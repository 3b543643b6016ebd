// What the searches for causes share, for one phase.
#pragma once

#include "analysis/diagnosis/critical_path.h"
#include "analysis/diagnosis/thresholds.h"

namespace fabscope::causes {

struct Context {
  const Report& report;
  const Places& places;
  const Graph& graph;
  const Clocks& clocks;
  const Phase& phase;
  const std::vector<MatchedTransfer>& matches;
  const std::vector<QueuePair>& queue_pairs;
  std::int64_t latency_ns, round_trip_ns;
  double share_examined;  ///< Of the transfers.
  /// A finding must cost this much, however short the phase.
  Seconds minimum;
  /// What has been charged to a cause is taken out of it, so that no time is counted twice.
  CriticalPathModel& model;
};

/// A cause, and what it added to each step.
struct Candidate {
  enum class Delays {
    add_up,
    overlap,   ///< A step has only the longest of those of its slow paths.
    by_design  ///< They overlap too, and would stay if all faults were mended.
  };

  Finding finding;
  CriticalPathModel::Times gaps, works;
  Delays delays = Delays::add_up;
  Seconds max_lost = Seconds::max();
  bool may_be_symptom = false;  ///< Of another cause.
};
using Candidates = std::vector<Candidate>;

/// Gives each its cost and its time, and returns those that cost enough.
std::vector<Finding> charge(const Context& context, Candidates candidates);

/// Hosts whose processes stood still.
Candidates find_host_stalls(const Context& context);
/// Ranks that start late, or whose compute overruns, far more than their peers.
Candidates find_stragglers(const Context& context);
/// Ranks that keep senders waiting for buffers, or leave what has arrived unread.
Candidates find_slow_receivers(const Context& context);
/// What made some transfers slower than their ports allow.
Candidates find_network_causes(const Context& context);

/// How much longer a matched transfer was under way than its ports needed for all that they
/// carried.
double deficit_ns(const MatchedTransfer& matched, const Context& context);

}  // namespace fabscope::causes
