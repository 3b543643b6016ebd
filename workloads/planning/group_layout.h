// Which members of a group send to each other across the fabric, as NCCL connects them.
#pragma once

#include <span>

#include "workloads/core/cluster.h"
#include "workloads/planning/prediction.h"

namespace fabscope {

/// What one member puts into a ring or a tree. Several of one algorithm and root add up.
struct Contribution {
  static Contribution of(const CollectiveCall& call, Algorithm algorithm, Group group);

  Algorithm algorithm;
  std::optional<int> root;  ///< Of a broadcast.
  /// What it would send on a single ring. For a broadcast, a tree or an AllToAll, S.
  std::uint64_t bytes;
};

/// Members are known by their index in the group.
class GroupLayout {
 public:
  /// `members` are world ranks.
  GroupLayout(const Cluster& cluster, std::vector<int> members);

  struct Hop {
    int to;
    std::uint64_t bytes;
    int tree = 0;  ///< Which of a rail's two.
    bool is_upward = false;
  };
  /// Those that leave the member's host. It is not for an AllToAll.
  [[nodiscard]] std::vector<Hop> hops(int member, const Contribution& own) const;

  /// What crosses the fabric from and to a member,
  [[nodiscard]] Traffic traffic(int member, const CollectiveCall& call, Algorithm algorithm) const;
  /// and from the mean one, if each contributes this.
  [[nodiscard]] Bytes mean_bytes(const Contribution& each) const;

  [[nodiscard]] const GroupShape& shape() const { return shape_; }
  [[nodiscard]] std::span<const int> members() const { return members_; }
  /// Numbered within the group.
  [[nodiscard]] int host_of(int member) const { return places_[member].host; }
  [[nodiscard]] std::span<const int> on_host(int host) const { return by_host_[host]; }
  /// The ring on which the member leaves its host, if it does.
  [[nodiscard]] int ring_of(int member) const { return places_[member].ring_out; }

 private:
  struct Place {
    int host = 0;
    int local = 0;
    int next = -1;  ///< On another host.
    int ring_out = -1;
    int ring_in = -1;
  };
  struct Branch {
    int host, tree;
    bool is_upward;
  };

  [[nodiscard]] std::uint64_t share(std::uint64_t bytes, int ring) const;
  void connect_trees();

  std::vector<int> members_;
  std::vector<Place> places_;
  std::vector<std::vector<int>> by_host_;
  std::vector<std::vector<Branch>> branches_;  ///< By host.
  GroupShape shape_;
};

}  // namespace fabscope
