// A block's compute, and the traffic of its activations.
#pragma once

#include "workloads/training/step_writer.h"

namespace fabscope::training {

class BlockWriter {
 public:
  explicit BlockWriter(StepWriter& step) : step_{step}, settings_{step.settings} {}

  /// `time` is that of the block's forward pass, and `layer` chooses its routing.
  void forward(const Block& block, std::size_t layer, Seconds time);
  /// What recomputation repeats of that.
  void recompute(const Block& block, std::size_t layer, Seconds time);
  void backward(const Block& block, std::size_t layer, Seconds time);
  /// Waits for the experts' traffic that still overlaps.
  void settle() { step_.await(std::exchange(in_flight_, std::nullopt)); }

 private:
  [[nodiscard]] double activations() const;
  void enter_tp(const Block& block);
  void leave_tp(const Block& block);
  void share_keys(const Block& block, Collective kind);
  void run(const Block& block, std::size_t layer, Seconds time);
  void move_tokens(const moe::Load* load, bool dispatches);
  void send(const char* group, Collective kind, Datatype type, double values);

  StepWriter& step_;
  const Settings& settings_;
  std::optional<int> in_flight_;
};

}  // namespace fabscope::training
