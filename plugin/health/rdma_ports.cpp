#include "plugin/health/rdma_ports.h"

#include <cmath>
#include <iterator>
#include <sstream>

#include "plugin/os/sysfs.h"

namespace fabscope::plugin {
namespace {

namespace fs = std::filesystem;

/// Of a text such as "400 Gb/sec (4X NDR)" or "-1"; empty unless it is positive.
std::optional<std::int64_t> rate_in(const std::string& text, double unit) {
  const double value = std::strtod(text.c_str(), nullptr);
  return value > 0 && value < 1e8 ? std::optional{std::llround(value * unit)} : std::nullopt;
}

/// Up to FDR, InfiniBand's rates count the line code.
double line_code_efficiency(const std::string& rate) {
  if (rate.ends_with("SDR)") || rate.ends_with("DDR)") || rate.ends_with("QDR)")) return 8.0 / 10;
  return rate.ends_with("FDR)") ? 64.0 / 66 : 1;
}

/// The bond that an interface is, or is a VLAN of; empty if none.
fs::path bond_below(fs::path interface) {
  for (int depth = 0; depth < 4 && !interface.empty(); ++depth) {
    if (std::error_code absent; fs::exists(interface / "bonding", absent)) return interface;
    fs::path lower;
    for (const fs::path& entry : entries(interface)) {
      if (entry.filename().string().starts_with("lower_")) lower = entry;
    }
    interface = lower;
  }
  return {};
}

/// A container sees all of the host's devices in sysfs, and is given the files of some.
bool is_withheld(const fs::path& sysfs, const fs::path& device) {
  const fs::path files = (sysfs / "../dev/infiniband").lexically_normal();
  const std::vector<fs::path> own = entries(device / "device/infiniband_verbs");
  std::error_code absent;
  return fs::exists(files, absent) && !own.empty() &&
         !fs::exists(files / own.front().filename(), absent);
}

HostPort read_port(const fs::path& sysfs, const fs::path& device, const fs::path& folder) {
  HostPort port{.device = device.filename(),
                .number = static_cast<int>(std::strtol(folder.filename().c_str(), nullptr, 10)),
                .state = read_state(folder / "state")};
  port.has_link = port.is_active() || read_state(folder / "phys_state") == "LinkUp";
  const std::string layer = read_line(folder / "link_layer");
  port.link = layer == "Ethernet" ? "RoCE" : layer;
  // iWARP has no RDMA WRITE with immediate, and EFA no reliable connections.
  if ((layer != "Ethernet" && layer != "InfiniBand") ||
      read_state(device / "node_type") == "RNIC") {
    port.obstacle = "neither InfiniBand nor RoCE";
  } else if (is_withheld(sysfs, device)) {
    port.obstacle = "not in /dev/infiniband";
  }
  if (!software_parent(device).empty()) return port;
  port.pci_path = resolve(device / "device");
  port.rate_bits_per_s = rdma_port_rate(folder).bits_per_s.value_or(
      rate_in(read_line(folder / "rate"), 1e9).value_or(0));
  return port;
}

}  // namespace

fs::path rdma_port_folder(const fs::path& sysfs, const std::string& device, int number) {
  return sysfs / "class/infiniband" / device / "ports" / std::to_string(number);
}

std::vector<HostPort> read_rdma_ports(const fs::path& sysfs) {
  std::vector<HostPort> ports;
  for (const fs::path& device : entries(sysfs / "class/infiniband")) {
    for (const fs::path& folder : entries(device / "ports")) {
      HostPort port = read_port(sysfs, device, folder);
      if (port.number > 0) ports.push_back(std::move(port));
    }
  }
  return ports;
}

PortRate rdma_port_rate(const fs::path& port, std::string interface) {
  const std::string shown = read_line(port / "rate");
  if (read_line(port / "link_layer") != "Ethernet") {
    return {rate_in(shown, 1e9 * line_code_efficiency(shown))};
  }
  if (interface.empty()) interface = read_line(port / "gid_attrs/ndevs/0");
  const fs::path device = (port / "../..").lexically_normal();
  const fs::path net = (device / "../../net").lexically_normal() / interface;
  // The port of a bond gives one member's rate; the bond adds up those that may send.
  if (const fs::path bond = interface.empty() ? "" : bond_below(net); !bond.empty()) {
    std::istringstream members{read_line(bond / "bonding/slaves")};
    return {rate_in(read_line(bond / "speed"), 1e6),
            static_cast<int>(std::distance(std::istream_iterator<std::string>{members}, {}))};
  }
  if (resolve(device / "device/driver").filename().string().starts_with("mlx")) {
    return {rate_in(shown, 1e9)};
  }
  // Other drivers let the kernel round the interface's speed up to one of InfiniBand's. Older
  // kernels show every speed above 40 Gbit/s as 4X EDR, which therefore says nothing.
  if (const auto speed =
          interface.empty() ? std::nullopt : rate_in(read_line(net / "speed"), 1e6)) {
    return {speed};
  }
  return {shown.ends_with("(4X EDR)") ? std::nullopt : rate_in(shown, 1e9)};
}

}  // namespace fabscope::plugin
