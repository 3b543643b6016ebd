#include "plugin/transport/sysfs_ports.h"

#include <algorithm>

#include "plugin/sysfs.h"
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
  describe_hardware(device, folder, is_roce ? read_line(own / "gid_attrs/ndevs/0") : "", is_roce);
  return device;
}

std::vector<Device> active_rdma_ports(const NameFilter& filter) {
  std::vector<Device> found;
  std::error_code absent;
  for (const auto& device : fs::directory_iterator{rdma_devices, absent}) {
    const std::string name = device.path().filename();
    for (int port = 1; const auto described = rdma_port(name, port); ++port) {
      const fs::path state = device.path() / "ports" / std::to_string(port) / "state";
      if (filter.admits(name, port) && read_line(state).ends_with(": ACTIVE"))
        found.push_back(*described);
    }
  }
  std::ranges::stable_sort(found, {}, &Device::name);
  return found;
}

}  // namespace fabscope::plugin
