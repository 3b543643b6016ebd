#include <set>

#include "workloads/serving/schema.h"
#include "workloads/serving/workers.h"

namespace fabscope::serving {
namespace {

/// An instance holds a request's cache until it is sent, and has room for this many.
constexpr std::size_t max_unsent = 8;

void announce(Rank& rank, const Service& service, int request) {
  std::set<int> receivers;
  for (const Share& share : service.shares(request)) receivers.insert(share.to);
  for (const int place : receivers) {
    rank.post_note(service.settings.decode.rank(service.routes[request].decode, place),
                   {static_cast<std::int64_t>(Says::cache_is_coming), request});
  }
}

/// The time before each of an outline's pieces can go: the first layer's, and then all the rest.
Seconds outline_time(const Rank& rank, const Service& service, const Instance& instance,
                     int request, int piece) {
  const int pieces = service.pieces(request);
  Seconds whole{0};
  for (int i = 0; i < pieces; i += static_cast<int>(service.settings.caches.size())) {
    const auto [first, end] = service.chunk_of(request, i);
    whole += service.settings.prefill_time(end, first) +
             instance.allreduce_time(rank, service.activation_bytes(end - first));
  }
  return whole / pieces * (piece == 0 ? 1 : pieces - 1);
}

}  // namespace

Task prefill(Rank& rank, const Service& service, KvLinks& links, const Instance& instance) {
  const Stream stream = rank.stream("compute");
  const Seconds start = rank.now();
  const std::vector<int>& own = service.by_prefill[links.instance()];
  Wake any_sent;
  for (std::int64_t done = 0; const int number : own) {
    const Request& request = service.requests.list[number];
    const Wake arrival{.at = start + request.arrival};
    co_await rank.wait(arrival);
    if (any_sent.any_of.size() == max_unsent) co_await rank.wait(any_sent);
    std::erase_if(any_sent.any_of, [&](Ticket ticket) { return rank.test(ticket); });

    const Phase phase = rank.phase(service.phase, number);
    if (links.place() == 0) {
      rank.mark({mark::arrival, number, request.input_tokens, std::nullopt, arrival.at});
      announce(rank, service, number);
    }
    const std::int64_t cached = service.routes[number].cached_in_prefill;
    const std::vector<Share> shares = links.own_shares(number);
    const int pieces = links.pieces(number);
    const auto layers = static_cast<int>(service.settings.caches.size());
    Ticket computed;
    bool has_sent = false;
    Seconds layer_time{0};
    for (int piece = 0; piece < pieces; ++piece) {
      const auto [first, end] = service.chunk_of(number, piece);
      if (rank.is_outline()) {
        layer_time = outline_time(rank, service, instance, number, piece);
      } else if (piece % layers == 0) {
        layer_time = service.settings.prefill_time(end, first) / layers;
      }
      computed = rank.compute(stream, layer_time);
      if (piece == 0) rank.mark({mark::prefill_start, number, cached, computed});
      const auto sent =
          shares.empty() ? std::nullopt : links.transfer(number, shares, piece, computed);
      if (sent && !std::exchange(has_sent, true)) rank.mark({mark::kv_start, number, 0, sent});
      if (sent && piece + 1 == pieces) any_sent.any_of.push_back(*sent);
      computed = instance
                     .allreduce(rank, stream, service.activation_bytes(end - first), piece % layers,
                                layers)
                     .value_or(computed);
    }
    rank.mark({mark::prefill_end, number, 0, computed});
    co_await rank.wait(computed);
    rank.show_progress(service.phase + ", first prefill instance", ++done, std::ssize(own),
                       "requests");
  }
}

}  // namespace fabscope::serving
