#include <linux/pci_regs.h>

#include "launch/probe/gather.h"
#include "plugin/health/pci_tree.h"

namespace fabscope::doctor {
namespace {

namespace fs = std::filesystem;
using plugin::read_line;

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
    if (plugin::pci_addresses(part).empty()) continue;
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
  std::vector<PciPath> gpus;
  for (const fs::path& gpu : plugin::find_gpus(root / "sys")) gpus.push_back(gather_pci_path(gpu));
  std::erase_if(gpus, [](const PciPath& gpu) { return gpu.devices.empty(); });
  return gpus;
}

}  // namespace fabscope::doctor
