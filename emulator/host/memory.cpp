#include "emulator/host/memory.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace fabscope::host {

void Memory::allocate(int id, Bytes size) {
  const std::size_t bytes = std::max<std::size_t>(size.count, 1);
  void* data = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    throw std::runtime_error{
        fmt::format("cannot allocate {} of host memory. Choose a smaller size.", to_text(size))};
  }
  ::madvise(data, bytes, MADV_HUGEPAGE);
  std::memset(data, 0, bytes);
  blocks_.emplace(id, std::unique_ptr<std::byte, Unmap>{static_cast<std::byte*>(data), {bytes}});
}

std::span<std::byte> Memory::whole(int id) const {
  const auto& block = blocks_.at(id);
  return {block.get(), block.get_deleter().bytes};
}

void Memory::Unmap::operator()(std::byte* data) const noexcept { ::munmap(data, bytes); }

}  // namespace fabscope::host
