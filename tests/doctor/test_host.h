// A host for tests: a tree of files as sysfs and procfs lay them out, and a kernel that answers
// from tables.
#pragma once

#include <linux/dcbnl.h>

#include "launch/probe/gather.h"
#include "launch/process/scratch_folder.h"

namespace fabscope::testing {

struct TestInterface {
  plugin::NetLink link;
  std::string driver;
  std::map<std::string, std::uint64_t> statistics;
  int dcb_error = 0;
  std::uint8_t dcbx = DCB_CAP_DCBX_HOST | DCB_CAP_DCBX_VER_IEEE;
  ieee_pfc pfc{};
  ieee_ets ets{};
  ieee_maxrate max_rate{};
  std::map<int, int> priority_of_dscp;
  std::optional<bool> global_pause = false;
  std::optional<int> watchdog_ms = 8000;
};

class TestKernel final : public doctor::Kernel, public plugin::NetDevices {
 public:
  /// It is up, with MTU 9000.
  TestInterface& add(const std::string& name, const std::string& driver,
                     const std::string& kind = "");

  std::vector<plugin::NetLink> links() override;
  std::optional<plugin::NetLink> link(const std::string& name) override;
  std::string driver(const std::string& name) override { return find(name).driver; }
  std::vector<std::string> statistic_names(const std::string& name) override;
  std::span<const std::uint64_t> statistics(const std::string& name) override;

  plugin::NetDevices& devices() override { return *this; }
  plugin::netlink::Answer dcb(const std::string& name) override;
  std::optional<bool> global_pause(const std::string& name) override {
    return find(name).global_pause;
  }
  std::optional<int> pfc_watchdog_ms(const std::string& name) override {
    return find(name).watchdog_ms;
  }
  std::optional<double> rate_bits_per_s(const std::string&) override { return std::nullopt; }
  bool has_address(const std::string& name) override { return find(name).link.master == 0; }
  std::optional<bool> clock_is_synchronized() override { return synchronized; }

  std::map<std::string, TestInterface> interfaces;
  std::optional<bool> synchronized = true;

 private:
  [[nodiscard]] TestInterface find(const std::string& name) const;

  std::vector<std::uint64_t> values_;
};

class Tree {
 public:
  [[nodiscard]] const std::filesystem::path& root() const { return folder_.path(); }
  /// Writes a line. Paths are from the root.
  void write(const std::filesystem::path& file, const std::string& line) const;
  void link(const std::filesystem::path& from, const std::filesystem::path& to) const;
  void remove(const std::filesystem::path& path) const;

 private:
  ScratchFolder folder_;
};

/// Starts with nothing wrong. Each of two PCIe switches holds a GPU and a 400G RoCE NIC: mlx5_0 on
/// eth0, and mlx5_1 on eth1. RDMA has DSCP 26 and priority 3, and CNPs DSCP 48 and priority 6.
class TestHost : public Tree {
 public:
  explicit TestHost(const std::string& name);

  /// `meanwhile` runs between the two readings of the counters.
  doctor::Host gather();

  static std::filesystem::path port(int rail);
  static std::filesystem::path nic(int rail);
  static std::filesystem::path gpu(int rail);
  TestInterface& eth(int rail) { return kernel.interfaces.at("eth" + std::to_string(rail)); }

  void set_gid(int rail, int index, const std::string& type, const std::string& address,
               const std::string& interface) const;
  /// Gives a bridge a configuration space with an ACS capability, of which `size` bytes can be
  /// read.
  void set_acs(const std::filesystem::path& bridge, int control, std::size_t size = 4096) const;
  void set_memlock(const std::string& limit) const;

  TestKernel kernel;
  std::map<std::string, std::string> environment{{"NCCL_IB_TC", "106"}};
  std::function<void()> meanwhile = [] {};

 private:
  void add_pci_devices(int rail) const;
  void add_nic(int rail);
};

inline constexpr const char* ipv4_gid = "0000:0000:0000:0000:0000:ffff:c000:0201";
inline constexpr const char* link_local_gid = "fe80:0000:0000:0000:0a00:27ff:fe00:0001";
inline constexpr const char* no_gid = "0000:0000:0000:0000:0000:0000:0000:0000";

}  // namespace fabscope::testing
