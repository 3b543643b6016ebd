// The machines that a job runs on, and which rail its bytes take between them.
#pragma once

#include <span>
#include <vector>

#include "workloads/core/hardware.h"

namespace fabscope {

/// Hosts with a NIC on each rail. A rail reaches only itself on other hosts, unless `joins_rails`.
class Cluster {
 public:
  /// Hosts filled in the order of the ranks.
  Cluster(int ranks, int ranks_per_host = 1);  // NOLINT(google-explicit-constructor)
  /// `hosts` has each rank's, numbered from 0 with none left out.
  explicit Cluster(std::vector<int> hosts);

  [[nodiscard]] int ranks() const { return static_cast<int>(host_of_.size()); }
  [[nodiscard]] int host_count() const { return static_cast<int>(first_on_host_.size()) - 1; }
  /// By rank.
  [[nodiscard]] std::span<const int> hosts() const { return host_of_; }
  [[nodiscard]] std::span<const int> ranks_on(int host) const;
  /// Among its host's ranks.
  [[nodiscard]] int local_index(int rank) const;

  /// The rail of the NIC that a rank uses: its local index, until `set_rails` says otherwise.
  [[nodiscard]] int rail_of(int rank) const;
  void set_rails(std::vector<int> by_rank) { rail_of_ = std::move(by_rank); }

  /// Whether bytes between the two keep off the fabric. A single real host has only its own
  /// ports to test, so there they do not.
  [[nodiscard]] bool is_within_host(int from, int to) const {
    return (host_count() > 1 || hardware.nvlink_rate) && host_of_[from] == host_of_[to];
  }

  struct Egress {
    int rank;
    int rail;
  };
  /// Where a message leaves its sender's host: on its receiver's rail, through the local rank on
  /// that rail if there is one. NCCL calls that PXN.
  [[nodiscard]] Egress egress(int from, int to) const;

  /// A ring for each rail, as orders of indexes into `members`. Each visits a host once, and the
  /// rings leave it on different rails.
  [[nodiscard]] std::vector<std::vector<int>> rings(std::span<const int> members) const;

  /// For each local index, the ranks that have it, by host. On a single host, all ranks as one.
  [[nodiscard]] std::vector<std::vector<int>> ranks_by_rail() const;
  /// The rank that is `distance` rails further on, on the same host.
  [[nodiscard]] int rails_further(int rank, int distance) const;

  /// Spines join the rails, so a rank sends to any of them from its own NIC.
  bool joins_rails = false;
  bool has_pxn = true;
  /// Of a cluster that is described, for a plan or a simulation.
  Hardware hardware;

 private:
  std::vector<int> host_of_;
  std::vector<int> by_host_;        ///< The ranks,
  std::vector<int> first_on_host_;  ///< and where each host's begin.
  std::vector<int> rail_of_;
};

}  // namespace fabscope
