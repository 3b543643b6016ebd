#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <system_error>

#include "emulator/host/kernels.h"
#include "emulator/host/memory.h"

namespace fabscope::host {
namespace {

class HostSpace final : public MemorySpace {
 public:
  [[nodiscard]] bool is_gpu() const override { return false; }

  /// With every page in place, so that no fault falls into a measurement.
  Block allocate(std::size_t bytes) override {
    Block block = map(Descriptor{}, bytes);
    ::madvise(block.get(), bytes, MADV_HUGEPAGE);
    std::memset(block.get(), 0, bytes);
    return block;
  }

  /// The file has no name, so nothing is left when the last process that maps it has gone.
  Shared allocate_shared(std::size_t bytes) override {
    Descriptor file{::memfd_create("fabscope", MFD_CLOEXEC)};
    if (!file || ::ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) {
      throw std::system_error{errno, std::generic_category(), "cannot make shared memory"};
    }
    std::string path = fmt::format("/proc/{}/fd/{}", ::getpid(), file.get());
    return {map(std::move(file), bytes), std::move(path)};
  }

  Block open_shared(const std::string& handle, std::size_t bytes) override {
    Descriptor file{::open(handle.c_str(), O_RDWR | O_CLOEXEC)};
    if (file) return map(std::move(file), bytes);
    const int error = errno;
    throw std::runtime_error{fmt::format(
        "cannot open the memory of another rank of this host, {}: {}. Run a host's ranks as one "
        "user and in one container.",
        handle, std::generic_category().message(error))};
  }

  Descriptor dma_buf(std::span<std::byte> /*whole*/, bool /*over_pcie*/) override { return {}; }

  void copy(std::span<std::byte> to, const std::byte* from) override {
    std::copy_n(from, to.size(), to.data());
  }
  void reduce(std::span<std::byte> total, const std::byte* other, Datatype datatype,
              Reduction reduction) override {
    host::reduce(total, other, datatype, reduction);
  }
  void divide(std::span<std::byte> total, Datatype datatype, int ranks) override {
    host::divide(total, datatype, ranks);
  }
  void fill(std::span<std::byte> buffer, const Pattern& pattern) override {
    host::fill(buffer, pattern);
  }
  std::int64_t count_wrong(std::span<const std::byte> buffer, const Pattern& pattern) override {
    return host::count_wrong(buffer, pattern);
  }
  void move_tokens(TokenKernel kernel, const TokenShape& shape,
                   const TokenBuffers<void*>& buffers) override {
    host::move_tokens(kernel, shape, buffers);
  }

 private:
  /// Private memory if `file` is empty. Else the file stays open as long as the block.
  static Block map(Descriptor file, std::size_t bytes) {
    void* data = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                        file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file.get(), 0);
    if (data == MAP_FAILED) {
      throw std::runtime_error{fmt::format(
          "cannot allocate {} of host memory. Choose a smaller size.", to_text(Bytes{bytes}))};
    }
    return {static_cast<std::byte*>(data),
            [bytes, file = std::move(file)](std::byte* start) { ::munmap(start, bytes); }};
  }
};

}  // namespace

std::unique_ptr<MemorySpace> make_host_space() { return std::make_unique<HostSpace>(); }

}  // namespace fabscope::host
