#include "analysis/what_if/demand.h"

#include <algorithm>
#include <map>

namespace fabscope::what_if {
namespace {

/// Up to here each flow is a bundle of its own.
constexpr std::size_t max_single_flows = 1 << 17;

/// Of the bytes of some flows.
struct Moments {
  void add(double bytes, double sign = 1) {
    sum += sign * bytes;
    squares += sign * bytes * bytes;
  }

  double sum = 0;
  double squares = 0;
};

class Builder {
 public:
  Builder(const Topology& topology, const TrafficMatrix& matrix)
      : topology_{topology}, matrix_{matrix}, leaves_{static_cast<std::size_t>(topology.leaves)} {
    for (const unsigned char letter : matrix.group) group_key_ = group_key_ * 131 + letter;
    demand_.nic_bytes.resize(topology.first_link(1));
    leaf_of_.reserve(topology.ranks);
    for (int rank = 0; rank < topology.ranks; ++rank) leaf_of_.push_back(topology.leaf_of(rank));
    if (!matrix.has_flows ||
        (matrix.flows.size() > max_single_flows && can_sum_by_leaves(topology))) {
      between_leaves_.resize(leaves_ * leaves_);
    }
  }

  void add_flows() {
    for (const Flow& flow : matrix_.flows) {
      if (topology_.host_of(flow.from) == topology_.host_of(flow.to)) {
        demand_.is_rerouted = true;
        continue;
      }
      const auto bytes = static_cast<double>(flow.bytes);
      demand_.nic_bytes[Topology::nic_link(flow.to) + 1] += bytes;
      send(flow.from, flow.to, {bytes, bytes * bytes});
    }
  }

  /// Among the ranks `first`, `first + step` and so on, below `end`.
  void add_all_to_all(int first, int step, int end) {
    double total = 0;
    // What each leaf's members receive, under the number of one of them.
    std::map<int, std::pair<int, Moments>> by_leaf;
    for (int rank = first; rank < end; rank += step) {
      total += received(rank);
      by_leaf.try_emplace(leaf_of_[rank], rank, Moments{}).first->second.second.add(received(rank));
    }
    const std::vector<std::pair<int, std::pair<int, Moments>>> targets(by_leaf.begin(),
                                                                       by_leaf.end());
    for (int rank = first; rank < end; rank += step) {
      demand_.nic_bytes[Topology::nic_link(rank) + 1] += received(rank);
      // The ranks of its own host get nothing across the fabric.
      const int host_start = topology_.host_of(rank) * topology_.ranks_per_host;
      std::vector<int> local;
      double remote = total;
      for (int other = host_start; other < std::min(host_start + topology_.ranks_per_host, end);
           ++other) {
        if (other < first || (other - first) % step != 0) continue;
        local.push_back(other);
        remote -= received(other);
      }
      if (remote < 0.5) continue;
      const double share = static_cast<double>(matrix_.sent[rank]) / remote;
      const auto scaled = [&](const Moments& all) {
        return Moments{share * all.sum, share * share * all.squares};
      };
      for (const auto& [leaf, target] : targets) send(rank, target.first, scaled(target.second));
      for (const int other : local) {
        Moments back;
        back.add(received(other), -1);
        send(rank, other, scaled(back));
      }
    }
  }

  Demand finish() {
    for (std::size_t pair = 0; pair < between_leaves_.size(); ++pair) {
      const auto [bytes, squares] = between_leaves_[pair];
      if (bytes < 0.5 || squares <= 0) continue;
      demand_.bundles.push_back({static_cast<int>(pair / leaves_), static_cast<int>(pair % leaves_),
                                 bytes, std::max(1.0, bytes * bytes / squares), key_of(pair)});
    }
    for (double& bytes : demand_.nic_bytes) bytes = bytes < 0.5 ? 0 : bytes;
    return std::move(demand_);
  }

 private:
  [[nodiscard]] double received(int rank) const {
    return static_cast<double>(matrix_.received[rank]);
  }
  [[nodiscard]] std::uint64_t key_of(std::uint64_t pair) const { return group_key_ << 40 ^ pair; }

  void send(int from, int to, const Moments& flows) {
    const int sender = topology_.sender_for(from, to);
    demand_.is_rerouted |= sender != from;
    demand_.nic_bytes[Topology::nic_link(sender)] += flows.sum;
    const int up = leaf_of_[sender];
    const int down = leaf_of_[to];
    if (up == down) return;
    if (between_leaves_.empty()) {
      const std::uint64_t pair = static_cast<std::uint64_t>(from) * topology_.ranks + to;
      demand_.bundles.push_back({up, down, flows.sum, 1, key_of(pair)});
      return;
    }
    Moments& sums = between_leaves_[up * leaves_ + down];
    sums.sum += flows.sum;
    sums.squares += flows.squares;
  }

  const Topology& topology_;
  const TrafficMatrix& matrix_;
  std::size_t leaves_;
  std::uint64_t group_key_ = 0;
  std::vector<int> leaf_of_;
  std::vector<Moments> between_leaves_;
  Demand demand_;
};

}  // namespace

double Demand::bytes_on(const Topology& topology, int tier) const {
  double sum = 0;
  if (tier == 0) {
    for (std::size_t link = 0; link < nic_bytes.size(); link += 2) sum += nic_bytes[link];
    return sum;
  }
  for (const Bundle& bundle : bundles) {
    if (tier == 1 || topology.pod_of(bundle.from) != topology.pod_of(bundle.to))
      sum += bundle.bytes;
  }
  return sum;
}

Demand demand_of(const Topology& topology, const TrafficMatrix& matrix,
                 std::optional<Groups> groups) {
  Builder builder{topology, matrix};
  builder.add_flows();
  for (int start = 0; !matrix.has_flows && start < topology.ranks; start += groups->block) {
    for (int first = start; first < start + groups->step; ++first) {
      builder.add_all_to_all(first, groups->step, std::min(start + groups->block, topology.ranks));
    }
  }
  return builder.finish();
}

bool can_sum_by_leaves(const Topology& topology) { return topology.leaves <= 4096; }

}  // namespace fabscope::what_if
