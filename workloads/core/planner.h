// Runs a workload's ranks together in virtual time. It moves no data: it adds up bytes and ideal
// times, and finds sends without receives.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <unordered_map>

#include "workloads/core/collective.h"
#include "workloads/core/rank.h"

namespace fabscope {

struct PlannedPhase {
  std::string_view name;
  std::int64_t iteration;
  PhaseKind kind;
  int section;
};

struct PlannedOperation {
  int phase;  ///< -1 outside any.
  int group;  ///< -1 for none.
  std::string_view kind, stream, datatype, reduction;
  std::optional<int> root;
  std::optional<std::int64_t> after;
  Bytes size;
  Seconds compute;
  Traffic traffic;  ///< As on the host backend. NCCL may pick an algorithm that sends less.
  Seconds start{0};
  Seconds end{0};
};

struct PlannedGroup {
  std::string_view name;
  std::uint64_t key;
  int size, index;
  std::vector<int> ranks;  ///< Empty for the world.
};

/// What a rank moves in the measured phases of one name, by one kind of operation on one group.
struct PlannedTraffic {
  Traffic total;
  Bytes to_each{0};  ///< Of the other members, by AllToAll.
  /// The rest, by how many places further on in the group its receiver is.
  std::unordered_map<int, std::uint64_t> by_distance;
};

struct RankPlan {
  int rank;
  std::vector<PlannedPhase> phases;
  std::vector<PlannedOperation> operations;  ///< By id.
  std::vector<PlannedGroup> groups;          ///< By id.
  std::vector<std::pair<int, Mark>> marks;   ///< Each with its phase.
  /// By phase name, kind and group.
  std::map<std::tuple<std::string_view, std::string_view, int>, PlannedTraffic> traffic;
  std::shared_ptr<std::set<std::string, std::less<>>> names;  ///< What the views point into.
};

struct PlanDetail {
  /// See `Rank::is_outline`. Messages then take no time, and are not matched.
  bool is_outline = false;
  /// Run only these ranks, in rising order. Each of the others must do just what one of them does,
  /// and exchange no message with them. Empty for all.
  std::vector<int> ranks{};
};

/// `hosts` has each rank's host. Links have no latency, and without a rate take no time at all.
/// Throws std::logic_error if the ranks deadlock or disagree.
std::vector<RankPlan> plan(const std::function<Task(Rank&)>& workload, std::span<const int> hosts,
                           std::optional<BitRate> line_rate, PlanDetail detail = {});

}  // namespace fabscope
