#pragma once

#include <map>
#include <span>
#include <vector>

#include "analysis/trace/rank_trace.h"
#include "workloads/core/units.h"

namespace fabscope {

/// Whether the operation is one end of a message between two pipeline stages. Such a group has
/// one sender and one receiver, so its operations pair up in order.
bool is_pipeline_message(const trace::OperationRow& operation);

/// Plays one training step of all ranks again on paper, with each stage waiting for the messages
/// of its neighbours. One rank's operations alone do not show the bubbles.
class Pipeline {
 public:
  /// `operations` are the step's, from the row `first` on, and `ideal` their times at line rate.
  void add_rank(std::span<const trace::OperationRow> operations, std::int64_t first,
                std::span<const Seconds> ideal);

  struct Step {
    Seconds at_line_rate;
    double bubble;  ///< The share of it in which a rank would idle if the network cost nothing.
  };
  /// Empty if there is no pipeline, or a message lacks its other end.
  [[nodiscard]] std::optional<Step> step() const;

 private:
  /// An operation, with those that just follow it on its stream.
  struct Node {
    enum Role : std::uint8_t { plain, sends, receives };

    Seconds ideal, compute;
    std::uint64_t link;
    std::int32_t after;
    std::uint16_t stream;
    Role role;
  };

  [[nodiscard]] std::optional<Seconds> play(Seconds Node::*time) const;

  std::vector<std::vector<Node>> ranks_;
  Seconds compute_{0};
};

}  // namespace fabscope
