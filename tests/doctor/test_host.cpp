#include "tests/doctor/test_host.h"

#include <fmt/format.h>
#include <net/if.h>

namespace fabscope::testing {

namespace fs = std::filesystem;
namespace netlink = plugin::netlink;

TestInterface& TestKernel::add(const std::string& name, const std::string& driver,
                               const std::string& kind) {
  const int index = static_cast<int>(interfaces.size()) + 1;
  return interfaces[name] = {
             {name, kind, index, 0, 0, 9000, IFF_UP | IFF_RUNNING, rtnl_link_stats64{}, 0}, driver};
}

TestInterface TestKernel::find(const std::string& name) const {
  return interfaces.contains(name) ? interfaces.at(name) : TestInterface{};
}

std::vector<plugin::NetLink> TestKernel::links() {
  std::vector<plugin::NetLink> all;
  all.reserve(interfaces.size());
  for (const auto& entry : interfaces) all.push_back(entry.second.link);
  return all;
}

std::optional<plugin::NetLink> TestKernel::link(const std::string& name) {
  return interfaces.contains(name) ? std::optional{find(name).link} : std::nullopt;
}

std::vector<std::string> TestKernel::statistic_names(const std::string& name) {
  std::vector<std::string> names;
  for (const auto& entry : find(name).statistics) names.push_back(entry.first);
  return names;
}

std::span<const std::uint64_t> TestKernel::statistics(const std::string& name) {
  values_.clear();
  for (const auto& entry : find(name).statistics) values_.push_back(entry.second);
  return values_;
}

netlink::Answer TestKernel::dcb(const std::string& name) {
  using netlink::append;
  using netlink::bytes_of;
  const TestInterface interface = find(name);
  if (interface.dcb_error) return {interface.dcb_error};
  netlink::Buffer table;
  for (const auto& [dscp, priority] : interface.priority_of_dscp) {
    append(table, DCB_ATTR_IEEE_APP,
           bytes_of(dcb_app{IEEE_8021QAZ_APP_SEL_DSCP, static_cast<std::uint8_t>(priority),
                            static_cast<std::uint16_t>(dscp)}));
  }
  netlink::Buffer ieee;
  append(ieee, DCB_ATTR_IEEE_ETS, bytes_of(interface.ets));
  append(ieee, DCB_ATTR_IEEE_MAXRATE, bytes_of(interface.max_rate));
  append(ieee, DCB_ATTR_IEEE_PFC, bytes_of(interface.pfc));
  append(ieee, DCB_ATTR_IEEE_APP_TABLE, table);
  netlink::Buffer message =
      netlink::request_about(bytes_of(dcbmsg{0, DCB_CMD_IEEE_GET, 0}), DCB_ATTR_IFNAME, name);
  append(message, DCB_ATTR_IEEE, ieee);
  append(message, DCB_ATTR_DCBX, bytes_of(interface.dcbx));
  return {0, {message}};
}

void Tree::write(const fs::path& file, const std::string& line) const {
  fs::create_directories((root() / file).parent_path());
  std::ofstream{root() / file, std::ios::binary} << line << '\n';
}

void Tree::link(const fs::path& from, const fs::path& to) const {
  fs::create_directories((root() / from).parent_path());
  fs::create_directories(root() / to);
  fs::remove(root() / from);
  fs::create_directory_symlink(fs::relative(root() / to, (root() / from).parent_path()),
                               root() / from);
}

void Tree::remove(const fs::path& path) const { fs::remove_all(root() / path); }

TestHost::TestHost(const std::string& name) {
  write("proc/sys/kernel/hostname", name);
  write("proc/sys/kernel/osrelease", "6.8.0-45-generic");
  write("proc/driver/nvidia/version",
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.90.07  Fri May 31 09:35:42 UTC 2024");
  write("sys/module/nvidia_peermem/version", "550.90.07");
  set_memlock("unlimited");
  for (const int rail : {0, 1}) {
    add_pci_devices(rail);
    add_nic(rail);
  }
}

doctor::Host TestHost::gather() {
  return doctor::gather({root(), kernel, environment, [&] {
                           meanwhile();
                           return Seconds{1};
                         }});
}

fs::path TestHost::port(int rail) {
  return fmt::format("sys/class/infiniband/mlx5_{}/ports/1", rail);
}

fs::path TestHost::nic(int rail) {
  return fmt::format(
      "sys/devices/pci0000:{0}0/0000:{0}0:01.0/0000:{0}1:00.0/0000:{0}2:00.0/0000:{0}3:00.0",
      rail + 1);
}

fs::path TestHost::gpu(int rail) {
  return nic(rail).parent_path().parent_path() /
         fmt::format("0000:{0}2:01.0/0000:{0}4:00.0", rail + 1);
}

void TestHost::set_gid(int rail, int index, const std::string& type, const std::string& address,
                       const std::string& interface) const {
  const std::string file = std::to_string(index);
  write(port(rail) / "gids" / file, address);
  write(port(rail) / "gid_attrs/types" / file, type);
  write(port(rail) / "gid_attrs/ndevs" / file, interface);
}

void TestHost::set_acs(const fs::path& bridge, int control, std::size_t size) const {
  std::string space(4096, '\0');
  // Advanced error reporting at 0x100 leads to ACS at 0x148.
  space.replace(0x100, 4, "\x01\x00\x81\x14", 4);
  space.replace(0x148, 6, "\x0d\x00\x01\x00\x7f\x00", 6);
  space[0x14e] = static_cast<char>(control);
  write(bridge / "config", space);
  fs::resize_file(root() / bridge / "config", size);
}

void TestHost::set_memlock(const std::string& limit) const {
  write("proc/self/limits",
        fmt::format("Limit                     Soft Limit           Hard Limit           Units\n"
                    "Max locked memory         {:<21}unlimited            bytes",
                    limit));
}

void TestHost::add_pci_devices(int rail) const {
  for (const fs::path& end : {nic(rail), gpu(rail)}) {
    for (fs::path device = end; device.parent_path() != "sys/devices";
         device = device.parent_path()) {
      for (const std::string kind : {"current", "max"}) {
        write(device / (kind + "_link_width"), "16");
        write(device / (kind + "_link_speed"), "32.0 GT/s PCIe");
      }
      write(device / "numa_node", std::to_string(rail));
      link("sys/bus/pci/devices" / device.filename(), device);
      if (device != end) set_acs(device, 0);
    }
  }
  write(gpu(rail) / "vendor", "0x10de");
  write(gpu(rail) / "class", "0x030200");
  write(gpu(rail) / "current_link_speed", "2.5 GT/s PCIe");  // It is idle.
  write(nic(rail) / "vendor", "0x15b3");
  write(nic(rail) / "class", "0x020000");
}

void TestHost::add_nic(int rail) {
  const std::string name = fmt::format("eth{}", rail);
  const fs::path device = nic(rail) / fmt::format("infiniband/mlx5_{}", rail);
  link("sys/class/infiniband" / device.filename(), device);
  link(device / "device", nic(rail));
  link(nic(rail) / "driver", "sys/bus/pci/drivers/mlx5_core");
  write(device / "node_type", "1: CA");
  write(device / "hca_type", "MT4129");
  write(device / "fw_ver", "28.39.1002");
  write(port(rail) / "link_layer", "Ethernet");
  write(port(rail) / "state", "4: ACTIVE");
  write(port(rail) / "phys_state", "5: LinkUp");
  write(port(rail) / "rate", "400 Gb/sec (4X NDR)");
  write(port(rail) / "hw_counters/packet_seq_err", "17");  // Left by an earlier job.
  set_gid(rail, 0, "IB/RoCE v1", link_local_gid, name);
  set_gid(rail, 1, "RoCE v2", link_local_gid, name);
  set_gid(rail, 2, "IB/RoCE v1", ipv4_gid, name);
  set_gid(rail, 3, "RoCE v2", ipv4_gid, name);
  write(port(rail) / "gids/4", no_gid);

  TestInterface& interface = kernel.add(name, "mlx5_core");
  interface.statistics = {{"rx_packets_phy", 1000},
                          {"rx_crc_errors_phy", 0},
                          {"rx_corrected_bits_phy", 123456},
                          {"link_down_events_phy", 1}};
  interface.pfc.pfc_en = 1 << 3;
  for (int dscp = 0; dscp < 64; ++dscp) interface.priority_of_dscp[dscp] = dscp / 8;
  const fs::path ecn = fs::path{"sys/class/net"} / name / "ecn";
  for (int priority = 0; priority < 8; ++priority) {
    interface.ets.prio_tc[priority] = priority;
    interface.ets.tc_tsa[priority] = IEEE_8021QAZ_TSA_VENDOR;
    write(ecn / fmt::format("roce_np/enable/{}", priority), "1");
    write(ecn / fmt::format("roce_rp/enable/{}", priority), "1");
  }
  write(ecn / "roce_np/cnp_dscp", "48");
  write(ecn / "roce_np/cnp_802p_prio", "6");
}

}  // namespace fabscope::testing
