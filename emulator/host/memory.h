#pragma once

#include <map>

#include "emulator/host/memory_space.h"
#include "workloads/core/operation.h"

namespace fabscope::host {

std::unique_ptr<MemorySpace> make_host_space();

/// The host backend's allocations, by id.
class Memory {
 public:
  explicit Memory(MemorySpace& space) : space{space} {}

  void allocate(int id, Bytes size);
  void release(int id) noexcept { blocks_.erase(id); }

  /// These are the backend's own, with ids that no workload has. They last as long as this does.
  Buffer allocate(Bytes size) { return adopt(space.allocate(size.count), size); }
  Buffer adopt(MemorySpace::Block block, Bytes size);

  [[nodiscard]] std::span<std::byte> whole(int id) const;
  [[nodiscard]] std::span<std::byte> at(Buffer buffer) const {
    return whole(buffer.allocation).subspan(buffer.offset, buffer.bytes);
  }

  MemorySpace& space;

 private:
  std::map<int, std::pair<MemorySpace::Block, std::size_t>> blocks_;
  int last_own_id_ = -1;
};

}  // namespace fabscope::host
