#include "analysis/render/whole_file.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>

#include "workloads/input/input_error.h"

namespace fabscope {
namespace {

bool may_replace(const std::filesystem::path& path, std::string_view signature) {
  if (!std::filesystem::is_regular_file(path)) return !std::filesystem::exists(path);
  std::string start(signature.size(), '\0');
  std::ifstream{path, std::ios::binary}.read(start.data(), std::ssize(start));
  return start == signature || std::filesystem::is_empty(path);
}

}  // namespace

WholeFile::WholeFile(std::filesystem::path path, std::string_view signature, std::string_view flag)
    : path_{std::move(path)} {
  if (!path_.has_filename() || !may_replace(path_, signature)) {
    throw InputError{fmt::format(
        "'{}' is not a new file, nor one that this command wrote. Give {} another name.",
        path_.string(), flag)};
  }
  if (std::filesystem::is_symlink(path_)) path_ = std::filesystem::weakly_canonical(path_);
  partial_ = path_.parent_path() /
             fmt::format(".{:.100}.{}.partial", path_.filename().string(), ::getpid());
  stream_.open(partial_, std::ios::binary);
  if (stream_) return;
  const std::string reason = std::generic_category().message(errno);
  throw InputError{
      fmt::format("cannot create {}: {}. Give {} a name in a folder that you can "
                  "write to.",
                  path_.string(), reason, flag)};
}

WholeFile::~WholeFile() {
  std::error_code ignored;
  if (!partial_.empty()) std::filesystem::remove(partial_, ignored);
}

void WholeFile::write(std::string_view text) {
  stream_.write(text.data(), std::ssize(text));
  check();
}

void WholeFile::finish() {
  stream_.close();
  check();
  std::filesystem::rename(partial_, path_);
  partial_.clear();
}

void WholeFile::check() const {
  if (stream_) return;
  const std::string reason = std::generic_category().message(errno);
  throw std::runtime_error{fmt::format("cannot write {}: {}.", path_.string(), reason)};
}

void write_whole(const std::filesystem::path& path, std::string_view text) {
  WholeFile file{path, ""};
  file.write(text);
  file.finish();
}

}  // namespace fabscope
