#pragma once

#include "workloads/core/rank.h"

namespace fabscope::testing {

/// Uses the rarer parts of `Rank`, on four ranks: overlapping
/// groups on several streams, per-peer counts, notes, and waking on the first of several things.
/// Checks its data, and throws if anything comes in the wrong order.
Task tour(Rank& rank);

}  // namespace fabscope::testing
