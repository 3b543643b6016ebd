// What the kernel and the drivers say of network interfaces. It does not come from /sys/class/net,
// which shows the namespace that mounted it rather than ours.
#pragma once

#include <linux/if_link.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plugin/health/netlink.h"

namespace fabscope::plugin {

struct NetLink {
  std::string name;
  std::string kind;  ///< Such as "vlan", "bond" or "veth"; empty for hardware and loopback.
  int index = 0;
  int lower = 0;   ///< The index of the interface that it is stacked on, in this namespace.
  int master = 0;  ///< The index of its bond or bridge.
  int mtu = 0;
  unsigned flags = 0;  ///< IFF_UP and the like.
  std::optional<rtnl_link_stats64> statistics;
  std::optional<std::uint32_t> carrier_downs;
};

/// From the body of an RTM_NEWLINK message.
NetLink parse_link(netlink::View message);

/// The interfaces that carry `name`'s traffic: through VLANs and bonds, down to the members.
std::vector<std::string> physical_members(const std::vector<NetLink>& links,
                                          const std::string& name);

/// Every answer is empty where the interface does not exist or cannot say.
class NetDevices {
 public:
  virtual ~NetDevices() = default;
  virtual std::vector<NetLink> links() = 0;
  virtual std::optional<NetLink> link(const std::string& name) = 0;
  virtual std::string driver(const std::string& name) = 0;
  /// As `ethtool -S` shows them.
  virtual std::vector<std::string> statistic_names(const std::string& name) = 0;
  /// Valid until the next call of any of these functions.
  virtual std::span<const std::uint64_t> statistics(const std::string& name) = 0;
};

/// The interfaces of the calling thread's network namespace.
std::unique_ptr<NetDevices> kernel_net_devices();

/// Makes an ethtool ioctl on any socket, and says whether it worked.
bool ask_ethtool(int socket, const std::string& name, void* command);

inline bool is_paravirtual(std::string_view driver) {
  return driver == "virtio_net" || driver == "hv_netvsc" || driver == "vif" || driver == "vmxnet3";
}

}  // namespace fabscope::plugin
