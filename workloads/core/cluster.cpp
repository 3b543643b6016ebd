#include "workloads/core/cluster.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace fabscope {
namespace {

std::vector<int> hosts_filled_in_order(int ranks, int ranks_per_host) {
  std::vector<int> hosts(ranks);
  for (int rank = 0; rank < ranks; ++rank) hosts[rank] = rank / ranks_per_host;
  return hosts;
}

}  // namespace

Cluster::Cluster(int ranks, int ranks_per_host)
    : Cluster{hosts_filled_in_order(ranks, ranks_per_host)} {}

Cluster::Cluster(std::vector<int> hosts)
    : host_of_{std::move(hosts)},
      by_host_(host_of_.size()),
      first_on_host_(std::ranges::max(host_of_) + 2) {
  for (const int host : host_of_) ++first_on_host_[host + 1];
  std::partial_sum(first_on_host_.begin(), first_on_host_.end(), first_on_host_.begin());
  std::vector<int> next = first_on_host_;
  for (int rank = 0; rank < ranks(); ++rank) by_host_[next[host_of_[rank]]++] = rank;
}

std::span<const int> Cluster::ranks_on(int host) const {
  return {by_host_.begin() + first_on_host_[host], by_host_.begin() + first_on_host_[host + 1]};
}

int Cluster::local_index(int rank) const {
  const std::span<const int> local = ranks_on(host_of_[rank]);
  return static_cast<int>(std::ranges::lower_bound(local, rank) - local.begin());
}

int Cluster::rail_of(int rank) const {
  return rail_of_.empty() ? local_index(rank) : rail_of_[rank];
}

Cluster::Egress Cluster::egress(int from, int to) const {
  const int rail = rail_of(host_count() == 1 || joins_rails || !has_pxn ? from : to);
  if (rail_of(from) == rail) return {from, rail};
  // Ranks that share a NIC share the relaying too.
  const std::span<const int> local = ranks_on(host_of_[from]);
  for (std::size_t tried = 0; tried < local.size(); ++tried) {
    const int rank = local[(local_index(to) + tried) % local.size()];
    if (rail_of(rank) == rail) return {rank, rail};
  }
  return {from, rail};
}

std::vector<std::vector<int>> Cluster::rings(std::span<const int> members) const {
  std::vector<std::vector<int>> by_host;
  std::map<int, std::size_t> seen;
  for (int index = 0; index < std::ssize(members); ++index) {
    const auto [host, is_new] = seen.try_emplace(host_of_[members[index]], by_host.size());
    if (is_new) by_host.emplace_back();
    by_host[host->second].push_back(index);
  }
  if (by_host.size() == 1) return by_host;

  std::vector<std::vector<int>> rings(
      std::ranges::min(by_host, {}, &std::vector<int>::size).size());
  for (std::size_t ring = 0; ring < rings.size(); ++ring) {
    for (std::size_t host = 0; host < by_host.size(); ++host) {
      // It enters a host on the rail on which it left the one before, so only the hop that closes
      // the ring may need a relay.
      const std::vector<int>& local = by_host[host];
      const std::size_t entry = (ring + local.size() - host % local.size()) % local.size();
      std::ranges::rotate_copy(local, local.begin() + static_cast<std::ptrdiff_t>(entry),
                               std::back_inserter(rings[ring]));
    }
  }
  return rings;
}

std::vector<std::vector<int>> Cluster::ranks_by_rail() const {
  if (host_count() == 1) return {by_host_};
  std::vector<std::vector<int>> rails;
  for (int host = 0; host < host_count(); ++host) {
    rails.resize(std::max(rails.size(), ranks_on(host).size()));
    for (std::size_t rail = 0; const int rank : ranks_on(host)) rails[rail++].push_back(rank);
  }
  return rails;
}

int Cluster::rails_further(int rank, int distance) const {
  if (host_count() == 1) return rank;
  const std::span<const int> local = ranks_on(host_of_[rank]);
  return local[(local_index(rank) + distance) % std::ssize(local)];
}

}  // namespace fabscope
