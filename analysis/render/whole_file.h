#pragma once

#include <filesystem>
#include <fstream>
#include <string_view>

namespace fabscope {

/// A file that gets its name only once all of it is written.
class WholeFile {
 public:
  /// Every file of this kind starts with `signature`, and only such a file, or an empty one, is
  /// replaced. Throws InputError for any other, or if the file cannot be made.
  WholeFile(std::filesystem::path path, std::string_view signature,
            std::string_view flag = "--out");
  WholeFile(const WholeFile&) = delete;
  WholeFile& operator=(const WholeFile&) = delete;
  ~WholeFile();

  /// These throw std::runtime_error if the disk does not take it.
  void write(std::string_view text);
  void finish();

 private:
  void check() const;

  std::filesystem::path path_, partial_;
  std::ofstream stream_;
};

/// Replaces whatever has that name. Throws std::runtime_error.
void write_whole(const std::filesystem::path& path, std::string_view text);

}  // namespace fabscope
