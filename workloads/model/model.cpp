#include "workloads/model/model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>

#include "workloads/input/input_error.h"

namespace fabscope {
namespace {

template <typename T>
nlohmann::ordered_json or_null(const std::optional<T>& value) {
  return value ? nlohmann::ordered_json(*value) : nullptr;
}

}  // namespace

double Cache::bytes(std::int64_t first, std::int64_t end, std::int64_t context,
                    Datatype datatype) const {
  first = std::max(first, context - window.value_or(context));
  const std::int64_t entries = std::max<std::int64_t>(end / compression - first / compression, 0);
  return static_cast<double>(entries) * static_cast<double>(width * size_of(datatype)) +
         (end == context ? state_bytes : 0);
}

double Block::values() const {
  return values(Tensor::Kind::split) + values(Tensor::Kind::replicated) +
         values(Tensor::Kind::experts);
}

double Block::values(Tensor::Kind of) const {
  double sum = 0;
  for (const Tensor& tensor : tensors) sum += tensor.kind == of ? tensor.values : 0;
  return sum;
}

std::optional<std::string> Model::why_not_split(std::int64_t ranks) const {
  if (attention_heads % ranks != 0)
    return fmt::format("does not divide the {} attention heads", attention_heads);
  for (const Block& block : layers | std::views::join) {
    for (const Cache& cache : block.caches) {
      if (cache.parts % ranks == 0 || ranks % cache.parts == 0) continue;
      return fmt::format("neither divides the {} KV heads nor is a multiple of them", cache.parts);
    }
  }
  return std::nullopt;
}

double Model::attention_products(std::int64_t tokens) const {
  double sum = 0;
  for (const Block& block : layers | std::views::join) {
    const auto reach = static_cast<double>(std::min(tokens, block.reach.value_or(tokens)));
    sum += block.attention_width * reach * (static_cast<double>(tokens) - reach / 2);
  }
  return sum;
}

double Model::weights(Tensor::Kind of) const {
  double sum = 0;
  for (const Block& block : layers | std::views::join) sum += block.values(of);
  return sum;
}

double Model::active_weights() const {
  return head.tensors.back().values + weights(Tensor::Kind::split) +
         weights(Tensor::Kind::replicated) + active_expert_weights();
}

double Model::active_expert_weights() const {
  return weights(Tensor::Kind::experts) * static_cast<double>(top_k.value_or(1)) /
         static_cast<double>(experts.value_or(1));
}

std::int64_t Model::blocks(Block::Kind of) const {
  return std::ranges::count(layers | std::views::join, of, &Block::kind);
}

std::vector<std::vector<Cache>> Model::caches() const {
  if (!problem.empty()) throw InputError{problem};
  std::vector<std::vector<Cache>> all;
  for (const Layer& layer : layers) {
    std::vector<Cache> own;
    for (const Block& block : layer)
      own.insert(own.end(), block.caches.begin(), block.caches.end());
    if (!own.empty()) all.push_back(std::move(own));
  }
  return all;
}

KvCache::KvCache(Model shape, std::int64_t context, Datatype datatype)
    : model{std::move(shape)}, context{context}, datatype{datatype} {
  for (const std::vector<Cache>& caches : model.caches()) {
    Bytes& layer = layers.emplace_back(Bytes{0});
    for (const Cache& cache : caches) {
      const double bytes =
          static_cast<double>(cache.parts) * cache.bytes(0, context, context, datatype);
      if (!(bytes + static_cast<double>(total.count) <= 0x1p50))
        throw InputError{
            "this KV cache would be over 1024T. Check --context and the model's keys."};
      for (Bytes* sum : {&layer, &total}) sum->count += std::llround(bytes);
      if (cache.width == 0) state.count += std::llround(bytes);
    }
  }
}

std::string KvCache::rule() const {
  // How many caches there are of each width and number of entries.
  std::map<std::pair<std::int64_t, std::int64_t>, int> kinds;
  bool slides = false;
  const auto all = model.caches();
  for (const Cache& cache : all | std::views::join) {
    if (cache.width == 0) continue;
    slides |= cache.window.has_value();
    ++kinds[{cache.parts * cache.width,
             std::min(context, cache.window.value_or(context)) / cache.compression}];
  }
  if (kinds.empty()) return "no layer's cache grows with the context";
  const std::int64_t width = kinds.begin()->first.first;
  const bool is_uniform = width == kinds.rbegin()->first.first &&
                          (!model.head_dim || width == 2 * model.kv_heads * *model.head_dim);
  std::vector<std::string> terms;
  terms.reserve(kinds.size());
  for (const auto& [kind, count] : kinds) {
    terms.push_back(fmt::format("{} layers x {} tokens{}", count, kind.second,
                                is_uniform ? "" : fmt::format(" x {} values", kind.first)));
  }
  const std::string sum =
      terms.size() == 1 ? terms[0] : fmt::format("({})", fmt::join(terms, " + "));
  if (!is_uniform) return fmt::format("by layer: {} x {} B", sum, size_of(datatype));
  if (!model.head_dim)
    return fmt::format("latent: {} x {} latent values x {} B", sum, width, size_of(datatype));
  const char* name = slides                                    ? "sliding-window"
                     : model.kv_heads == model.attention_heads ? "multi-head"
                     : model.kv_heads == 1                     ? "multi-query"
                                                               : "grouped-query";
  return fmt::format("{}: 2 x {} x {} KV heads x {} head_dim x {} B", name, sum, model.kv_heads,
                     *model.head_dim, size_of(datatype));
}

nlohmann::ordered_json KvCache::to_json() const {
  return {{"model_type", model.type.empty() ? nullptr : nlohmann::ordered_json(model.type)},
          {"layers", model.layers.size()},
          {"attention_heads", model.attention_heads},
          {"kv_heads", model.kv_heads},
          {"head_dim", or_null(model.head_dim)},
          {"hidden", model.hidden},
          {"experts", or_null(model.experts)},
          {"top_k", or_null(model.top_k)},
          {"parameters", or_null(model.parameters)},
          {"context", context},
          {"datatype", name_of(datatype)},
          {"kv_bytes", kv().count},
          {"kv_rule", rule()},
          {"state_bytes", state.count}};
}

}  // namespace fabscope
