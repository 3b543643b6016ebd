#include "workloads/training/settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "workloads/input/text.h"
#include "workloads/moe/settings.h"

namespace fabscope::option {
// clang-format off
constexpr Option<int> zero{"zero", "The ZeRO stage", {.otherwise = "3 for torchtitan and fsdp2, or else 0", .max = 3,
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
    {.otherwise = "the framework's", .min = 1, .needs = "--zero 0 to 2, or DeepSpeed"}};
constexpr Option<Datatype> grad_dtype{"grad-dtype", "The gradients' type",
    {.otherwise = "as --dtype for ddp and deepspeed, or else float32"}};
constexpr Option<std::string> framework{"framework", "Whose traffic to send",
    {.otherwise = "the one that fits the layout",
    .choices = "megatron, torchtitan, fsdp2, ddp, deepspeed"}};
constexpr Option<std::string> recompute{"recompute", "What the backward pass computes again",
    {.otherwise = "selective for torchtitan, or else none", .choices = "none, selective, full"}};
constexpr Option<bool> no_sync{"no-sync", "Reduce gradients once a step, at ZeRO 2 and 3 too"};
constexpr Option<std::string> reshard{"reshard", "Gathered weights are dropped after each",
    {.otherwise = "step with a pipeline, or else forward", .choices = "forward, backward, step",
    .needs = "--zero 3"}};
constexpr Option<std::string> stage_layers{"stage-layers",
    "The layers of each chunk in the pipeline's order, such as 7,9,9,7",
    {.otherwise = "even", .placeholder = "LIST"}};
constexpr Option<Datatype> dispatch_dtype{"dispatch-dtype", "Of the experts' dispatch: bf16 or fp8",
    {.fallback = "bfloat16", .needs = "--ep"}};
// clang-format on
}  // namespace fabscope::option

namespace fabscope::training {
namespace {

/// A step's passes through layers, on all stages together.
constexpr std::int64_t max_passes = 1 << 20;

Datatype read_float(const Options& options, const Option<Datatype>& key, Datatype fallback) {
  const Datatype type = options.given(key).value_or(fallback);
  if (!is_reducible(type))
    options.reject(
        key,
        "8-bit floats are not reduced, and FP8 training still exchanges bfloat16. Leave this out.");
  return type;
}

std::optional<int> given_zero(const Options& options) {
  const auto zero = options.given(option::zero);
  if (!options[option::fsdp]) return zero;
  if (zero.value_or(3) != 3)
    options.reject(option::zero, "--fsdp is stage 3. Give one of the two.");
  return 3;
}

Framework read_framework(const Options& options) {
  const int zero = given_zero(options).value_or(0);
  const bool splits_model = std::max({options[option::tp], options[option::pp], options[option::cp],
                                      options[option::ep]}) > 1;
  const char* fitting = zero == 3                   ? (splits_model ? "torchtitan" : "fsdp2")
                        : zero == 2                 ? "deepspeed"
                        : zero == 1 || splits_model ? "megatron"
                                                    : "ddp";
  return *std::ranges::find(frameworks, options.given(option::framework).value_or(fitting),
                            &Framework::name);
}

std::vector<int> read_first_layers(const Options& options, const Settings& settings) {
  const int chunks = settings.layout.pp * settings.virtual_stages;
  const auto layers = static_cast<int>(settings.model.layers.size());
  const auto parse = [&](const std::string& list) {
    std::vector<int> firsts{0};
    for (const std::string& item : split(list))
      firsts.push_back(std::min(firsts.back(), layers + 1) +
                       static_cast<int>(parse_integer(item, 0, layers)));
    if (std::ssize(firsts) == chunks + 1 && firsts.back() == layers) return firsts;
    throw InputError{fmt::format("give {} counts that add up to the {} layers.", chunks, layers)};
  };
  if (auto given = options.get(option::stage_layers.name, parse)) return std::move(*given);
  const int ends = settings.framework.counts_ends || chunks > layers ? 1 : 0;
  const auto [share, rest] = std::div(layers + 2 * ends, chunks);
  std::vector<int> firsts(chunks + 1);
  for (int chunk = 0; chunk <= chunks; ++chunk)
    firsts[chunk] = std::clamp(chunk * share + std::min(chunk, rest) - ends, 0, layers);
  return firsts;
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
  settings.layout = read_layout(
      options, ranks,
      {settings.model, settings.context, settings.virtual_stages, settings.sequence_parallel,
       micro_batches, settings.framework.splits_parallel_experts});
  settings.micro_batches =
      static_cast<int>(micro_batches.value_or(settings.layout.pp > 1 ? 4 * settings.layout.pp : 1));
  if (const std::int64_t limit = max_passes / std::ssize(settings.model.layers);
      settings.micro_batches > limit) {
    options.reject(option::micro_batches, fmt::format("the limit for this model is {}.", limit));
  }
  settings.first_layers = read_first_layers(options, settings);
}

void read_data_parallelism(const Options& options, Settings& settings) {
  const Framework& framework = settings.framework;
  settings.zero = given_zero(options).value_or(framework.zero);
  if (settings.zero < framework.min_zero || settings.zero > framework.max_zero) {
    options.reject(option::framework,
                   fmt::format("{} has no ZeRO stage {}. Leave out one of the two.", framework.name,
                               settings.zero));
  }
  settings.gradient_type =
      read_float(options, option::grad_dtype,
                 framework.has_fp32_gradients ? Datatype::float32 : settings.datatype);
  if (settings.scatters()) read_replicas(options, settings.layout);
  // A pipeline's schedule keeps a stage's weights whole, and its gradients, until the step ends.
  const bool keeps_whole = settings.zero == 3 && settings.layout.pp > 1;
  settings.reduces_once = options[option::no_sync] || settings.zero < 2 || keeps_whole;
  if (settings.zero == 3)
    settings.reshard = options.given(option::reshard).value_or(keeps_whole ? "step" : "forward");
  if (!settings.has_buckets()) return;
  const auto element = static_cast<double>(size_of(settings.gradient_type));
  const auto given = options.given(option::bucket_size);
  settings.bucket = given ? static_cast<double>(given->count) / element
                          : std::max({framework.bucket_bytes / element, framework.bucket_values,
                                      framework.bucket_values_per_rank * settings.layout.dp});
  settings.first_bucket = given || framework.first_bucket_bytes == 0
                              ? settings.bucket
                              : framework.first_bucket_bytes / element;
}

void read_experts(const Options& options, Settings& settings) {
  constexpr int max_routings = 4;
  const Model& model = settings.model;
  if (settings.layout.ep == 1) return;
  settings.overlaps = options[option::overlap];
  if (settings.overlaps && settings.micro_batches < 2)
    options.reject(option::overlap, "it takes two micro-batches. Give --micro-batches 2 or more.");
  moe::RoutingSettings routing{
      .ranks = settings.layout.ep,
      .experts = static_cast<int>(*model.experts),
      .top_k = static_cast<int>(*model.top_k),
      .tokens = static_cast<int>(std::min<double>(settings.own_tokens(), INT32_MAX))};
  settings.token_shape =
      moe::read_shape(options, routing, model.routed_width, option::dispatch_dtype);
  if (std::ranges::none_of(moe::routing_options(),
                           [&](const OptionSpec& spec) { return options.has(spec); }))
    return;
  if (routing.ranks > 1024 || routing.experts > 4096)
    options.reject(option::ep, "a routing takes up to 1024 ranks and 4096 experts. Leave it out.");
  const moe::Routing drawn{moe::read_routing(options, &model, routing)};
  for (int i = 0; i < routing.affordable(max_routings); ++i)
    settings.loads.emplace_back(drawn, i, settings.token_shape);
}

/// Two operations for each product in the forward pass, and twice that back. Recomputation repeats
/// the layers' forward pass.
void derive_compute(Settings& settings) {
  const Model& model = settings.model;
  const Seconds operation{settings.tokens() * settings.micro_batches / *settings.flops /
                          settings.layout.tp / settings.layout.pp};
  const double head = model.head.tensors.back().values;
  const double layers =
      model.active_weights() - head +
      model.attention_products(settings.context) / static_cast<double>(settings.context);
  settings.head_compute = 6 * head * operation;
  settings.compute =
      settings.head_compute + (settings.recompute == "full" ? 8 : 6) * layers * operation;
}

}  // namespace

OptionSpecs Settings::specs() {
  OptionSpecs routing = moe::routing_options();
  for (OptionSpec& spec : routing) spec.needs = spec.needs.empty() ? "--ep" : spec.needs;
  return OptionSpecs{
             option::model,
             option::model_keys,
             option::framework,
             option::dp,
             option::tp,
             option::pp,
             option::cp,
             option::ep,
             option::etp,
             option::zero,
             option::fsdp,
             option::dp_replicate,
             option::no_sync,
             option::reshard,
             option::sequence_parallel,
             option::recompute,
             option::context.meaning_here("Tokens in a sequence"),
             option::micro_batch_size,
             option::micro_batches,
             option::schedule,
             option::virtual_stages,
             option::stage_layers,
             option::bucket_size,
             option::datatype.meaning_here("The type of activations and weights"),
             option::grad_dtype,
             option::compute
                 .meaning_here("A mean rank's forward and backward time in a step, before --scale")
                 .by_default("")
                 .or_else("from the model and --flops"),
             option::flops,
             option::scale,
             option::dispatch_dtype,
             option::overlap.needing("--ep")} +
         routing;
}

Settings::Settings(const Options& options, int ranks)
    : model{read_model(options, "training")},
      scale{options},
      framework{read_framework(options)},
      context{options[option::context]},
      micro_batch_size{options[option::micro_batch_size]},
      sequence_parallel{options[option::sequence_parallel]},
      datatype{read_float(options, option::datatype, option::datatype.default_value())},
      recompute{options.given(option::recompute).value_or(std::string{framework.recompute})} {
  require_weights(model, options, "Or use `allreduce --size` with a size that you know.");
  require_top_k(model, options);
  read_pipeline(options, ranks, *this);
  read_data_parallelism(options, *this);
  read_experts(options, *this);
  if (const auto given = options.given(option::compute)) {
    compute = *given;
    return;
  }
  flops = read_flops(options);
  derive_compute(*this);
}

}  // namespace fabscope::training
