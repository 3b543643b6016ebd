// The traffic of weights and gradients.
#pragma once

#include <span>

#include "workloads/training/step_writer.h"

namespace fabscope::training {

/// A layer, the embedding or the head.
using Module = std::span<const Block>;

/// One of a rank's chunks of the model.
class ChunkWeights {
 public:
  ChunkWeights(StepWriter& step, std::vector<Module> all, bool is_first);

  /// With ZeRO 3, starts to fetch what a pass needs for a module. Returns the actions that do it.
  std::vector<int> gather(std::size_t module, bool is_forward, int micro_batch);
  /// Once the backward pass has left the module. Each bucket goes as soon as it is full.
  void reduce(std::size_t module);
  void await_gradients();
  /// With ZeRO 1 and 2, after the optimizer's step.
  void gather_updated();
  /// The weights that each tensor-parallel rank has whole.
  [[nodiscard]] double replicated() const;

  const std::vector<Module> modules;

 private:
  /// The weights that are kept alike across one group.
  struct Shards {
    const char* group;
    std::vector<std::vector<double>> tensors{};  ///< The rank's, by module.
    std::vector<std::vector<double>> buckets{};  ///< Those that close in each module.
    std::optional<int> last{};                   ///< The latest action.
  };

  void add(std::size_t module, const Block& block);
  void fill_buckets(Shards& shards, bool is_whole) const;
  [[nodiscard]] bool is_root(std::size_t module) const;
  [[nodiscard]] std::vector<double> units(const Shards& shards, std::size_t module) const;

  StepWriter& step_;
  const Settings& settings_;
  std::array<Shards, 2> shards_{{{group::dp}, {group::edp}}};
  std::vector<double> later_;  ///< By module, the weights after it.
  std::optional<int> replicated_sum_;
};

}  // namespace fabscope::training
