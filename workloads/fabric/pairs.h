// Who sends to whom in a fabric test. The two of a pair are on different hosts and on one rail, or
// with --cross-rails on different rails. On a single host each rank stands for one.
#pragma once

#include <span>
#include <vector>

#include "workloads/core/cluster.h"
#include "workloads/core/common_options.h"
#include "workloads/input/options.h"

namespace fabscope::option {

constexpr Option<int> pairs{"pairs", "How many pairs of ranks", {.otherwise = "all"}};
constexpr Option<bool> bidirectional{"bidirectional", "Send both ways at once"};
constexpr Option<int> senders{"senders",
                              "How many ranks send to --root, counted from the last",
                              {.otherwise = "all that reach it"}};
constexpr auto receiver = root.meaning_here("The receiver");

}  // namespace fabscope::option

namespace fabscope::fabric {

using Pairs = std::vector<std::pair<int, int>>;

std::vector<int> first_ranks(int count);
/// On each rail, each of `members` in the first half of the hosts with its like in the second. An
/// odd one out has no pair.
Pairs halves_of(const Cluster& cluster, std::span<const int> members);
Pairs halves_of(const Cluster& cluster);
Pairs both_ways(Pairs pairs);

/// The first `--pairs` of the halves, or else all.
Pairs read_pairs(const Options& options, const Cluster& cluster,
                 const Option<int>& count = option::pairs);
/// All by default, and both ways with `--bidirectional`.
Pairs read_directed_pairs(const Options& options, const Cluster& cluster);
/// The senders are on the receiver's rail, from the last host on. With --cross-rails the other
/// rails' follow.
Pairs read_incast(const Options& options, const Cluster& cluster);

/// One random cycle on each rail.
Pairs permutation(const Cluster& cluster, std::int64_t seed);
/// A tournament by the circle method, first one way and then the other.
int rounds_among(int count);
Pairs round_among(int count, int round);
/// The same on each rail.
int tournament_rounds(const Cluster& cluster);
Pairs tournament_round(const Cluster& cluster, int round);

}  // namespace fabscope::fabric
