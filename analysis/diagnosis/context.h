// What the searches for causes share, for one phase.
#pragma once

#include "analysis/diagnosis/critical_path.h"

namespace fabscope::causes {

struct Context {
  const Report& report;
  const Places& places;
  const Phase& phase;
  const std::vector<MatchedTransfer>& matches;
  const std::vector<QueuePair>& queue_pairs;
  std::int64_t latency_ns;
  double share_examined;  ///< Of the transfers.
  /// A finding must cost this much.
  Seconds minimum;
  /// Each search takes out of it what it has found, so that no time is counted twice.
  CriticalPathModel& model;
};

/// Ranks that start late, or whose compute overruns, far more than their peers.
std::vector<Finding> find_stragglers(const Context& context);
/// Ranks that keep senders waiting for buffers, or leave what has arrived unread.
std::vector<Finding> find_slow_receivers(const Context& context);
/// Ports whose link went down and came back.
std::vector<Finding> find_link_downs(const Context& context);
/// What made some flows slower than their ports allow.
std::vector<Finding> find_slow_flows(const Context& phase_context);

/// How much longer a matched transfer was under way than its ports needed for all that they
/// carried.
double deficit_ns(const MatchedTransfer& matched, const Context& context);

}  // namespace fabscope::causes
