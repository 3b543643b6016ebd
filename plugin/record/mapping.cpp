#include "plugin/record/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <tuple>

#include "plugin/error.h"
#include "plugin/os/descriptor.h"

namespace fabscope::plugin {

Mapping::Mapping(const std::filesystem::path& path, std::size_t offset, std::size_t bytes)
    : bytes_{bytes} {
  const Descriptor file{::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644)};
  int error = file ? 0 : errno;
  if (!error) {
    error = ::posix_fallocate(file.get(), static_cast<off_t>(offset), static_cast<off_t>(bytes));
  }
  if (!error) {
    void* data = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(),
                        static_cast<off_t>(offset));
    if (data == MAP_FAILED) error = errno;
    data_ = static_cast<std::byte*>(data);
  }
  if (error) {
    // What it got of a full disk is given back.
    if (file) std::ignore = ::ftruncate(file.get(), static_cast<off_t>(offset));
    throw system_error(error, "cannot map " + path.string(),
                       "Free some space, or set FABSCOPE_RING_DIR to a folder on a local disk.");
  }
  std::memset(data_, 0, bytes);  // MAP_POPULATE would leave a write fault on each page.
}

Mapping::~Mapping() { ::munmap(data_, bytes_); }

}  // namespace fabscope::plugin
