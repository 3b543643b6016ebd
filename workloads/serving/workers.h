// What a rank of each pool does between the two barriers.
#pragma once

#include "workloads/serving/kv_links.h"

namespace fabscope::serving {

/// The traffic among an instance's own ranks.
struct Instance {
  /// Enqueues the AllReduces that fall to one of `parts` equal parts of a pass, counted from 0.
  std::optional<Ticket> allreduce(Rank& rank, Stream stream, Bytes size, std::int64_t part,
                                  std::int64_t parts) const {
    std::optional<Ticket> last;
    for (std::int64_t i = allreduces * part / parts; tp && i < allreduces * (part + 1) / parts;
         ++i) {
      last = rank.collective(*tp, stream,
                             {Collective::allreduce, Datatype::bfloat16, input.slice(0, size.count),
                              output.slice(0, size.count)});
    }
    return last;
  }

  /// What a pass's AllReduces add to the compute of an outline.
  [[nodiscard]] Seconds allreduce_time(const Rank& rank, Bytes size) const {
    return outlined ? allreduces * rank.predicted_time(*outlined, Collective::allreduce, size)
                    : Seconds{0};
  }

  Buffer input, output;
  std::int64_t allreduces;    ///< In a pass through the model.
  std::optional<Group> tp{};  ///< Only if it spans hosts.
  std::optional<Group> ep{};
  std::optional<Group> outlined{};  ///< In place of both, where their time counts as compute.
};

/// Takes its requests one at a time as they arrive, chunk by chunk, and sends each layer while it
/// computes the next.
Task prefill(Rank& rank, const Service& service, KvLinks& links, const Instance& instance);
/// Receives caches, and makes tokens in steps for all requests that have theirs.
Task decode(Rank& rank, const Service& service, KvLinks& links, const Instance& instance);

}  // namespace fabscope::serving
