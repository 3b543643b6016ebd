#include "workloads/planning/group_layout.h"

#include <unordered_map>

namespace fabscope {
namespace {

bool is_tree(Algorithm algorithm) {
  return algorithm == Algorithm::tree || algorithm == Algorithm::nvls_tree;
}

/// In a binary tree under node 0 whose odd nodes are leaves: a node's height is its lowest bit.
int parent_of(int node, int nodes) {
  const int height = node & -node;
  const int lower = node - height;
  const bool is_left_child = (node & 2 * height) == 0;
  return is_left_child && node + height < nodes ? node + height : lower;
}

}  // namespace

Contribution Contribution::of(const CollectiveCall& call, Algorithm algorithm, Group group) {
  if (call.kind == Collective::broadcast) return {algorithm, call.root, size_of(call).count};
  return {algorithm, std::nullopt,
          (algorithm == Algorithm::ring ? flat_traffic(call, group).sent : size_of(call)).count};
}

GroupLayout::GroupLayout(const Cluster& cluster, std::vector<int> members)
    : members_{std::move(members)}, places_(members_.size()) {
  std::unordered_map<int, int> numbers;
  for (int member = 0; member < std::ssize(members_); ++member) {
    const auto [entry, is_new] =
        numbers.try_emplace(cluster.hosts()[members_[member]], by_host_.size());
    if (is_new) by_host_.emplace_back();
    places_[member] = {entry->second, static_cast<int>(by_host_[entry->second].size())};
    by_host_[entry->second].push_back(member);
  }
  const auto [fewest, most] = std::ranges::minmax_element(by_host_, {}, &std::vector<int>::size);
  shape_ = {static_cast<int>(members_.size()), static_cast<int>(by_host_.size()),
            static_cast<int>(fewest->size()), static_cast<int>(most->size())};
  for (int number = 0; const std::vector<int>& ring : cluster.rings(members_)) {
    for (std::size_t i = 0; i < ring.size(); ++i) {
      const int next = ring[(i + 1) % ring.size()];
      if (host_of(ring[i]) == host_of(next)) continue;
      places_[ring[i]].next = next;
      places_[ring[i]].ring_out = places_[next].ring_in = number;
    }
    ++number;
  }
  connect_trees();
}

/// The second tree is the first mirrored, or for an odd count shifted by one, so that the leaves of
/// one are the inner nodes of the other.
void GroupLayout::connect_trees() {
  const int hosts = shape_.hosts;
  branches_.resize(hosts);
  for (const int tree : {0, 1}) {
    const auto host_at = [&](int node) {
      return tree == 0 ? node : hosts % 2 == 0 ? hosts - 1 - node : (node + 1) % hosts;
    };
    for (int node = 1; node < hosts; ++node) {
      const int child = host_at(node), parent = host_at(parent_of(node, hosts));
      branches_[child].push_back({parent, tree, true});
      branches_[parent].push_back({child, tree, false});
    }
  }
}

std::uint64_t GroupLayout::share(std::uint64_t bytes, int ring) const {
  return ring < 0 ? 0 : (bytes + shape_.rails - 1 - ring) / shape_.rails;
}

std::vector<GroupLayout::Hop> GroupLayout::hops(int member, const Contribution& own) const {
  const Place& place = places_[member];
  std::vector<Hop> all;
  if (own.algorithm == Algorithm::ring && place.next >= 0 && place.next != own.root)
    all.push_back({place.next, share(own.bytes, place.ring_out)});
  if (!is_tree(own.algorithm) || place.local >= shape_.rails) return all;
  for (const auto& [host, tree, is_upward] : branches_[place.host]) {
    all.push_back({by_host_[host][place.local], (share(own.bytes, place.local) + 1 - tree) / 2,
                   tree, is_upward});
  }
  return all;
}

Traffic GroupLayout::traffic(int member, const CollectiveCall& call, Algorithm algorithm) const {
  const Group group{0, shape_.ranks, member};
  const Contribution own = Contribution::of(call, algorithm, group);
  Bytes sent{0};
  if (algorithm == Algorithm::direct)
    sent.count = own.bytes / shape_.ranks * (shape_.ranks - on_host(host_of(member)).size());
  for (const Hop& hop : hops(member, own)) sent.count += hop.bytes;
  if (algorithm != Algorithm::ring) return {sent, sent};
  return {sent, {share(flat_traffic(call, group).received.count, places_[member].ring_in)}};
}

Bytes GroupLayout::mean_bytes(const Contribution& each) const {
  if (shape_.hosts == 1) return {0};
  const std::uint64_t hosts = shape_.hosts, ranks = shape_.ranks;
  if (each.algorithm == Algorithm::direct) return {each.bytes / ranks * (ranks - ranks / hosts)};
  if (is_tree(each.algorithm)) return {each.bytes * 2 * (hosts - 1) / ranks};
  const std::uint64_t into_root = each.root ? share(each.bytes, places_[*each.root].ring_in) : 0;
  return {static_cast<std::uint64_t>((static_cast<__uint128_t>(each.bytes) * hosts - into_root) /
                                     ranks)};
}

}  // namespace fabscope
