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
  auto model =
      options.get(option::model.name, [](const std::string& path) { return read_model(path); });
  if (!model) options.reject(option::model, workload + " needs a model. Give its config.json.");
  return std::move(*model);
}

const Weights& require_weights(const Model& model, const Options& options,
                               const std::string& instead) {
  if (model.weights) return *model.weights;
  options.reject(
      option::model,
      fmt::format("the size of {} cannot be derived: its layers are not known here, or "
                  "the file lacks a dimension. {}",
                  model.type.empty() ? "a model without model_type" : "'" + model.type + "'",
                  instead));
}

void require_top_k(const Model& model, const Options& options) {
  if (model.has_experts && !model.top_k)
    options.reject(option::model, "it has experts but no num_experts_per_tok. Add that key.");
}

}  // namespace fabscope
