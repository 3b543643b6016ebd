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
                         "Expert-parallel size. It divides the experts, and dp x cp",
                         {.fallback = "1", .min = 1, .max = max_ranks}};

}  // namespace fabscope::option

namespace fabscope::training {

/// Positions are in Megatron's order: tp changes fastest, then cp, dp and pp. Expert parallelism
/// takes its ranks from cp and dp.
struct Layout {
  /// tp, cp, ep, pp; dp, which spans cp too; and edp, the ranks that hold the same experts.
  [[nodiscard]] Stride groups(std::string_view name) const;

  int dp, tp, pp, cp, ep;
};

/// What a layout must divide.
struct Shape {
  const Model& model;
  std::int64_t context;
  int virtual_stages;
  bool sequence_parallel;
  std::optional<std::int64_t> micro_batches;
};

/// Throws InputError, with the nearest layout that works, unless it fits the ranks and the shape.
Layout read_layout(const Options& options, int ranks, const Shape& shape);

/// The world rank at each position. For rails, a host holds whole tp groups of neighbouring stages,
/// so that the other groups, and the pipeline's hops between hosts, keep to one place on each.
std::vector<int> place(const Layout& layout, std::span<const int> hosts, bool by_rail);

}  // namespace fabscope::training
