// Who sends to whom in a fabric test.
#pragma once

#include <span>
#include <vector>

#include "workloads/job/options.h"

namespace fabscope::fabric {

using Pairs = std::vector<std::pair<int, int>>;

std::vector<int> first_ranks(int count);
/// Each rank of the first half with its like in the second. An odd one out has no pair.
Pairs halves_of(std::span<const int> ranks);
Pairs both_ways(Pairs pairs);

/// The first `--pairs` of the halves, or else the `usual` number.
Pairs read_pairs(const Options& options, int ranks, int usual);
/// The same, by default all, and both ways with `--bidirectional`.
Pairs read_directed_pairs(const Options& options, int ranks);
/// The senders are the last ranks, which are the least likely to share the receiver's host.
Pairs read_incast(const Options& options, int ranks);

/// Sattolo's shuffle, which leaves no rank to itself.
Pairs permutation(int ranks, std::int64_t seed);
/// A tournament by the circle method, first one way and then the other.
int tournament_rounds(int ranks);
Pairs tournament_round(int ranks, int round);

}  // namespace fabscope::fabric
