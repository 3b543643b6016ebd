#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

namespace fabscope {

/// A private temporary folder, removed with all that it holds.
class ScratchFolder {
 public:
  ScratchFolder() : ScratchFolder{std::filesystem::temp_directory_path()} {}
  explicit ScratchFolder(const std::filesystem::path& parent) {
    std::string name = parent / "fabscope-XXXXXX";
    if (!::mkdtemp(name.data())) {
      throw std::system_error{errno, std::generic_category(), "cannot create a temporary folder"};
    }
    path_ = name;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace fabscope
