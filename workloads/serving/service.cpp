#include "workloads/serving/service.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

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
  std::uint64_t largest = 0;
  std::int64_t max_tokens = 0;
  for (int request = 0; request < std::ssize(routes); ++request) {
    max_tokens = std::max(
        max_tokens, requests.list[request].input_tokens + requests.list[request].output_tokens);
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
  const std::int64_t parts = settings.model.kv_parts();
  const std::int64_t senders = settings.prefill.tp;
  const std::int64_t copies = std::max<std::int64_t>(senders / parts, 1);
  const std::int64_t per_sender = std::max<std::int64_t>(parts / senders, 1);
  const std::int64_t receivers = settings.dp_attention ? 1 : settings.decode.tp;
  std::vector<Share> all;
  for (std::int64_t to = 0; to < receivers; ++to) {
    const std::int64_t first = to * parts / receivers;
    const std::int64_t end = std::max(first + 1, (to + 1) * parts / receivers);
    for (std::int64_t part = first, next = 0; part < end; part = next) {
      next = std::min(end, (part / per_sender + 1) * per_sender);
      all.push_back({static_cast<int>(part / per_sender * copies + (to + request) % copies),
                     settings.dp_attention ? routes[request].attention : static_cast<int>(to),
                     next - part});
    }
  }
  return all;
}

Bytes Service::layer_bytes(int request, const Share& share, int layer) const {
  const std::int64_t missing =
      requests.list[request].input_tokens - routes[request].cached_in_decode;
  const std::int64_t tokens = std::min(missing, settings.model.windows[layer].value_or(missing));
  const std::uint64_t element = size_of(settings.datatype);
  return settings.scale.of(static_cast<double>(tokens * share.parts) *
                               static_cast<double>(settings.model.kv_part_width() * element),
                           element);
}

Bytes Service::all_bytes(int request, const Share& share) const {
  Bytes sum{0};
  for (int layer = 0; layer < settings.model.layers; ++layer)
    sum.count += layer_bytes(request, share, layer).count;
  return sum;
}

Bytes Service::dispatch_bytes(std::int64_t tokens) const {
  const std::uint64_t element = size_of(Datatype::bfloat16);
  const std::int64_t values = tokens * settings.model.top_k.value_or(0) * settings.model.hidden;
  return settings.scale.of(static_cast<double>(values * element) / settings.decode.tp, element);
}

Bytes Service::dispatch_room() const {
  if (settings.moe_layers == 0) return {0};
  return {dispatch_bytes(settings.max_batch * (settings.drafts + 1)).count * settings.decode.tp};
}

}  // namespace fabscope::serving
