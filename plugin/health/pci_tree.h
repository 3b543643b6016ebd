// Where devices sit in the PCI tree. A path is a device's folder under /sys/devices, with links
// resolved; it is empty for a software device.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace fabscope::plugin {

/// The addresses in a path, such as 0000:17:00.0, from the root port down to the device itself.
std::vector<std::string> pci_addresses(const std::filesystem::path& path);

/// The address of the topmost PCIe switch above a device; empty if it is on a root port.
std::string pcie_switch_of(const std::filesystem::path& path);

/// The paths of the host's NVIDIA GPUs, in the order of their addresses. It needs no driver.
std::vector<std::filesystem::path> find_gpus(const std::filesystem::path& sysfs);

/// The index of the port that is nearest to a GPU: the one that shares the most bridges with it,
/// or else its NUMA node. Ranks take equally near ports in turn, so `turn` is the rank's index on
/// its host. With no path for the GPU all are equally near. `ports` must not be empty.
std::size_t nearest_port(const std::filesystem::path& gpu, std::span<const std::string> ports,
                         std::size_t turn);

}  // namespace fabscope::plugin
