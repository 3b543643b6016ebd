#include "plugin/transport/verbs/port_description.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <sstream>

#include "plugin/sysfs.h"

namespace fabscope::plugin {
namespace {

namespace fs = std::filesystem;

bool has_peer_memory_module(const fs::path& sysfs) {
  constexpr std::array signs{"module/nvidia_peermem/version",
                             "kernel/mm/memory_peers/nv_mem/version",
                             "kernel/mm/memory_peers/nv_mem_nc/version"};
  return std::ranges::any_of(signs,
                             [&](const char* path) { return !read_line(sysfs / path).empty(); });
}

/// From sysfs's text, such as "400 Gb/sec (4X NDR)". Up to FDR, InfiniBand counts its line code.
double signalled_gbits(const std::string& text, bool is_roce) {
  const double gbits = std::strtod(text.c_str(), nullptr);
  const auto is = [&](const char* name) { return !is_roce && text.ends_with(name); };
  if (is("SDR)") || is("DDR)") || is("QDR)")) return gbits * 8 / 10;
  return is("FDR)") ? gbits * 64 / 66 : gbits;
}

/// The bond that an interface is, or is a VLAN of; empty if none.
fs::path bond_below(fs::path interface) {
  for (int depth = 0; depth < 4 && !interface.empty(); ++depth) {
    std::error_code absent;
    if (fs::exists(interface / "bonding", absent)) return interface;
    fs::path lower;
    for (const auto& entry : fs::directory_iterator{interface, absent}) {
      if (entry.path().filename().string().starts_with("lower_")) lower = entry.path();
    }
    interface = lower;
  }
  return {};
}

std::string model_of(const fs::path& device) {
  const std::string type = read_line(device / "hca_type");
  const std::string board = read_line(device / "board_id");
  if (!type.empty()) return board.empty() ? type : fmt::format("{} {}", type, board);
  return pci_model(device / "device");
}

std::optional<std::int64_t> line_rate(double gbits) {
  return gbits > 0 ? std::optional{std::llround(gbits * 1e9)} : std::nullopt;
}

}  // namespace

void describe_hardware(Device& device, const fs::path& folder, const std::string& interface,
                       bool is_roce) {
  const fs::path sysfs = (folder / "../../..").lexically_normal();
  const fs::path port = folder / fmt::format("ports/{}", device.port);
  device.counters = rdma_counter_source(port);
  // Soft-RoCE has no speed or DMA of its own.
  if (!software_parent(folder).empty()) {
    device.driver = "rxe";
    return;
  }
  device.model = model_of(folder);
  device.pci_path = resolve(folder / "device");
  device.driver = resolve(folder / "device/driver").filename();
  device.peer_memory = has_peer_memory_module(sysfs);
  device.line_rate_bits_per_s = line_rate(signalled_gbits(read_line(port / "rate"), is_roce));
  // The port of a bond gives one member's rate; the bond adds up those that may send.
  const fs::path bond = interface.empty() ? "" : bond_below(sysfs / "class/net" / interface);
  if (bond.empty()) return;
  std::istringstream members{read_line(bond / "bonding/slaves")};
  device.bonded_ports =
      static_cast<int>(std::distance(std::istream_iterator<std::string>{members}, {}));
  device.line_rate_bits_per_s =
      line_rate(std::strtod(read_line(bond / "speed").c_str(), nullptr) / 1e3);
}

Device describe_port(const Adapter& adapter, std::uint8_t port, const ibv_port_attr& attributes,
                     const Gid& gid) {
  const bool is_roce = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
  Device device;
  device.name = adapter.name();
  device.link = !is_roce ? "InfiniBand" : gid.type.ends_with("v1") ? "RoCE v1" : gid.type;
  device.firmware = adapter.limits().fw_ver;
  // NCCL takes equal GUIDs and port numbers for one port. A card's functions share the system
  // image's GUID and each has a port 1, so it must be the function's own.
  device.guid = adapter.limits().node_guid;
  device.port = port;
  device.mtu = 128 << attributes.active_mtu;
  device.max_connections = adapter.limits().max_qp;
  describe_hardware(device, adapter.sysfs(), gid.interface, is_roce);
  // Newer drivers know more, such as how many planes of a port are up.
  if (std::uint64_t speed = 0; is_roce && !device.pci_path.empty() && verbs().query_port_speed &&
                               verbs().query_port_speed(adapter.context(), port, &speed) == 0 &&
                               speed > 0) {
    device.line_rate_bits_per_s = line_rate(static_cast<double>(speed) / 10);
  }
  return device;
}

}  // namespace fabscope::plugin
