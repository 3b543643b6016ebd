#include "workloads/serving/kv_links.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "workloads/core/random.h"
#include "workloads/serving/schema.h"

namespace fabscope::serving {

KvLinks::KvLinks(Rank& rank, const Service& service)
    : rank_{rank},
      service_{service},
      sends_{rank.world().index < service.settings.prefill.end()},
      pool_{rank.allocate({service.pool_pages * service.settings.page.count})} {
  const Pool& own = sends_ ? service.settings.prefill : service.settings.decode;
  instance_ = (rank.world().index - own.first) / own.tp;
  place_ = (rank.world().index - own.first) % own.tp;
  std::map<int, std::set<int>> peers;
  for (const int request : (sends_ ? service.by_prefill : service.by_decode)[instance_]) {
    std::set<int>& of_instance = peers[other_instance(request)];
    for (const Share& share : own_shares(request)) of_instance.insert(peer(share));
  }
  // Both pools go up through the other's instances, so no two ranks wait for each other.
  const Pool& prefill = service.settings.prefill;
  const Pool& decode = service.settings.decode;
  for (const auto& [other, used] : peers) {
    std::vector<int> members(prefill.tp + decode.tp);
    for (int i = 0; i < std::ssize(members); ++i) {
      members[i] = i < prefill.tp ? prefill.rank(sends_ ? instance_ : other, i)
                                  : decode.rank(sends_ ? other : instance_, i - prefill.tp);
    }
    links_[other] = {rank.group("kv", members), rank.stream(fmt::format("kv-{}", other))};
  }
  for (const auto& [other, used] : peers) connect(other, {used.begin(), used.end()});
  if (!service.settings.checks || !rank.has_data() || peers.empty()) return;
  rank.fill(links_.begin()->second.stream, pool_.buffer(), {.inverted = !sends_});
  if (!sends_) arrived_.resize(service.pool_pages);
}

int KvLinks::other_instance(int request) const {
  return sends_ ? service_.routes[request].decode : service_.routes[request].prefill;
}

int KvLinks::peer(const Share& share) const {
  return sends_ ? service_.settings.prefill.tp + share.to : share.from;
}

void KvLinks::connect(int other, const std::vector<int>& peers) {
  Exchange exchange{"connect", Datatype::uint8};
  for (const int each : peers)
    (sends_ ? exchange.sends : exchange.receives).push_back({each, pool_.buffer().slice(0, 0)});
  if (!peers.empty())
    rank_.exchange(links_[other].group, links_[other].stream, std::move(exchange));
}

std::vector<Share> KvLinks::own_shares(int request) const {
  std::vector<Share> shares = service_.shares(request);
  std::erase_if(shares,
                [&](const Share& share) { return (sends_ ? share.from : share.to) != place_; });
  return shares;
}

void KvLinks::add_pages(std::vector<Message>& pages, int request, const Share& share, int piece) {
  if (rank_.is_outline()) {
    const std::uint64_t last =
        service_.piece_bytes(request, share, service_.pieces(request) - 1).count;
    const std::uint64_t bytes =
        piece + 1 == pieces(request) ? last : service_.all_bytes(request, share).count - last;
    if (bytes > 0) pages.push_back({peer(share), {pool_.buffer().allocation, 0, bytes}});
    return;
  }
  // An odd step goes through all of the pool before it comes back.
  Random random{service_.settings.seed, request, piece, share.from, share.to};
  const std::uint64_t step = random() | 1;
  const std::uint64_t size = service_.settings.page.count;
  for (std::uint64_t next = random(), left = service_.piece_bytes(request, share, piece).count;
       left > 0; next += step) {
    const std::uint64_t page = next % service_.pool_pages;
    const std::uint64_t bytes = std::min(left, size);
    pages.push_back({peer(share), pool_.buffer().slice(page * size, bytes)});
    if (!arrived_.empty()) arrived_[page] = std::max(arrived_[page], bytes);
    left -= bytes;
  }
}

std::optional<Ticket> KvLinks::transfer(int request, const std::vector<Share>& shares, int piece,
                                        std::optional<Ticket> after) {
  Exchange exchange{kv_operation, service_.settings.datatype};
  for (const Share& share : shares)
    add_pages(sends_ ? exchange.sends : exchange.receives, request, share, piece);
  if (exchange.sends.empty() && exchange.receives.empty() && piece + 1 < pieces(request))
    return std::nullopt;
  const Link& link = links_.at(other_instance(request));
  last_ = rank_.exchange(link.group, after ? On{link.stream, *after} : On{link.stream},
                         std::move(exchange));
  return last_;
}

void KvLinks::check() {
  const std::uint64_t size = service_.settings.page.count;
  for (std::uint64_t page = 0; last_ && page < arrived_.size(); ++page) {
    const std::uint64_t start = page * size;
    while (arrived_[page] == size && page + 1 < arrived_.size()) ++page;
    const std::uint64_t bytes = page * size + arrived_[page] - start;
    if (bytes > 0)
      rank_.check(Stream{last_->stream}, *last_, pool_.buffer().slice(start, bytes),
                  {.first = start});
  }
}

}  // namespace fabscope::serving
