// What was read on one host, with nothing judged. What could not be read is empty.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plugin/health/gids.h"

namespace fabscope::doctor {

inline constexpr int priorities = 8;

struct Ets {
  bool willing = false;  ///< To take the switch's settings.
  std::array<int, priorities> class_of_priority{};
  std::array<int, priorities> algorithm{};  ///< By class: IEEE_8021QAZ_TSA_*.
  std::array<int, priorities> percent{};    ///< By class.
};

struct Dcb {
  std::optional<int> pfc_mask;        ///< A bit per lossless priority.
  std::optional<int> dcbx_mode;       ///< DCB_CAP_DCBX_*.
  std::vector<int> priority_of_dscp;  ///< 64 entries, -1 where unmapped; none unless it is trusted.
  std::optional<Ets> ets;
  std::array<std::uint64_t, priorities> max_kbits_per_s{};  ///< By class; 0 is no limit.
};

/// A physical interface: a port's own, or a member of its bond.
struct Interface {
  std::string name;
  std::string bond;  ///< Empty if it is in none.
  bool up = false;
  int mtu = 0;
  std::optional<Dcb> dcb;
  std::string dcb_error;  ///< Why there is none.
  std::optional<bool> global_pause;
  std::optional<int> pfc_watchdog_ms;
  std::optional<int> ecn_notify_mask;  ///< The priorities on which marks are answered with CNPs.
  std::optional<int> ecn_react_mask;   ///< Those on which CNPs slow the sender.
  std::optional<int> cnp_dscp;
  std::optional<int> cnp_priority;
};

struct Gid : plugin::Gid {
  bool on_vlan = false;
};

struct PciDevice {
  std::string address;
  std::optional<int> width, max_width;
  std::optional<double> gtransfers_per_s, max_gtransfers_per_s;
  std::optional<int> acs_control;  ///< Of a bridge; 0 if it has no ACS.
};

struct PciPath {
  std::vector<PciDevice> devices;  ///< From the root port down to the device itself.
  std::optional<int> numa_node;
  std::string iommu;  ///< Its group's type, such as "identity" or "DMA".
};

struct Counter {
  std::optional<std::uint64_t> total;
  std::optional<std::uint64_t> increase;  ///< While it was watched.
};

enum class Transport { infiniband, roce, soft_roce, other_rdma, tcp };

/// An RDMA port; or, on a host that uses none, an interface for TCP.
struct Port {
  std::string device;
  std::optional<int> number;
  Transport transport = Transport::tcp;
  std::string model, firmware, driver, driver_version;
  std::string state;  ///< "ACTIVE", "INIT", "DOWN" and so on.
  std::string physical_state;
  std::optional<double> rate_bits_per_s;
  std::optional<int> mtu;  ///< The least of its Ethernet interfaces'.
  std::vector<Gid> gids;
  std::optional<int> gid_index;  ///< Of the one that a job would use.
  std::optional<int> forced_traffic_class;
  std::vector<Interface> interfaces;
  PciPath pci;
  std::map<std::string, Counter> counters;
};

struct Clock {
  std::optional<bool> synchronized;
  /// How far its time of day is ahead of the first host's, give or take the error.
  std::optional<std::int64_t> offset_ns;
  std::int64_t offset_error_ns = 0;
};

struct Host {
  std::string name;
  std::string kernel;
  std::map<std::string, std::string> settings;  ///< NCCL's that concern the network.
  std::vector<std::string> file_flaws;          ///< In NCCL's configuration files.
  std::vector<std::string> unselected_ports;    ///< RDMA ports that are no part of the fabric.
  std::string left_out;                         ///< Those, or the interfaces, with the reasons.
  std::string mixed_kinds;  ///< Empty unless the fabric's ports are both InfiniBand and RoCE.
  std::vector<Port> ports;  ///< The fabric's, in rail order.
  std::optional<std::int64_t> memlock_bytes;  ///< -1 is unlimited.
  std::vector<PciPath> gpus;
  std::string gpu_driver;  ///< Its version.
  bool gpu_driver_is_open = false;
  bool peer_memory = false;
  Clock clock;
  double watched_s = 0;

  [[nodiscard]] std::string setting(const std::string& variable) const {
    const auto found = settings.find(variable);
    return found == settings.end() ? "" : found->second;
  }
};

}  // namespace fabscope::doctor
