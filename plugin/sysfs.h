#pragma once

#include <filesystem>
#include <fstream>
#include <string>

namespace fabscope::plugin {

/// The first line of a file; empty if it cannot be read.
inline std::string read_line(const std::filesystem::path& path) {
  std::string line;
  std::getline(std::ifstream{path}, line);
  return line;
}

/// Where a link leads; empty if nowhere.
inline std::filesystem::path resolve(const std::filesystem::path& link) {
  std::error_code ignored;
  return std::filesystem::canonical(link, ignored);
}

/// The interface that a Soft-RoCE device runs on; empty for any other.
inline std::string software_parent(const std::filesystem::path& rdma_device) {
  return read_line(rdma_device / "parent");
}

/// Like "PCI 15b3:1021": the vendor and the device. Empty if the folder is no PCI function's.
inline std::string pci_model(const std::filesystem::path& function) {
  const std::string vendor = read_line(function / "vendor");
  const std::string device = read_line(function / "device");
  if (function.empty() || !vendor.starts_with("0x") || !device.starts_with("0x")) return "";
  return "PCI " + vendor.substr(2) + ":" + device.substr(2);
}

}  // namespace fabscope::plugin
