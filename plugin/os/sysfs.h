#pragma once

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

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

/// "ACTIVE" from a file that says "4: ACTIVE".
inline std::string read_state(const std::filesystem::path& file) {
  const std::string line = read_line(file);
  return line.substr(std::min(line.find_first_not_of(' ', line.find(':') + 1), line.size()));
}

/// A folder's entries in natural order, so that mlx5_2 comes before mlx5_10.
inline std::vector<std::filesystem::path> entries(const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  std::vector<fs::path> found;
  std::error_code error;
  for (fs::directory_iterator next{folder, error}; !error && next != fs::directory_iterator{};
       next.increment(error)) {
    found.push_back(next->path());
  }
  std::ranges::sort(found, [](const fs::path& left, const fs::path& right) {
    return ::strverscmp(left.c_str(), right.c_str()) < 0;
  });
  return found;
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
