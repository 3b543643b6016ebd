#include "workloads/serving/service.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <ranges>

namespace fabscope::serving {
namespace {

/// Pages are reused. This is more than a GPU's or a CPU's cache holds.
constexpr std::uint64_t max_pool_bytes = 256 << 20;

}  // namespace

Service::Service(std::string name, const Options& options, int ranks)
    : phase{std::move(name)},
      settings{options, ranks},
      requests{read_requests(options)},
      routes{route(requests, settings)},
      by_prefill(settings.prefill.instances),
      by_decode(settings.decode.instances) {
  for (const Cache& cache : settings.caches | std::views::join) part_counts.insert(cache.parts);
  std::uint64_t largest = 0;
  std::int64_t max_tokens = 0;
  for (int request = 0; request < std::ssize(routes); ++request) {
    max_tokens = std::max(
        max_tokens, requests.list[request].input_tokens + requests.list[request].output_tokens);
    longest_prompt = std::max(longest_prompt, requests.list[request].input_tokens);
    output_tokens += requests.list[request].output_tokens;
    by_prefill[routes[request].prefill].push_back(request);
    by_decode[routes[request].decode].push_back(request);
    for (const Share& share : shares(request)) {
      const Bytes size = all_bytes(request, share);
      largest = std::max(largest, size.count);
      kv_bytes += count_of(size);
    }
  }
  if (max_tokens > settings.kv_capacity) {
    options.reject(option::kv_capacity,
                   fmt::format("the largest request would never fit. Use {} or more.", max_tokens));
  }
  pool_pages = std::bit_floor(std::clamp(4 * largest, settings.page.count, max_pool_bytes) /
                              settings.page.count);
}

std::vector<Share> Service::shares(int request) const {
  const std::int64_t senders = settings.prefill.tp;
  const std::int64_t receivers = settings.dp_attention ? 1 : settings.decode.tp;
  std::vector<Share> all;
  for (const std::int64_t parts : part_counts) {
    const std::int64_t copies = std::max<std::int64_t>(senders / parts, 1);
    const std::int64_t per_sender = std::max<std::int64_t>(parts / senders, 1);
    for (std::int64_t to = 0; to < receivers; ++to) {
      const std::int64_t first = to * parts / receivers;
      const std::int64_t end = std::max(first + 1, (to + 1) * parts / receivers);
      for (std::int64_t part = first, next = 0; part < end; part = next) {
        next = std::min(end, (part / per_sender + 1) * per_sender);
        all.push_back({static_cast<int>(part / per_sender * copies + (to + request) % copies),
                       settings.dp_attention ? routes[request].attention : static_cast<int>(to),
                       next - part, parts});
      }
    }
  }
  return all;
}

int Service::pieces(int request) const {
  const std::int64_t computed =
      requests.list[request].input_tokens - routes[request].cached_in_prefill;
  const std::int64_t pieces =
      (computed + settings.chunk - 1) / settings.chunk * std::ssize(settings.caches);
  if (pieces > 1 << 20)
    throw InputError{"a prompt would have too many chunks. Raise --prefill-chunk."};
  return static_cast<int>(pieces);
}

std::pair<std::int64_t, std::int64_t> Service::chunk_of(int request, int piece) const {
  const std::int64_t first =
      routes[request].cached_in_prefill + piece / std::ssize(settings.caches) * settings.chunk;
  return {first, std::min(first + settings.chunk, requests.list[request].input_tokens)};
}

/// What prefill had cached, and decode has not, goes with the first chunk.
Bytes Service::piece_bytes(int request, const Share& share, int piece) const {
  const auto [start, end] = chunk_of(request, piece);
  const std::int64_t first =
      std::max(piece < std::ssize(settings.caches) ? 0 : start, routes[request].cached_in_decode);
  double bytes = 0;
  for (const Cache& cache : settings.caches[piece % settings.caches.size()]) {
    if (cache.parts == share.of)
      bytes += cache.bytes(first, end, requests.list[request].input_tokens, settings.datatype);
  }
  return settings.scale.of(bytes * static_cast<double>(share.parts), size_of(settings.datatype));
}

Bytes Service::all_bytes(int request, const Share& share) const {
  Bytes sum{0};
  for (int piece = pieces(request); piece-- > 0;)
    sum.count += piece_bytes(request, share, piece).count;
  return sum;
}

Bytes Service::dispatch_bytes(std::int64_t tokens) const {
  const std::uint64_t element = size_of(Datatype::bfloat16);
  const std::int64_t values =
      tokens * settings.model.top_k.value_or(0) * settings.model.routed_width;
  return settings.scale.of(static_cast<double>(values * element) / settings.decode.tp, element);
}

Bytes Service::activation_bytes(std::int64_t tokens) const {
  const std::uint64_t element = size_of(Datatype::bfloat16);
  return settings.scale.of(static_cast<double>(tokens * settings.model.hidden * element), element);
}

/// One after each block. The routed and the shared experts have one together, or a combine.
std::int64_t Service::allreduces(bool prefills) const {
  if (prefills ? settings.prefill.tp == 1 : settings.decode.tp == 1 || settings.dp_attention)
    return 0;
  std::int64_t count = 0;
  for (const Layer& layer : settings.model.layers) {
    for (bool follows_experts = false; const Block& block : layer) {
      const bool is_experts = block.kind == Block::Kind::experts;
      count += !follows_experts && (!is_experts || prefills || settings.moe_layers == 0);
      follows_experts = is_experts;
    }
  }
  return count;
}

std::optional<Bytes> Service::gpu_memory() const {
  if (!settings.weight_type) return std::nullopt;
  const Model& model = settings.model;
  const double experts = model.weights(Tensor::Kind::experts);
  const double others = static_cast<double>(*model.parameters) - experts;
  const auto held = [&](int expert_ranks, int other_ranks) {
    double bytes = (experts / expert_ranks + others / other_ranks) *
                   static_cast<double>(size_of(*settings.weight_type));
    for (const Cache& cache : settings.caches | std::views::join) {
      bytes += cache.bytes(0, longest_prompt, longest_prompt, settings.datatype) *
               static_cast<double>(divide_up<std::int64_t>(cache.parts, other_ranks));
    }
    return static_cast<std::uint64_t>(bytes);
  };
  return Bytes{std::max(held(settings.prefill.tp, settings.prefill.tp),
                        held(settings.decode.tp, settings.dp_attention ? 1 : settings.decode.tp))};
}

Bytes Service::room(bool prefills) const {
  const std::int64_t tokens = prefills ? std::min(settings.chunk, longest_prompt)
                                       : settings.max_batch * (settings.drafts + 1);
  return {std::max(allreduces(prefills) > 0 ? activation_bytes(tokens).count : 0,
                   !prefills && settings.moe_layers > 0
                       ? dispatch_bytes(tokens).count * settings.decode.tp
                       : 0)};
}

}  // namespace fabscope::serving
