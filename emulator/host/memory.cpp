#include "emulator/host/memory.h"

#include <algorithm>

namespace fabscope::host {

void Memory::allocate(int id, Bytes size) {
  const std::size_t bytes = std::max<std::size_t>(size.count, 1);
  blocks_.try_emplace(id, space.allocate(bytes), bytes);
}

Buffer Memory::adopt(MemorySpace::Block block, Bytes size) {
  blocks_[--last_own_id_] = {std::move(block), size.count};
  return {last_own_id_, 0, size.count};
}

std::span<std::byte> Memory::whole(int id) const {
  const auto& [block, bytes] = blocks_.at(id);
  return {block.get(), bytes};
}

}  // namespace fabscope::host
