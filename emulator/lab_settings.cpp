#include "emulator/lab_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "emulator/placement.h"

namespace fabscope {

int LabSettings::ranks_per_host() const {
  return static_cast<int>(std::ranges::count(namespaces, namespaces.front()));
}

Cluster LabSettings::cluster(int job_ranks) const { return {job_ranks, ranks_per_host()}; }

std::string LabSettings::host_name(int rank) const {
  return fmt::format("host{}", lab_rank(rank) / ranks_per_host());
}

void LabSettings::enter(int rank) const {
  enter_network_namespace(namespaces.at(lab_rank(rank)));
  ::setenv("NCCL_SOCKET_IFNAME", "rail", 1);
  ::setenv("NCCL_IB_DISABLE", "1", 1);
  // Or NCCL would go round the links, through shared memory.
  ::setenv("NCCL_HOSTID", host_name(rank).c_str(), 1);
}

}  // namespace fabscope
