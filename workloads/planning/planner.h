// Runs a workload's ranks together in virtual time. It moves no data: it adds up bytes, has a
// `Carrier` give the times, and finds sends without receives.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <unordered_map>

#include "workloads/planning/carrier.h"

namespace fabscope {

struct PlannedPhase {
  std::string_view name;
  std::int64_t iteration;
  PhaseKind kind;
  int section;
  Seconds start;
};

struct PlannedOperation {
  int phase;  ///< -1 outside any.
  int group;  ///< -1 for none.
  std::string_view kind, stream, datatype, reduction;
  std::optional<int> root;
  std::optional<std::int64_t> after;
  Bytes size;
  Seconds compute;
  Traffic messages;  ///< To and from other ranks.
  Traffic fabric;    ///< Without what another rank's NIC sends for it.
  std::optional<Algorithm> algorithm;
  /// Negative until it has happened.
  Seconds enqueued{0}, start{-1}, end{-1};
};

/// What another rank's NIC sends for an operation.
struct RelayedBytes {
  std::int64_t operation;
  int carrier;
  Bytes bytes;
};

struct PlannedGroup {
  std::string_view name;
  std::uint64_t key;
  int size, index;
  std::vector<int> ranks;  ///< Empty for the world.
  GroupShape shape{};
};

/// What a rank moves in the measured phases of one name, by one kind of operation on one group.
struct PlannedTraffic {
  /// The sums of its `Contribution`s, by algorithm and root.
  std::map<std::pair<Algorithm, std::optional<int>>, std::uint64_t> contributions;
  /// Messages, by how many places further on in the group their receiver is.
  std::unordered_map<int, std::uint64_t> by_distance;
};

struct RankPlan {
  int rank;
  std::vector<PlannedPhase> phases;
  std::vector<PlannedOperation> operations;  ///< By id.
  std::vector<PlannedGroup> groups;          ///< By id.
  std::vector<std::pair<int, Mark>> marks;   ///< Each with its phase.
  std::vector<RelayedBytes> relayed;
  bool has_ended = false;
  /// By phase name, kind and group.
  std::map<std::tuple<std::string_view, std::string_view, int>, PlannedTraffic> traffic;
  std::shared_ptr<std::set<std::string, std::less<>>> names;  ///< What the views point into.
};

struct PlanDetail {
  bool is_outline = false;  ///< See `Rank::is_outline`.
  /// Run only these ranks, in rising order. Each of the others must do just what one of them does,
  /// and is always ready for its messages. Empty for all.
  std::vector<int> ranks{};
  Slowdowns slowdowns{};
  bool may_stop = false;  ///< A fault may keep the ranks from their end.
};

/// Throws std::logic_error if the ranks deadlock or disagree.
std::vector<RankPlan> plan(const std::function<Task(Rank&)>& workload, const Cluster& cluster,
                           Carrier& carrier, PlanDetail detail = {});

/// The sum of the sections' times.
Seconds measured_time(std::span<const RankPlan> plans);

}  // namespace fabscope
