#include <linux/pci_regs.h>

#include "launch/doctor/gather.h"

namespace fabscope::doctor {
namespace {

namespace fs = std::filesystem;
using plugin::read_line;

/// Such as 0000:17:00.0.
bool is_pci_address(const std::string& name) {
  return name.find_first_not_of("0123456789abcdef:.") == std::string::npos &&
         std::ranges::count(name, ':') == 2 && std::ranges::count(name, '.') == 1;
}

/// Only root may read past the first 64 bytes of the configuration space.
std::optional<int> acs_control(const fs::path& bridge) {
  std::array<unsigned char, PCI_CFG_SPACE_EXP_SIZE> space{};
  std::ifstream file{bridge / "config", std::ios::binary};
  const auto size =
      static_cast<std::size_t>(file.read(reinterpret_cast<char*>(&space), space.size()).gcount());
  if (size < PCI_CFG_SPACE_SIZE) return std::nullopt;
  const auto word = [&](std::size_t at) { return std::uint32_t{space[at]} | space[at + 1] << 8U; };

  std::size_t at = PCI_CFG_SPACE_SIZE;
  // The list may be circular, and a capability takes at least 8 bytes.
  for (std::size_t left = size / 8; left > 0 && at >= PCI_CFG_SPACE_SIZE && at + 8 <= size;
       --left) {
    const std::uint32_t header = word(at) | word(at + 2) << 16U;
    if (PCI_EXT_CAP_ID(header) == PCI_EXT_CAP_ID_ACS) return word(at + PCI_ACS_CTRL);
    at = PCI_EXT_CAP_NEXT(header);
  }
  return 0;
}

}  // namespace

PciPath gather_pci_path(const fs::path& device) {
  PciPath path;
  fs::path folder;
  for (const fs::path& part : plugin::resolve(device)) {
    folder /= part;
    if (!is_pci_address(part)) continue;
    if (!path.devices.empty()) path.devices.back().acs_control = acs_control(folder.parent_path());
    path.devices.push_back({part, read_positive<int>(folder / "current_link_width"),
                            read_positive<int>(folder / "max_link_width"),
                            read_positive<double>(folder / "current_link_speed"),
                            read_positive<double>(folder / "max_link_speed")});
    const auto node = read_number<int>(folder / "numa_node");
    path.numa_node = node >= 0 ? node : std::nullopt;
    path.iommu = read_line(folder / "iommu_group/type");
  }
  return path;
}

std::vector<PciPath> gather_gpus(const fs::path& root) {
  std::vector<fs::path> devices = entries(root / "sys/bus/pci/devices");
  std::ranges::sort(devices);  // The addresses are hexadecimal.
  std::vector<PciPath> gpus;
  for (const fs::path& device : devices) {
    // NVIDIA's display controllers, which is what its data-centre GPUs are too.
    if (read_line(device / "vendor") == "0x10de" &&
        read_line(device / "class").starts_with("0x03")) {
      gpus.push_back(gather_pci_path(device));
    }
  }
  std::erase_if(gpus, [](const PciPath& gpu) { return gpu.devices.empty(); });
  return gpus;
}

}  // namespace fabscope::doctor
