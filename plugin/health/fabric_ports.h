// Which of a host's ports belong to the fabric, and in what order. The transports and
// `fabscope doctor` all ask here. docs/clusters.md has the rules.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "plugin/health/name_filter.h"

namespace fabscope::plugin {

/// An RDMA port, or an IP interface.
struct HostPort {
  std::string device;
  int number = 0;                    ///< 0 for an interface.
  std::string state;                 ///< "ACTIVE", "INIT", "DOWN" and so on.
  bool has_link = false;             ///< Its cable works, whatever its state.
  std::string link;                  ///< "InfiniBand" or "RoCE"; empty for an interface.
  std::int64_t rate_bits_per_s = 0;  ///< 0 if it is unknown.
  std::filesystem::path pci_path;    ///< Empty for a software device.
  std::string obstacle;              ///< Why no job can use it; empty if one can.

  /// Such as "mlx5_0:1" or "eth0".
  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool is_active() const { return state == "ACTIVE"; }
};

struct PortChoice {
  struct LeftOut {
    HostPort port;
    std::string reason;
  };

  /// In PCI order. One that is down or slow keeps its place, so that the later ones keep theirs.
  std::vector<HostPort> rails;
  std::vector<LeftOut> left_out;

  /// Why a job must not run on these rails, with the fix; empty if it may. One is not active, or
  /// they are of mixed kinds.
  [[nodiscard]] std::string problem() const;
  /// Empty unless the rails are both InfiniBand and RoCE. It says which are which.
  [[nodiscard]] std::string mixed_kinds() const;

  /// Such as "mlx5_0:1, mlx5_3:1".
  [[nodiscard]] std::string rails_text() const;
  /// Such as "mlx5_1:1, mlx5_7:1 (not beside a GPU); mlx5_2:1 (no link)".
  [[nodiscard]] std::string left_out_text() const;
};

/// `filter` is NCCL_IB_HCA.
PortChoice choose_rdma_ports(const std::filesystem::path& sysfs, const NameFilter& filter);

/// Among IP interfaces. `filter` is NCCL_SOCKET_IFNAME.
PortChoice choose_interfaces(std::vector<HostPort> interfaces, const std::filesystem::path& sysfs,
                             const NameFilter& filter);

}  // namespace fabscope::plugin
