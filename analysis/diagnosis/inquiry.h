// What the searches for causes share, for one phase.
#pragma once

#include "analysis/diagnosis/replay.h"

namespace fabscope::causes {

struct Inquiry {
  const Report& report;
  const Places& places;
  const Phase& phase;
  const std::vector<Passage>& passages;
  const std::vector<Lane>& lanes;
  std::int64_t latency_ns;
  double share_examined;  ///< Of the transfers.
  /// A finding must cost this much.
  Seconds least;
  /// Each search takes out of it what it has found, so that no time is counted twice.
  Replay& replay;
};

/// Ranks that start late, or whose compute overruns, far more than their peers.
std::vector<Finding> find_stragglers(const Inquiry& inquiry);
/// Ranks that keep senders waiting for buffers, or leave what has arrived unread.
std::vector<Finding> find_slow_receivers(const Inquiry& inquiry);
/// Ports whose link went down and came back.
std::vector<Finding> find_link_downs(const Inquiry& inquiry);
/// What made some flows slower than their ports allow.
std::vector<Finding> find_slow_flows(const Inquiry& inquiry);

/// How much longer a passage was under way than its ports needed for all that they carried.
double deficit_ns(const Passage& passage, const Inquiry& inquiry);

}  // namespace fabscope::causes
