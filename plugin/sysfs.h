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

}  // namespace fabscope::plugin
