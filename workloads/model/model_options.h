// Options that the workloads of real jobs share.
#pragma once

#include "workloads/core/common_options.h"
#include "workloads/input/options.h"
#include "workloads/model/model.h"

namespace fabscope::option {

constexpr Option<std::string> model{
    "model", "A Hugging Face config.json, or its folder", {.placeholder = "FILE"}};
constexpr Option<std::string> model_keys{
    "model-keys",
    "Keys that add to the model's file or replace its own, such as model_type=llama,head_dim=128",
    {.needs = "a --model", .placeholder = "LIST"}};
constexpr Option<std::int64_t> context{
    "context", "Tokens in a request", {.fallback = "4096", .min = 1, .max = max_context}};
constexpr auto kv_datatype = datatype.meaning_here("The element type of the KV cache");
constexpr Option<double> scale{"scale",
                               "The share of bytes and compute to keep, such as 1/64",
                               {.fallback = "1", .placeholder = "SHARE"},
                               [](std::string_view text) { return parse_real(text, 0, 1e9); }};
constexpr Option<double> flops{"flops",
                               "The FLOP/s that a GPU achieves while it computes",
                               {.fallback = "400T",
                                .otherwise = "65% of the peak with --gpu",
                                .needs = "a --model, and no --compute",
                                .placeholder = "RATE"},
                               parse_flops};

}  // namespace fabscope::option

namespace fabscope {

/// --scale, which shrinks bytes and compute together.
struct Scale {
  explicit Scale(const Options& options);

  /// Rounded up to a multiple of `unit`, so that nothing shrinks away.
  [[nodiscard]] Bytes of(double bytes, std::uint64_t unit = 1) const;

  double factor;
};

/// --model and --model-keys. Throws InputError without a model.
Model read_model(const Options& options, const std::string& workload);
/// Throws InputError, naming the model's type, if they are not known. `instead` is the way round.
void require_weights(const Model& model, const Options& options, const std::string& instead);

/// --flops, or what --gpu achieves.
double read_flops(const Options& options);

/// Throws for a model with experts that does not say how many a token takes.
void require_top_k(const Model& model, const Options& options);

}  // namespace fabscope
