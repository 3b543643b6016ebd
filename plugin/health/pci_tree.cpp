#include "plugin/health/pci_tree.h"

#include "plugin/os/sysfs.h"

namespace fabscope::plugin {

namespace fs = std::filesystem;

std::vector<std::string> pci_addresses(const fs::path& path) {
  std::vector<std::string> addresses;
  for (const std::string part : path) {
    if (part.find_first_not_of("0123456789abcdef:.") == std::string::npos &&
        std::ranges::count(part, ':') == 2 && std::ranges::count(part, '.') == 1) {
      addresses.push_back(part);
    }
  }
  return addresses;
}

std::string pcie_switch_of(const fs::path& path) {
  // The root port, the switch's ports that face up and down, and the device.
  const std::vector<std::string> addresses = pci_addresses(path);
  return addresses.size() >= 4 ? addresses[1] : "";
}

std::vector<fs::path> find_gpus(const fs::path& sysfs) {
  std::vector<fs::path> devices = entries(sysfs / "bus/pci/devices");
  std::ranges::sort(devices);  // The addresses are hexadecimal.
  std::vector<fs::path> gpus;
  for (const fs::path& device : devices) {
    // NVIDIA's display controllers, which is what its data-centre GPUs are too.
    if (read_line(device / "vendor") == "0x10de" &&
        read_line(device / "class").starts_with("0x03")) {
      gpus.push_back(resolve(device));
    }
  }
  return gpus;
}

std::size_t nearest_port(const fs::path& gpu, std::span<const std::string> ports,
                         std::size_t turn) {
  const std::vector<std::string> above_gpu = pci_addresses(gpu);
  const std::string node = gpu.empty() ? "" : read_line(gpu / "numa_node");
  std::vector<std::size_t> nearest;
  std::pair<std::ptrdiff_t, bool> best{-1, false};
  for (std::size_t index = 0; index < ports.size(); ++index) {
    const fs::path port = ports[index];
    const std::vector<std::string> above_port = pci_addresses(port);
    const std::pair nearness{std::ranges::mismatch(above_gpu, above_port).in1 - above_gpu.begin(),
                             !node.empty() && read_line(port / "numa_node") == node};
    if (nearness > best) nearest.clear();
    best = std::max(best, nearness);
    if (nearness == best) nearest.push_back(index);
  }
  return nearest.at(turn % std::max<std::size_t>(nearest.size(), 1));
}

}  // namespace fabscope::plugin
