#pragma once

#include <limits>
#include <vector>

#include "emulator/host/memory.h"

namespace fabscope::host {

/// Where small messages land whose receives were posted before their operation's turn. Its own
/// buffers may still be in use then.
class Landing {
 public:
  static constexpr std::uint64_t slot_bytes = 64 << 10;
  static constexpr int allocation = std::numeric_limits<int>::min();  ///< No workload has this id.

  explicit Landing(Memory& memory) {
    constexpr std::uint64_t slots = 64;
    constexpr std::uint64_t stride = slot_bytes + 17 * 64UL;  // So that they share no cache sets.
    memory.allocate(allocation, {slots * stride});
    free_.reserve(slots);
    for (std::uint64_t slot = slots; slot-- > 0;) free_.push_back(slot * stride);
  }

  [[nodiscard]] bool has_room() const { return !free_.empty(); }
  /// What `take` will claim.
  [[nodiscard]] Buffer next(std::uint64_t bytes) const { return {allocation, free_.back(), bytes}; }
  void take() { free_.pop_back(); }
  void give_back(Buffer slot) { free_.push_back(slot.offset); }

 private:
  std::vector<std::uint64_t> free_;  ///< Offsets. The last was used last, and may be in the cache.
};

}  // namespace fabscope::host
