// What a rank is told of the lab that it runs in.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "workloads/core/cluster.h"

namespace fabscope {

struct LabSettings {
  /// Whether there is a lab.
  explicit operator bool() const { return !namespaces.empty(); }

  /// The lab's number for a rank of the job.
  [[nodiscard]] int lab_rank(int rank) const { return ranks.empty() ? rank : ranks.at(rank); }
  /// The pretended hosts of a job of so many ranks.
  [[nodiscard]] Cluster cluster(int job_ranks) const;
  [[nodiscard]] std::string host_name(int rank) const;
  /// Moves this thread to the rank's host, and keeps NCCL and the plugin to its rails.
  void enter(int rank) const;

  /// Each lab rank's network namespace, which those of a host share.
  std::vector<std::string> namespaces;
  std::uint64_t burst_bytes = 0;
  /// What is to go wrong, and where to say that measuring has begun.
  std::vector<std::string> faults;
  std::string start_pipe;
  /// Each rank's place in the lab, if the job has only some of its hosts.
  std::vector<int> ranks;

 private:
  [[nodiscard]] int ranks_per_host() const;
};

}  // namespace fabscope
