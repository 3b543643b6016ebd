// How a training job's ranks are split among its parallel dimensions.
#pragma once

#include <span>

#include "workloads/core/stride.h"
#include "workloads/input/options.h"
#include "workloads/model/model.h"
#include "workloads/training/schema.h"

namespace fabscope::option {

constexpr Option<int> dp{
    "dp",
    "Data-parallel size",
    {.otherwise = "what the others leave of --np", .min = 1, .max = max_ranks}};
constexpr Option<int> tp{
    "tp", "Tensor-parallel size", {.fallback = "1", .min = 1, .max = max_ranks}};
constexpr Option<int> pp{"pp", "Pipeline stages", {.fallback = "1", .min = 1, .max = max_ranks}};
constexpr Option<int> cp{
    "cp", "Context-parallel size", {.fallback = "1", .min = 1, .max = max_ranks}};
constexpr Option<int> ep{"ep",
                         "Expert-parallel size. It divides the experts",
                         {.fallback = "1", .min = 1, .max = max_ranks}};
constexpr Option<int> etp{"etp",
                          "The experts' own tensor-parallel size",
                          {.otherwise = "as --tp; for torchtitan with --ep, 1",
                           .min = 1,
                           .max = max_ranks,
                           .needs = "a model with experts"}};
constexpr Option<int> dp_replicate{
    "dp-replicate",
    "Replicas of the shards, for hybrid sharding",
    {.fallback = "1", .min = 1, .max = max_ranks, .needs = "gradients that are scattered"}};

}  // namespace fabscope::option

namespace fabscope::training {

/// Positions are in Megatron's order: tp changes fastest, then cp, dp and pp. The experts divide a
/// stage's ranks anew, into etp, ep and edp. Replicas come last in both.
struct Layout {
  /// tp, cp, ep, etp, pp; dp, which spans cp too; edp, the ranks that hold the same experts; and
  /// replicate, those that hold the same shard.
  [[nodiscard]] Stride groups(std::string_view name) const;
  /// Of the group in which a position has `index`. It knows the pipeline's pairs too.
  [[nodiscard]] std::vector<int> members(std::string_view name, int position, int index) const;
  /// The ranks of one stage and replica.
  [[nodiscard]] int shard_ranks() const { return tp * cp * (dp / replicas); }
  /// Whether the experts' weights are kept alike across edp, and not dp.
  [[nodiscard]] bool parts_experts() const { return ep > 1 || etp != tp; }

  int dp, tp, pp, cp, ep, etp;
  int replicas = 1;
};

/// What a layout must divide.
struct Shape {
  const Model& model;
  std::int64_t context;
  int virtual_stages;
  bool sequence_parallel;
  std::optional<std::int64_t> micro_batches;
  bool splits_parallel_experts;  ///< By default, over the tensor-parallel ranks too.
};

/// Throws InputError, with the nearest layout that works, unless it fits the ranks and the shape.
Layout read_layout(const Options& options, int ranks, const Shape& shape);
/// --dp-replicate. Throws InputError.
void read_replicas(const Options& options, Layout& layout);

/// The world rank at each position. For rails, a host holds whole tp groups of neighbouring stages,
/// so that the other groups, and the pipeline's hops between hosts, keep to one place on each.
std::vector<int> place(const Layout& layout, std::span<const int> hosts, bool by_rail);

}  // namespace fabscope::training
