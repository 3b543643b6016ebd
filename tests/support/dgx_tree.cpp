#include "tests/support/dgx_tree.h"

#include <fmt/format.h>

#include <array>
#include <fstream>

namespace fabscope::testing {
namespace {

void put_line(const std::filesystem::path& file, const std::string& line) {
  std::filesystem::create_directories(file.parent_path());
  std::ofstream{file} << line << '\n';
}

void put_link(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::filesystem::create_directories(from.parent_path());
  std::filesystem::create_directories(to);
  if (!std::filesystem::is_symlink(from)) std::filesystem::create_directory_symlink(to, from);
}

std::string pci_address(int bus, int device = 0, int function = 0) {
  return fmt::format("0000:{:02x}:{:02x}.{}", bus, device, function);
}

}  // namespace

DgxTree::DgxTree(Shape shape) {
  put_line(root() / "proc/sys/kernel/hostname", "dgx");
  put_line(root() / "proc/sys/kernel/osrelease", "5.15.0-1046-nvidia");
  put_line(root() / "proc/self/limits", "Max locked memory  unlimited  unlimited  bytes");
  put_line(root() / "proc/driver/nvidia/version",
           "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.124.06");
  put_line(sysfs() / "module/nvidia_peermem/version", "570");

  const int speed = shape.is_b300 ? 64 : 32;
  constexpr std::array nics{0, 3, 4, 5, 6, 9, 10, 11};
  constexpr std::array buses{0x15, 0x3d, 0x4c, 0x5b, 0x97, 0xbd, 0xcb, 0xd9};
  for (int rail = 0; rail < 8; ++rail) {
    const int bus = buses[rail];
    const std::string port = pci_address(bus, 1), up = pci_address(bus + 1);
    add_nic(nics[rail],
            add_pci_device({port, up, pci_address(bus + 2), pci_address(bus + 3)}, rail / 4, speed),
            shape.is_roce, shape.is_b300 ? "800 Gb/sec (4X XDR)" : "400 Gb/sec (4X NDR)");
    if (!shape.has_gpus) continue;
    const auto gpu = add_pci_device({port, up, pci_address(bus + 2, 2), pci_address(bus + 4),
                                     pci_address(bus + 5), pci_address(bus + 6)},
                                    rail / 4, speed);
    put_line(gpu / "vendor", "0x10de");
    put_line(gpu / "class", "0x030200");
  }
  for (const int node : {0, 1}) {
    const int bus = node ? 0xa7 : 0x26;
    for (const int function : {0, 1}) {
      add_nic(1 + 6 * node + function,
              add_pci_device({pci_address(bus, 1), pci_address(bus + 3, 0, function)}, node),
              function == 1, function ? "100 Gb/sec (4X EDR)" : "400 Gb/sec (4X NDR)");
    }
  }
}

void DgxTree::set(int nic, const std::string& file, const std::string& line) const {
  put_line(sysfs() / fmt::format("class/infiniband/mlx5_{}/ports/1", nic) / file, line);
}

void DgxTree::unplug(int nic) const {
  set(nic, "state", "1: DOWN");
  set(nic, "phys_state", "2: Polling");
  set(nic, "rate", "10 Gb/sec (4X SDR)");
}

std::filesystem::path DgxTree::add_pci_device(const std::vector<std::string>& chain, int node,
                                              int gtransfers_per_s) const {
  std::filesystem::path folder = sysfs() / "devices" / ("pci" + chain.front().substr(0, 7));
  for (std::size_t depth = 0; depth < chain.size(); ++depth) {
    folder /= chain[depth];
    for (const std::string kind : {"current", "max"}) {
      put_line(folder / (kind + "_link_width"), "16");
      put_line(folder / (kind + "_link_speed"),
               fmt::format("{}.0 GT/s PCIe", depth < 2 ? 32 : gtransfers_per_s));
    }
    put_line(folder / "numa_node", std::to_string(node));
    put_link(sysfs() / "bus/pci/devices" / chain[depth], folder);
  }
  return folder;
}

void DgxTree::add_nic(int nic, const std::filesystem::path& function, bool is_roce,
                      const std::string& rate) const {
  const auto device = sysfs() / fmt::format("class/infiniband/mlx5_{}", nic);
  put_link(function / "driver", sysfs() / "bus/pci/drivers/mlx5_core");
  put_link(device / "device", function);
  put_line(device / "hca_type", "MT4129");
  put_line(device / "fw_ver", "28.39.3560");
  put_line(device / "node_type", "1: CA");
  set(nic, "link_layer", is_roce ? "Ethernet" : "InfiniBand");
  set(nic, "rate", rate);
  set(nic, "state", "4: ACTIVE");
  set(nic, "phys_state", "5: LinkUp");
  set(nic, "counters/symbol_error", "0");
  // Only rails have an IP address, whose GIDs are the third and the fourth.
  const bool is_rail = nic != 1 && nic != 2 && nic != 7 && nic != 8;
  for (int index = 0; index < (!is_roce ? 1 : is_rail ? 4 : 2); ++index) {
    set(nic, fmt::format("gids/{}", index),
        index < 2 ? fmt::format("fe80:0000:0000:0000:a288:c2ff:fe00:{:04x}", nic + 1)
                  : fmt::format("0000:0000:0000:0000:0000:ffff:0a{:02x}:0001", nic));
    set(nic, fmt::format("gid_attrs/types/{}", index), index % 2 ? "RoCE v2" : "IB/RoCE v1");
  }
}

}  // namespace fabscope::testing
