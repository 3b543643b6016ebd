#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>

#include "workloads/operation.h"

namespace fabscope::host {

/// The host backend's allocations, by id.
class Memory {
 public:
  /// Zeroed, and with every page in place, so that no fault falls into a measurement.
  void allocate(int id, Bytes size);
  void release(int id) noexcept { blocks_.erase(id); }

  [[nodiscard]] std::span<std::byte> whole(int id) const;
  [[nodiscard]] std::span<std::byte> at(Buffer buffer) const {
    return whole(buffer.allocation).subspan(buffer.offset, buffer.bytes);
  }

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(std::byte* data) const noexcept;
  };
  std::map<int, std::unique_ptr<std::byte, Unmap>> blocks_;
};

}  // namespace fabscope::host
