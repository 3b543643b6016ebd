// RDMA ports as sysfs shows them. No device is opened.
#pragma once

#include "plugin/health/fabric_ports.h"

namespace fabscope::plugin {

/// Such as /sys/class/infiniband/mlx5_0/ports/1.
std::filesystem::path rdma_port_folder(const std::filesystem::path& sysfs,
                                       const std::string& device, int number);

/// All of the host's, in any state.
std::vector<HostPort> read_rdma_ports(const std::filesystem::path& sysfs);

struct PortRate {
  std::optional<std::int64_t> bits_per_s;  ///< Less InfiniBand's line code.
  int bonded_ports = 0;                    ///< 0 if it is no bond.
};

/// Of a port that is up. `interface` is its own, its bond or a VLAN on those; if it is empty, the
/// port's first GID names it.
PortRate rdma_port_rate(const std::filesystem::path& port, std::string interface = "");

}  // namespace fabscope::plugin
