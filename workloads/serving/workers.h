// What a rank of each pool does between the two barriers.
#pragma once

#include "workloads/serving/kv_links.h"

namespace fabscope::serving {

/// The MoE traffic of a decode instance.
struct Experts {
  Group group;
  Buffer input, output;
};

/// Takes its requests one at a time as they arrive, and sends each layer while it computes the
/// next.
Task prefill(Rank& rank, const Service& service, KvLinks& links);
/// Receives caches, and makes tokens in steps for all requests that have theirs.
Task decode(Rank& rank, const Service& service, KvLinks& links,
            const std::optional<Experts>& experts);

}  // namespace fabscope::serving
