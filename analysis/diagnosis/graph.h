// The cluster's links, as far as a topology, known paths and the switches' counters tell them.
#pragma once

#include "analysis/diagnosis/drain.h"
#include "analysis/diagnosis/signals.h"
#include "workloads/planning/topology_file.h"

namespace fabscope::causes {

/// One direction of a cable. An even link leads up, and the next one back down. Port p sends on
/// link 2p, and the links between switches follow those of the ports.
struct Link {
  std::string from, to;  ///< Switches; empty at a port, and where the switch is not known.
  int port = none;
  double bytes_per_ns = 0;  ///< Of payload; 0 if unknown.
  std::optional<SlowDrain>
      slow_drain{};  ///< At any time of the run, and whether or not it was held back.
};

/// What its two ends counted of a link in a phase.
struct LinkSignals {
  double bytes = 0;
  double held_ns = 0;  ///< By pauses, or for lack of credit.
  bool is_held_known = false;
  double errors = 0, drops = 0, marks = 0, downs = 0, watchdog_trips = 0;
  double queue_bytes = 0;           ///< The deepest that was seen at its start,
  std::optional<Seconds> interval;  ///< in readings so far apart.
  double backlog_ns = 0;            ///< The time with a queue, going by them.
  bool is_of_switch = false;        ///< The switch at its start has counted.
};

class Graph {
 public:
  struct Hop {
    int link;
    double share;  ///< Of the bytes between the two ports.
  };

  /// `scenario` may be null. All three must outlive it.
  Graph(const Places& places, const Scenario* scenario, const Switches& switches);

  /// `telemetry` is what `switches` was made from.
  void find_slow_drains(const SwitchTelemetry& telemetry, Interval run);

  [[nodiscard]] const std::vector<Link>& links() const { return links_; }
  [[nodiscard]] bool leaves_host(int link) const {
    return links_[link].port != none && link % 2 == 0;
  }
  /// Between the switches. Empty if there is none, or it is not known.
  [[nodiscard]] std::span<const Hop> path(int tx, int rx) const;
  /// Empty if it is not known.
  [[nodiscard]] const std::string& leaf_of(int port) const { return links_[2L * port].to; }
  [[nodiscard]] bool is_leaf(const std::string& name) const { return leaves_.contains(name); }
  /// Whether there may be a link between the two ports that no path names.
  [[nodiscard]] bool hides_links(int tx, int rx) const {
    return (leaf_of(tx).empty() || leaf_of(tx) != leaf_of(rx)) && path(tx, rx).empty();
  }
  /// Whether a switch has less capacity upward than downward, if the topology says.
  [[nodiscard]] std::optional<bool> is_oversubscribed() const;
  /// Whether the topology says that switches choose paths by their load, and not by a hash.
  [[nodiscard]] bool is_adaptive() const {
    return scenario_ && scenario_->balancing != PathChoice::ecmp;
  }

  /// By link. `ports` are the NICs' own.
  [[nodiscard]] std::vector<LinkSignals> signals(const std::string& phase,
                                                 const std::vector<Signals>& ports) const;
  /// At the first of the links, which are one cable's or one host's.
  [[nodiscard]] Finding finding_at(Cause cause, const std::vector<int>& links) const;
  [[nodiscard]] std::vector<Cable> cables() const;

 private:
  void add_topology();
  int add_cable(const std::string& lower, const std::string& upper, double bytes_per_ns);
  /// The link on which that port of a switch sends, or `none`.
  int link_at(const SwitchCounter& counter);

  const Places& places_;
  const Scenario* scenario_;
  std::vector<Link> links_;
  std::map<std::pair<std::string, std::string>, int> by_ends_;
  std::set<std::string> switches_, leaves_;
  std::map<std::string, int> ports_by_name_;
  std::map<std::pair<int, int>, std::vector<Hop>> paths_;  ///< By the ports' owners.
  std::vector<std::pair<const SwitchCounter*, int>> counters_;
};

}  // namespace fabscope::causes
