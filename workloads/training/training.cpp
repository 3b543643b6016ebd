#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "workloads/core/workload.h"
#include "workloads/training/memory.h"
#include "workloads/training/step.h"

namespace fabscope::option {
// clang-format off
constexpr Option<std::string> placement{"placement", "The order of the ranks",
    {.fallback = "megatron", .choices = "megatron, rail"}};
constexpr auto steps = iters.meaning_here("Measured steps").by_default("5");
// clang-format on
}  // namespace fabscope::option

namespace fabscope {
namespace training {
namespace {

class Training final : public Workload {
 public:
  explicit Training(const WorkloadInput& input)
      : name_{input.name},
        repeats_{input.options, option::steps},
        settings_{input.options, input.ranks},
        by_rail_{input.options[option::placement] == "rail"},
        is_inferred_{!input.options.has("framework")} {}

  void require_placement(std::span<const int> hosts) const override {
    std::vector<int> counts(hosts.size());
    for (const int host : hosts) ++counts[host];
    std::erase(counts, 0);
    if (by_rail_ && std::ranges::min(counts) != std::ranges::max(counts)) {
      throw InputError{
          "--placement rail needs the same number of ranks on every host. Correct --np."};
    }
  }

  Task run(Rank& rank) const override {
    const std::vector<int> ranks = place(settings_.layout, rank.hosts(), by_rail_);
    Script script = make_step(
        settings_, static_cast<int>(std::ranges::find(ranks, rank.world().index) - ranks.begin()));
    for (Script::NamedGroup& group : script.groups) {
      for (int& member : group.members) member = ranks[member];
    }
    Repeats repeats = repeats_;
    if (rank.is_outline()) repeats.iterations = 1;
    co_await perform(rank, script, repeats, name_);
  }

  [[nodiscard]] Bytes memory_per_rank() const override {
    // Micro-batches are alike, so the fewest that pass through every chunk will do.
    Settings few = settings_;
    few.micro_batches = few.virtual_stages > 1 ? few.layout.pp : 1;
    Bytes maximum{0};
    const Layout& layout = settings_.layout;
    for (int position = 0; position < layout.dp * layout.tp * layout.cp * layout.pp; ++position) {
      if (stand_in(position) == position)
        maximum.count = std::max(maximum.count, make_step(few, position).memory().count);
    }
    return maximum;
  }
  [[nodiscard]] std::optional<Bytes> gpu_memory() const override {
    return training::gpu_memory(settings_);
  }
  [[nodiscard]] std::optional<double> scale() const override { return settings_.scale.factor; }

  /// One step stands for all.
  [[nodiscard]] std::optional<Symmetry> symmetry(std::span<const int> hosts) const override {
    constexpr double max_messages = 1 << 25;
    const Layout layout = settings_.layout;
    const double per_micro_batch =
        6.0 * layout.ep * layout.ep * static_cast<double>(settings_.model.layers.size());
    if (!settings_.loads.empty() && per_micro_batch * settings_.micro_batches > max_messages) {
      throw InputError{
          fmt::format("a plan with a routing takes up to {:.0f} micro-batches here. Give fewer, or "
                      "leave out the "
                      "routing's options for an even load.",
                      std::floor(max_messages / per_micro_batch))};
    }
    const std::vector<int> ranks = place(layout, hosts, by_rail_);
    std::vector<int> positions(ranks.size());
    std::vector<int> stand_ins(ranks.size());
    for (int position = 0; position < std::ssize(ranks); ++position) {
      positions[ranks[position]] = position;
      stand_ins[ranks[position]] = ranks[stand_in(position)];
    }
    return Symmetry{stand_ins,
                    [=](int rank, std::string_view group, int index) {
                      std::vector<int> members = layout.members(group, positions[rank], index);
                      for (int& member : members) member = ranks[member];
                      return members;
                    },
                    repeats_.iterations};
  }

  [[nodiscard]] nlohmann::ordered_json describe() const override {
    const Settings& job = settings_;
    const auto [dp, tp, pp, cp, ep, etp, replicas] = job.layout;
    const char* schedule = job.virtual_stages > 1 ? "interleaved" : "1f1b";
    return {
        {"phase", name_},
        {"workload", workload},
        {"scale", job.scale.factor},
        {"model_type", job.model.type},
        {"parameters", *job.model.parameters},
        {"framework", job.framework.name},
        {setting::replicas, dp},
        {"tp", tp},
        {setting::stages, pp},
        {"cp", cp},
        {"ep", ep},
        {"etp", etp},
        {"dp_replicate", replicas},
        {"zero", job.zero},
        {"recompute", job.recompute},
        {"gradient_datatype", name_of(job.gradient_type)},
        {setting::overlap, job.overlaps},
        {"sequence_parallel", job.sequence_parallel},
        {"schedule", schedule},
        {"virtual_stages", job.virtual_stages},
        {setting::micro_batches, job.micro_batches},
        {setting::micro_batch_size, job.micro_batch_size},
        {setting::context, job.context},
        {"bucket_bytes", job.has_buckets()
                             ? nlohmann::ordered_json(std::llround(
                                   job.bucket * static_cast<double>(size_of(job.gradient_type))))
                             : nullptr},
        {"placement", by_rail_ ? "rail" : "megatron"},
        {"compute_s", job.compute.count() * job.scale.factor},
        {"flops_per_s", job.flops ? nlohmann::ordered_json(*job.flops) : nullptr},
        {"warmup_iterations", repeats_.warmups},
        {"summary",
         fmt::format(
             "{}{}: {} with {} parameters on dp {} x tp {} x pp {} x cp {}, ep {}, ZeRO {}. "
             "A step has {} x {} x {} "
             "tokens per pipeline ({}), and {} of compute{}.",
             job.framework.name, is_inferred_ ? ", as is usual for this layout (--framework)" : "",
             job.model.type, *job.model.parameters, dp, tp, pp, cp, ep, job.zero, job.micro_batches,
             job.micro_batch_size, job.context, schedule, to_text(job.compute * job.scale.factor),
             job.flops ? fmt::format(", derived at {:g} TFLOP/s", *job.flops / 1e12) : "")}};
  }

 private:
  /// One pipeline stands for all, or under an uneven load one for each expert-parallel rank.
  [[nodiscard]] int stand_in(int position) const {
    const Stride experts = settings_.layout.groups(group::ep);
    return position - position % settings_.layout.groups(group::pp).step +
           (settings_.loads.empty() ? 0 : experts.index(position) * experts.step);
  }

  std::string name_;
  Repeats repeats_;
  Settings settings_;
  bool by_rail_;
  bool is_inferred_;
};

}  // namespace
}  // namespace training

WorkloadSpecs training_workloads() {
  return {
      {training::workload, "A training step, from a model and a parallel layout",
       training::Settings::specs() + OptionSpecs{option::placement} + Repeats::specs(option::steps),
       make<training::Training>}};
}

}  // namespace fabscope
