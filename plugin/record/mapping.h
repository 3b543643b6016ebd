#pragma once

#include <cstddef>
#include <filesystem>

namespace fabscope::plugin {

/// A shared mapping of part of a file, so that what is stored in it outlives the process. Disk
/// space and pages are claimed up front: a store neither faults nor meets a full disk.
class Mapping {
 public:
  /// Creates or extends the file. `offset` is a multiple of the page size.
  Mapping(const std::filesystem::path& path, std::size_t offset, std::size_t bytes);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  std::size_t bytes_;
};

}  // namespace fabscope::plugin
