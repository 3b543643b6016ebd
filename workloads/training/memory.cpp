#include "workloads/training/memory.h"

#include <algorithm>

#include "workloads/training/step.h"

namespace fabscope::training {
namespace {

/// For one weight that is sharded among so many ranks.
double state_bytes(const Settings& settings, int shards) {
  const auto weight = static_cast<double>(size_of(settings.datatype));
  const auto gradient = static_cast<double>(size_of(settings.gradient_type));
  // Adam's two moments, and a copy in 32 bits of weights that have fewer.
  const double optimizer = weight < 4 ? 12 : 8;
  const bool drops_weights = settings.zero == 3 && settings.reshard != "step";
  return (drops_weights ? 0 : weight) + gradient / (settings.reduces_once ? 1 : shards) +
         optimizer / (settings.zero > 0 ? shards : 1);
}

double state_of(const Block& block, const Settings& settings) {
  const Layout& layout = settings.layout;
  const double dense =
      block.values(Tensor::Kind::split) / layout.tp + block.values(Tensor::Kind::replicated);
  return dense * state_bytes(settings, layout.groups(group::dp).size) +
         block.values(Tensor::Kind::experts) / layout.ep / layout.etp *
             state_bytes(settings, layout.groups(group::edp).size);
}

/// Of a micro-batch. A block keeps its input before and after the norm, and what its first matrices
/// give: queries, keys, values and their result, or the two of an MLP's three that lead into it.
double activations_of(const Layer& layer, const Settings& settings) {
  const Model& model = settings.model;
  const auto hidden = static_cast<double>(model.hidden);
  const double input = settings.own_tokens() * hidden;
  double values =
      settings.recompute == "full" ? input : 2 * input * static_cast<double>(layer.size());
  // torchtitan's selective recomputation drops most of the rest.
  const bool keeps_outputs = settings.recompute == "none" || (settings.recompute == "selective" &&
                                                              !settings.framework.recomputes_tp);
  for (const Block& block : keeps_outputs ? std::span{layer} : std::span<const Block>{}) {
    const double chosen =
        model.experts ? static_cast<double>(*model.top_k) / static_cast<double>(*model.experts) : 0;
    const double widths =
        (block.values(Tensor::Kind::split) + chosen * block.values(Tensor::Kind::experts)) / hidden;
    values += settings.tokens() * widths / settings.layout.tp *
              (block.kind == Block::Kind::attention ? 1 : 2.0 / 3);
  }
  return values * static_cast<double>(size_of(settings.datatype));
}

double bytes_on(int stage, const Settings& settings) {
  const Model& model = settings.model;
  const int stages = settings.layout.pp;
  double state = stage == 0 ? state_of(model.embedding, settings) : 0;
  if (stage == stages - 1 && (stages > 1 || !model.is_tied))
    state += state_of(model.head, settings);
  double activations = 0;
  for (int place = stage; place < stages * settings.virtual_stages; place += stages) {
    for (int i = settings.first_layers[place]; i < settings.first_layers[place + 1]; ++i) {
      for (const Block& block : model.layers[i]) state += state_of(block, settings);
      activations += activations_of(model.layers[i], settings);
    }
  }
  const int passes = settings.micro_batches * settings.virtual_stages;
  return state + activations / settings.virtual_stages *
                     std::min(passes, leading_passes(settings, stage) + 1);
}

}  // namespace

Bytes gpu_memory(const Settings& settings) {
  double most = 0;
  for (int stage = 0; stage < settings.layout.pp; ++stage)
    most = std::max(most, bytes_on(stage, settings));
  return {static_cast<std::uint64_t>(std::min(most, 0x1p62))};
}

}  // namespace fabscope::training
