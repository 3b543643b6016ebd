#include "workloads/training/data_parallel.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

namespace fabscope::training {
namespace {

double sum(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

bool is(Module module, Block::Kind kind) { return module.front().kind == kind; }

/// As the framework holds them.
std::vector<Tensor> tensors_of(const Block& block, bool fuses) {
  std::vector<Tensor> tensors;
  for (bool joins = false; const Tensor& tensor : block.tensors) {
    if (joins) tensors.back().values += tensor.values;
    if (!joins) tensors.push_back(tensor);
    joins = fuses && tensor.joins_next;
  }
  std::erase_if(tensors, [](const Tensor& tensor) { return tensor.values == 0; });
  if (fuses && block.kind == Block::Kind::attention) {
    // The output matrix comes first, after the norm.
    const auto end =
        std::ranges::find(tensors | std::views::reverse, Tensor::Kind::split, &Tensor::kind).base();
    if (end - tensors.begin() > 1) std::rotate(tensors.begin() + 1, end - 1, end);
  }
  return tensors;
}

}  // namespace

ChunkWeights::ChunkWeights(StepWriter& step, std::vector<Module> all, bool is_first)
    : modules{std::move(all)}, step_{step}, settings_{step.settings}, later_(modules.size()) {
  for (Shards& shards : shards_) shards.tensors.resize(modules.size());
  for (std::size_t module = 0; module < modules.size(); ++module) {
    for (const Block& block : modules[module]) add(module, block);
  }
  if (settings_.model.is_tied && settings_.layout.pp == 1) shards_[0].tensors.back().pop_back();
  for (std::size_t module = modules.size(); module-- > 1;)
    later_[module - 1] =
        later_[module] + sum(shards_[0].tensors[module]) + sum(shards_[1].tensors[module]);
  for (Shards& shards : shards_)
    fill_buckets(shards, !is_first && settings_.framework.buckets_first_chunk_only);
}

void ChunkWeights::add(std::size_t module, const Block& block) {
  const Layout& layout = settings_.layout;
  const std::int64_t held = settings_.model.experts.value_or(1) / layout.ep;
  const std::int64_t apart = settings_.framework.fuses ? held : 1;
  std::vector<double> of_experts;
  for (const auto& [values, kind, joins_next] : tensors_of(block, settings_.framework.fuses)) {
    if (kind == Tensor::Kind::experts) {
      of_experts.push_back(values / layout.ep / layout.etp / static_cast<double>(apart));
    } else {
      shards_[0].tensors[module].push_back(values / (kind == Tensor::Kind::split ? layout.tp : 1));
    }
  }
  std::vector<double>& tensors = shards_[layout.parts_experts() ? 1 : 0].tensors[module];
  for (std::int64_t i = 0; i < apart; ++i)
    tensors.insert(tensors.end(), of_experts.begin(), of_experts.end());
}

/// Of whole tensors, in the order that their gradients are ready.
void ChunkWeights::fill_buckets(Shards& shards, bool is_whole) const {
  shards.buckets.resize(modules.size());
  double size = is_whole ? INFINITY : settings_.first_bucket;
  double held = 0;
  for (std::size_t module = modules.size(); module-- > 0;) {
    if (!settings_.has_buckets()) {
      shards.buckets[module] = units(shards, module);
      continue;
    }
    const auto close = [&] {
      if (held == 0) return;
      shards.buckets[module].push_back(std::exchange(held, 0));
      size = settings_.bucket;
    };
    for (const double tensor : shards.tensors[module] | std::views::reverse) {
      if (settings_.framework.caps_buckets && held + tensor > size) close();
      held += tensor;
      if (held >= size) close();
    }
    if (module == 0) close();
  }
}

bool ChunkWeights::is_root(std::size_t module) const {
  const bool has_root =
      settings_.framework.unit == Framework::Unit::layer || settings_.model.is_tied;
  return has_root && settings_.framework.unit != Framework::Unit::tensor &&
         settings_.layout.pp == 1 && (module == 0 || module + 1 == modules.size());
}

/// What is gathered for a module, one AllGather each. All of the root counts as the embedding's.
std::vector<double> ChunkWeights::units(const Shards& shards, std::size_t module) const {
  if (settings_.framework.unit == Framework::Unit::tensor) return shards.tensors[module];
  if (!is_root(module)) return {sum(shards.tensors[module])};
  return {module == 0 ? sum(shards.tensors.front()) + sum(shards.tensors.back()) : 0};
}

std::vector<int> ChunkWeights::gather(std::size_t module, bool is_forward, int micro_batch) {
  const bool is_dropped = is_forward ? micro_batch == 0 || settings_.reshard != "step"
                                     : settings_.reshard == "forward" && !is_root(module);
  if (settings_.zero < 3 || !is_dropped) return {};
  // torchtitan's loss, in chunks, fetches the head once more in each later micro-batch.
  const bool is_twice = settings_.framework.unit == Framework::Unit::module && !is_forward &&
                        micro_batch > 0 && is(modules[module], Block::Kind::head);
  std::vector<int> actions;
  double later = later_[module];
  for (Shards& shards : shards_) {
    std::vector<double> fetched = units(shards, module);
    for (; !is_forward && !fetched.empty() &&
           later + fetched.back() < settings_.framework.kept_values;
         fetched.pop_back()) {
      later += fetched.back();
    }
    if (is_twice) fetched.push_back(sum(fetched));
    std::optional<int> last;
    for (const double values : fetched) {
      last = step_.overlapped(shards.group, shards.group, Collective::allgather, settings_.datatype,
                              values);
    }
    if (last) actions.push_back(*last);
  }
  return actions;
}

void ChunkWeights::reduce(std::size_t module) {
  const Datatype type = settings_.gradient_type;
  const Collective kind = settings_.scatters() ? Collective::reducescatter : Collective::allreduce;
  for (Shards& shards : shards_) {
    for (const double values : shards.buckets[module]) {
      if (!settings_.framework.scatters && settings_.zero < 3) {
        step_.blocking(shards.group, kind, type, values);
        continue;
      }
      const auto reduced = step_.overlapped(shards.group, shards.group, kind, type, values);
      const auto summed =
          step_.overlapped(group::replicate, group::replicate, Collective::allreduce, type,
                           values / settings_.layout.groups(shards.group).size, reduced);
      if (reduced) shards.last = reduced;
      if (summed) replicated_sum_ = summed;
    }
  }
}

void ChunkWeights::await_gradients() {
  for (Shards& shards : shards_) step_.await(std::exchange(shards.last, std::nullopt));
  step_.await(replicated_sum_);
}

void ChunkWeights::gather_updated() {
  for (Shards& shards : shards_) {
    std::vector<double> sizes;
    for (const std::vector<double>& buckets : shards.buckets)
      sizes.insert(sizes.end(), buckets.rbegin(), buckets.rend());
    if (!settings_.framework.scatters) sizes = {sum(sizes)};
    std::optional<int> last;
    for (const double values : sizes)
      last = step_.overlapped(shards.group, shards.group, Collective::allgather, settings_.datatype,
                              values);
    step_.await(last);
  }
}

double ChunkWeights::replicated() const {
  double values = 0;
  for (const Block& block : modules | std::views::join)
    values += block.values(Tensor::Kind::replicated);
  return values;
}

}  // namespace fabscope::training
