#include "plugin/transport/sysfs_ports.h"

#include "plugin/os/sysfs.h"
#include "plugin/transport/verbs/port_description.h"

namespace fabscope::plugin {
namespace {

namespace fs = std::filesystem;

constexpr const char* rdma_devices = "/sys/class/infiniband";

}  // namespace

std::optional<Device> rdma_port(const std::string& name, int port) {
  const fs::path folder = fs::path{rdma_devices} / name;
  const fs::path own = folder / "ports" / std::to_string(port);
  if (read_line(own / "state").empty()) return std::nullopt;
  const std::string layer = read_line(own / "link_layer");
  const bool is_roce = layer == "Ethernet";
  Device device{.name = name,
                .link = is_roce ? "RoCE" : layer,
                .firmware = read_line(folder / "fw_ver"),
                .port = port,
                .mtu = -1};
  describe_hardware(device, folder, "");
  return device;
}

std::vector<Device> active_rdma_ports(const NameFilter& filter) {
  std::vector<Device> found;
  for (const HostPort& rail : choose_rdma_ports("/sys", filter).rails) {
    const std::optional<Device> described = rdma_port(rail.device, rail.number);
    if (described && rail.is_active()) found.push_back(*described);
  }
  return found;
}

}  // namespace fabscope::plugin
