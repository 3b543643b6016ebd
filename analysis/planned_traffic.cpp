#include "analysis/planned_traffic.h"

#include <numeric>

#include "analysis/analyzers/common/traffic_sums.h"
#include "workloads/core/random.h"

namespace fabscope {
namespace {

class Matrices {
 public:
  Matrices(const Cluster& cluster, const std::optional<Symmetry>& symmetry)
      : cluster_{cluster}, symmetry_{symmetry} {}

  /// The rank's traffic is that of `plan`, in the rank's own groups. Returns a hash of how much of
  /// it crosses the fabric.
  std::uint64_t add_rank(int rank, const RankPlan& plan) {
    std::uint64_t hash = 0;
    for (const auto& [names, traffic] : plan.traffic) {
      const PlannedGroup& group = plan.groups[std::get<2>(names)];
      const Place place = place_of(rank, group);
      const GroupShape& shape = place.layout->shape();
      hash = mix(mix(hash + shape.hosts) + shape.rails);
      if (shape.hosts == 1) continue;
      TrafficMatrix& matrix = sums_.matrix(std::get<0>(names), std::get<1>(names), group.name);
      for (auto* sums : {&matrix.sent, &matrix.received, &matrix.nic_sent})
        sums->resize(cluster_.ranks());
      matrix.group_of.resize(cluster_.ranks(), -1);
      matrix.group_of[rank] = place.layout->members().front();
      hash += add(matrix, rank, place, traffic);
    }
    return hash;
  }

  std::vector<TrafficMatrix> finish() {
    std::vector<TrafficMatrix> all = sums_.finish(cluster_.ranks());
    std::erase_if(all, [](const TrafficMatrix& each) { return std::ranges::max(each.sent) == 0; });
    return all;
  }

 private:
  struct Place {
    std::shared_ptr<const GroupLayout> layout;
    int member = 0;
  };

  Place place_of(int rank, const PlannedGroup& group) {
    // Without stand-ins a key names the very group. A rank may be in two pairs of one name.
    const auto key = symmetry_
                         ? std::pair{group.name, std::uint64_t(group.size == 2 ? group.index : 0)}
                         : std::pair{group.name, group.key};
    std::unordered_map<int, Place>& places = places_[key];
    if (const auto known = places.find(rank); known != places.end()) return known->second;
    std::vector<int> members = group.ranks;
    if (members.empty()) {
      members.resize(cluster_.ranks());
      std::iota(members.begin(), members.end(), 0);
    } else if (symmetry_) {
      members = symmetry_->members(rank, group.name, group.index);
    }
    const auto layout = std::make_shared<const GroupLayout>(cluster_, std::move(members));
    for (int member = 0; const int other : layout->members()) {
      if (other == rank || group.size > 2) places[other] = {layout, member};
      ++member;
    }
    return places[rank];
  }

  /// Returns the bytes of its messages.
  std::uint64_t add(TrafficMatrix& matrix, int rank, const Place& place,
                    const PlannedTraffic& traffic) {
    const GroupLayout& layout = *place.layout;
    const int size = layout.shape().ranks;
    const std::uint64_t repeats = symmetry_ ? symmetry_->repeats : 1;
    std::vector<Flow> flows;
    const auto send = [&](int member, std::uint64_t bytes) {
      const bool crosses = layout.host_of(member) != layout.host_of(place.member) && bytes > 0;
      if (crosses) flows.push_back({rank, layout.members()[member], repeats * bytes});
      return crosses ? bytes : 0;
    };
    std::uint64_t of_messages = 0;
    for (const auto& [distance, bytes] : traffic.by_distance)
      of_messages += send((place.member + distance) % size, bytes);
    for (const auto& [method, bytes] : traffic.contributions) {
      for (const auto& hop : layout.hops(place.member, {method.first, method.second, bytes}))
        send(hop.to, hop.bytes);
      if (method.first != Algorithm::direct) continue;
      const std::size_t all_flows = std::size_t{1} * (size - 1) * cluster_.ranks();
      if (all_flows <= TrafficMatrix::max_flows) {
        for (int member = 0; member < size; ++member) send(member, bytes / size);
        continue;
      }
      sums_.make_room(matrix, all_flows);
      const std::size_t remote = size - layout.on_host(layout.host_of(place.member)).size();
      for (auto* sums : {&matrix.sent, &matrix.received, &matrix.nic_sent})
        (*sums)[rank] += repeats * (bytes / size) * remote;
    }
    keep(matrix, std::move(flows));
    return of_messages;
  }

  void keep(TrafficMatrix& matrix, std::vector<Flow> flows) {
    std::ranges::sort(flows, {}, &Flow::to);
    const bool has_room = sums_.make_room(matrix, flows.size());
    for (const Flow* last = nullptr; const Flow& flow : flows) {
      matrix.sent[flow.from] += flow.bytes;
      matrix.received[flow.to] += flow.bytes;
      matrix.nic_sent[cluster_.egress(flow.from, flow.to).rank] += flow.bytes;
      const Flow* const before = std::exchange(last, &flow);
      if (!has_room) continue;
      if (!before || before->to != flow.to) matrix.flows.push_back({flow.from, flow.to, 0});
      matrix.flows.back().bytes += flow.bytes;
    }
  }

  const Cluster& cluster_;
  const std::optional<Symmetry>& symmetry_;
  TrafficSums sums_;
  std::map<std::pair<std::string_view, std::uint64_t>, std::unordered_map<int, Place>> places_;
};

}  // namespace

const RankPlan* find_plan(std::span<const RankPlan> plans, int rank) {
  const auto found = std::ranges::lower_bound(plans, rank, {}, &RankPlan::rank);
  return found != plans.end() && found->rank == rank ? &*found : nullptr;
}

PlannedMatrices planned_traffic(std::span<const RankPlan> plans, const Cluster& cluster,
                                const std::optional<Symmetry>& symmetry) {
  Matrices matrices{cluster, symmetry};
  const auto stand_in = [&](int rank) { return symmetry ? symmetry->stand_ins[rank] : rank; };
  std::vector<std::uint64_t> hashes(cluster.ranks());
  for (int rank = 0; rank < cluster.ranks(); ++rank)
    hashes[rank] = matrices.add_rank(rank, *find_plan(plans, stand_in(rank)));
  PlannedMatrices result{matrices.finish()};
  for (int rank = 0; rank < cluster.ranks(); ++rank)
    result.is_symmetric &= hashes[rank] == hashes[stand_in(rank)];
  return result;
}

}  // namespace fabscope
