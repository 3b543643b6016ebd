#include "plugin/transport/verbs/port_description.h"

#include <fmt/format.h>

#include <algorithm>

#include "plugin/health/rdma_ports.h"
#include "plugin/os/sysfs.h"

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

std::string model_of(const fs::path& device) {
  const std::string type = read_line(device / "hca_type");
  const std::string board = read_line(device / "board_id");
  if (!type.empty()) return board.empty() ? type : fmt::format("{} {}", type, board);
  return pci_model(device / "device");
}

}  // namespace

void describe_hardware(Device& device, const fs::path& folder, const std::string& interface) {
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
  const PortRate rate = rdma_port_rate(port, interface);
  device.line_rate_bits_per_s = rate.bits_per_s;
  device.bonded_ports = rate.bonded_ports;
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
  describe_hardware(device, adapter.sysfs(), gid.interface);
  // Newer drivers know more, such as how many planes of a port are up.
  if (std::uint64_t speed = 0; is_roce && !device.pci_path.empty() && verbs().query_port_speed &&
                               verbs().query_port_speed(adapter.context(), port, &speed) == 0 &&
                               speed > 0) {
    device.line_rate_bits_per_s = static_cast<std::int64_t>(speed) * 100'000'000;
  }
  return device;
}

}  // namespace fabscope::plugin
