#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "workloads/core/workload.h"
#include "workloads/training/step.h"

namespace fabscope::option {
// clang-format off
constexpr Option<int> zero{"zero", "The ZeRO stage", {.fallback = "0", .max = 3,
    .placeholder = "STAGE"}};
constexpr Option<bool> fsdp{"fsdp", "Shard the parameters, as --zero 3 does"};
constexpr Option<bool> sequence_parallel{"sequence-parallel",
    "Split activations over the tensor-parallel ranks"};
constexpr Option<std::int64_t> micro_batches{"micro-batches", "In a step, for each pipeline",
    {.otherwise = "4 for each stage, or 1 without a pipeline", .min = 1, .max = 1 << 16}};
constexpr Option<int> micro_batch_size{"micro-batch-size", "Sequences in a micro-batch",
    {.fallback = "1", .min = 1, .max = 1 << 16}};
constexpr Option<std::string> schedule{"schedule", "The pipeline's schedule",
    {.otherwise = "1f1b, unless there are virtual stages", .choices = "1f1b, interleaved"}};
constexpr Option<int> virtual_stages{"virtual-stages", "Model chunks on a rank",
    {.otherwise = "2 if interleaved, or else 1", .min = 1, .max = 1024}};
constexpr Option<Bytes> bucket_size{"bucket-size", "Of the gradient buckets, before --scale",
    {.fallback = "128M", .needs = "--zero 0 to 2"}};
constexpr Option<Datatype> grad_dtype{"grad-dtype", "The gradients' type",
    {.otherwise = "as --dtype"}};
constexpr Option<std::string> placement{"placement", "The order of the ranks",
    {.fallback = "megatron", .choices = "megatron, rail"}};
constexpr auto steps = iters.meaning_here("Measured steps").by_default("5");
// clang-format on
}  // namespace fabscope::option

namespace fabscope {
namespace training {
namespace {

/// A step's passes through layers, and its buckets, on all stages together.
constexpr double max_passes = 1 << 20;

Datatype read_float(const Options& options, const Option<Datatype>& key, Datatype fallback) {
  const Datatype type = options.given(key).value_or(fallback);
  if (!is_reducible(type))
    options.reject(
        key,
        "8-bit floats are not reduced, and FP8 training still exchanges bfloat16. Leave this out.");
  return type;
}

void read_pipeline(const Options& options, int ranks, Settings& settings) {
  const auto schedule = options.given(option::schedule);
  settings.virtual_stages =
      options.given(option::virtual_stages).value_or(schedule == "interleaved" ? 2 : 1);
  if (schedule && (schedule == "interleaved") != (settings.virtual_stages > 1)) {
    options.reject(option::virtual_stages,
                   "1f1b has one, and interleaved has more. Leave out --schedule.");
  }
  const auto micro_batches = options.given(option::micro_batches);
  settings.layout = read_layout(options, ranks,
                                {settings.model, settings.context, settings.virtual_stages,
                                 settings.sequence_parallel, micro_batches});
  settings.micro_batches =
      static_cast<int>(micro_batches.value_or(settings.layout.pp > 1 ? 4 * settings.layout.pp : 1));
  if (static_cast<double>(settings.micro_batches * settings.model.layers) > max_passes) {
    options.reject(option::micro_batches,
                   fmt::format("the limit for this model is {}.",
                               static_cast<std::int64_t>(max_passes) / settings.model.layers));
  }
}

Settings read_settings(const Options& options, int ranks) {
  Settings settings{read_model(options, "training"), Scale{options}};
  const double weights =
      require_weights(settings.model, options, "Use `allreduce --size` with a size that you know.")
          .total();
  require_top_k(settings.model, options);
  settings.context = options[option::context];
  settings.sequence_parallel = options[option::sequence_parallel];
  read_pipeline(options, ranks, settings);
  settings.zero = options[options[option::fsdp] ? option::zero.by_default("3") : option::zero];
  if (options[option::fsdp] && settings.zero != 3)
    options.reject(option::zero, "--fsdp is stage 3. Give one of the two.");
  settings.micro_batch_size = options[option::micro_batch_size];
  settings.datatype = read_float(options, option::datatype, option::datatype.default_value());
  settings.gradient_type = read_float(options, option::grad_dtype, settings.datatype);
  settings.bucket = option::bucket_size.default_value();
  if (settings.zero == 3) return settings;
  settings.bucket = options[option::bucket_size];
  const double gradients = weights * static_cast<double>(size_of(settings.gradient_type)) *
                           (settings.zero == 2 ? settings.micro_batches : 1) / settings.layout.tp /
                           settings.layout.ep;
  if (const double minimum = gradients / max_passes;
      static_cast<double>(settings.bucket.count) < minimum) {
    options.reject(
        option::bucket_size,
        fmt::format(
            "a step would have over {} buckets. Use {:.0f}K or more; --scale shrinks them too.",
            max_passes, minimum / 1024 + 1));
  }
  return settings;
}

/// Two for each active weight and a causal attention's, in the forward pass, and twice that back.
double flops_per_token(const Settings& settings) {
  const Weights& weights = *settings.model.weights;
  const double attended =
      settings.model.attended_pairs(settings.context) / static_cast<double>(settings.context);
  return 6 * (weights.active + attended * weights.attention_width);
}

class Training final : public Workload {
 public:
  explicit Training(const WorkloadInput& input)
      : name_{input.name},
        repeats_{input.options, option::steps},
        settings_{read_settings(input.options, input.ranks)},
        by_rail_{input.options[option::placement] == "rail"} {
    const Layout& layout = settings_.layout;
    if (const auto given = input.options.given(option::compute)) {
      settings_.compute = *given;
      return;
    }
    flops_ = input.options[option::flops];
    const double tokens = static_cast<double>(settings_.micro_batch_size * settings_.context) *
                          settings_.micro_batches;
    settings_.compute =
        Seconds{tokens * flops_per_token(settings_) / *flops_ / layout.tp / layout.cp / layout.pp};
  }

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
    const Stride pipeline = settings_.layout.groups(group::pp);
    Bytes maximum{0};
    for (const int position : pipeline.members(0))
      maximum.count = std::max(maximum.count, make_step(settings_, position).memory().count);
    return maximum;
  }
  [[nodiscard]] std::optional<double> scale() const override { return settings_.scale.factor; }

  /// One pipeline stands for all, and one step.
  [[nodiscard]] std::optional<Symmetry> symmetry(std::span<const int> hosts) const override {
    const Layout layout = settings_.layout;
    const std::vector<int> ranks = place(layout, hosts, by_rail_);
    std::vector<int> positions(ranks.size());
    std::vector<int> stand_ins(ranks.size());
    for (int position = 0; position < std::ssize(ranks); ++position) {
      positions[ranks[position]] = position;
      stand_ins[ranks[position]] = ranks[position - position % layout.groups(group::pp).step];
    }
    return Symmetry{stand_ins,
                    [=](int rank, std::string_view group, int distance) {
                      return ranks[layout.groups(group).neighbour(
                          positions[rank], group == "pp-backward" ? -1 : distance)];
                    },
                    repeats_.iterations};
  }

  [[nodiscard]] nlohmann::ordered_json describe() const override {
    const Settings& job = settings_;
    const auto [dp, tp, pp, cp, ep] = job.layout;
    const char* schedule = job.virtual_stages > 1 ? "interleaved" : "1f1b";
    return {{"phase", name_},
            {"workload", workload},
            {"scale", job.scale.factor},
            {"model_type", job.model.type},
            {"parameters", *job.model.parameters},
            {"dp", dp},
            {"tp", tp},
            {setting::stages, pp},
            {"cp", cp},
            {"ep", ep},
            {"zero", job.zero},
            {"sequence_parallel", job.sequence_parallel},
            {"schedule", schedule},
            {"virtual_stages", job.virtual_stages},
            {"micro_batches", job.micro_batches},
            {"micro_batch_size", job.micro_batch_size},
            {"context", job.context},
            {"bucket_bytes", job.zero == 3 ? nullptr : nlohmann::ordered_json(job.bucket.count)},
            {"placement", by_rail_ ? "rail" : "megatron"},
            {"compute_s", job.compute.count() * job.scale.factor},
            {"flops_per_s", flops_ ? nlohmann::ordered_json(*flops_) : nullptr},
            {"warmup_iterations", repeats_.warmups},
            {"summary",
             fmt::format("{} with {} parameters on dp {} x tp {} x pp {} x cp {}, ep {}, ZeRO {}. "
                         "A step has {} x {} x {} "
                         "tokens per pipeline ({}), and {} of compute{}.",
                         job.model.type, *job.model.parameters, dp, tp, pp, cp, ep, job.zero,
                         job.micro_batches, job.micro_batch_size, job.context, schedule,
                         to_text(job.compute * job.scale.factor),
                         flops_ ? fmt::format(", derived at {:g} TFLOP/s", *flops_ / 1e12) : "")}};
  }

 private:
  std::string name_;
  Repeats repeats_;
  Settings settings_;
  bool by_rail_;
  std::optional<double> flops_;
};

}  // namespace
}  // namespace training

WorkloadSpecs training_workloads() {
  using namespace option;
  const OptionSpecs own{
      model,
      dp,
      tp,
      pp,
      cp,
      ep,
      zero,
      fsdp,
      sequence_parallel,
      context.meaning_here("Tokens in a sequence"),
      micro_batch_size,
      micro_batches,
      schedule,
      virtual_stages,
      bucket_size,
      datatype.meaning_here("The type of activations and weights"),
      grad_dtype,
      placement,
      compute.meaning_here("A mean rank's forward and backward time in a step, before --scale")
          .by_default("")
          .or_else("from the model and --flops"),
      flops,
      scale};
  return {{training::workload, "A training step, from a model and a parallel layout",
           own + Repeats::specs(steps), make<training::Training>}};
}

}  // namespace fabscope
