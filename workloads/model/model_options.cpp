#include "workloads/model/model_options.h"

#include <fmt/format.h>

#include <cmath>

namespace fabscope {

Scale::Scale(const Options& options) : factor{options[option::scale]} {
  if (factor >= 1e-9 && factor <= 1) return;
  options.reject(
      option::scale,
      fmt::format("this is the share that is kept, above 0 and up to 1. Write it like 1/{:g}.",
                  factor > 1 ? factor : 64));
}

Bytes Scale::of(double bytes, std::uint64_t unit) const {
  if (bytes * factor > 0x1p50) throw InputError{"a message would be over 1024T. Check the sizes."};
  const auto whole = static_cast<std::uint64_t>(std::llround(bytes * factor));
  return {std::max<std::uint64_t>((whole + unit - 1) / unit, bytes > 0) * unit};
}

Model read_model(const Options& options, const std::string& workload) {
  const std::string keys = options.given(option::model_keys).value_or("");
  auto model = options.get(option::model.name,
                           [&](const std::string& path) { return read_model(path, keys); });
  if (!model) options.reject(option::model, workload + " needs a model. Give its config.json.");
  return std::move(*model);
}

void require_weights(const Model& model, const Options& options, const std::string& instead) {
  if (!model.problem.empty()) options.reject(option::model, model.problem + " " + instead);
  if (model.parameters) return;
  options.reject(
      option::model,
      fmt::format("the size of {} cannot be derived: its weights are not known here, or the file "
                  "lacks a dimension, which --model-keys can give. {}",
                  model.type.empty() ? "a model without model_type" : "'" + model.type + "'",
                  instead));
}

double read_flops(const Options& options) {
  const auto gpu = options.given(option::gpu);
  return gpu && !options.has(option::flops) ? gpu->achieved_flops() : options[option::flops];
}

void require_top_k(const Model& model, const Options& options) {
  if (model.experts && !model.top_k)
    options.reject(option::model,
                   "it has experts but no num_experts_per_tok. Add it with --model-keys.");
}

}  // namespace fabscope
