// A phase's traffic by pair of ports, and which of it was slow.
#pragma once

#include "analysis/diagnosis/context.h"
#include "analysis/diagnosis/signals.h"

namespace fabscope::causes {

struct Flow {
  int from, to, tx, rx;
  std::vector<const MatchedTransfer*> matches{};
  double bytes = 0, busy_ns = 0, deficit_ns = 0, unread_ns = 0;
  bool is_slow = false;
  bool is_explained = false;

  /// Of its time under way, what its ports did not need.
  [[nodiscard]] double idle_share() const { return deficit_ns / busy_ns; }
};

using Flows = std::vector<const Flow*>;

/// A finding, and the flows whose slowness it explains.
struct Candidate {
  Finding finding;
  Flows flows;
  /// Whether it stalls them now and then, each at its own time, rather than slows them together.
  bool stalls = false;
};

struct FlowContext : Context {
  Flows all;
  Flows slow;  ///< Those that are not yet explained.
  std::vector<Signals> signals;

  [[nodiscard]] Finding finding_at(Cause cause, int port, const Flows& flows) const;
  /// How fast their ports ran in the operations that were slow, as a share of what they can.
  [[nodiscard]] double rate_fraction(const Flows& flows) const;
  /// Like "24% of line rate".
  [[nodiscard]] std::string pace(const Flows& flows) const;
};

/// Each of these explains some of the slow flows, or none.
std::optional<Candidate> pause_candidate(const FlowContext& context);
std::optional<Candidate> queue_pair_candidate(const FlowContext& context);
std::optional<Candidate> port_candidate(const FlowContext& context);
std::optional<Candidate> fabric_candidate(const FlowContext& context);

double sum_of(const Flows& flows, double Flow::*what);
inline double idle_share(const Flows& flows) {
  return sum_of(flows, &Flow::deficit_ns) / sum_of(flows, &Flow::busy_ns);
}
/// Like "1 to 2, 2 to 3 and 4 more".
std::string name_flows(const Flows& flows);
/// Whether the receivers read the data as it came, so that they and their CPUs were not the limit.
bool hosts_kept_up(const Flows& flows);
/// Whether the flows' senders sent again often enough for that to be what slowed them.
bool retransmissions_matter(const FlowContext& context, const Flows& flows);
/// Like "Their senders retransmitted 12 times, for 0.5% of their packets."
std::string describe_retransmissions(const FlowContext& context, const Flows& flows);

}  // namespace fabscope::causes
