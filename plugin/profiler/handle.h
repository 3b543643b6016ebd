// What we give NCCL as the handles of profiler events and communicators. All are integers: with PXN
// both an event's parent and its context come from another process.
#pragma once

#include <bit>

#include "plugin/record/spool_format.h"

namespace fabscope::plugin {

class EventHandle {
 public:
  enum Kind : std::uint64_t {
    attribution,  ///< Of a task, and of its proxy operations and steps on our own transports.
    call,         ///< Of an API call or a group.
    native,       ///< Of a proxy operation or a step on NCCL's own transport.
    kernel,       ///< Of a kernel's channel. It holds the operation.
  };

  EventHandle(Kind kind, std::uint64_t value) : bits_{kind << shift | value} {}
  explicit EventHandle(void* handle) : bits_{std::bit_cast<std::uint64_t>(handle)} {}

  [[nodiscard]] Kind kind() const { return static_cast<Kind>(bits_ >> shift); }
  [[nodiscard]] std::uint64_t value() const { return bits_ & ((1ULL << shift) - 1); }
  [[nodiscard]] void* pointer() const { return std::bit_cast<void*>(bits_); }
  /// None unless it is of that kind.
  [[nodiscard]] spool::Attribution whose() const {
    return spool::Attribution{kind() == attribution ? bits_ : 0};
  }

 private:
  static constexpr int shift = 62;
  std::uint64_t bits_;
};

/// Enough of the communicator's id to find its members, and a number that this process gave it.
class ContextHandle {
 public:
  ContextHandle(std::uint64_t communicator, std::uint16_t number)
      : bits_{communicator << 16 | number} {}
  explicit ContextHandle(void* context) : bits_{std::bit_cast<std::uint64_t>(context)} {}

  [[nodiscard]] std::uint64_t short_id() const { return bits_ >> 16; }
  [[nodiscard]] std::uint16_t number() const { return static_cast<std::uint16_t>(bits_); }
  [[nodiscard]] void* pointer() const { return std::bit_cast<void*>(bits_); }

 private:
  std::uint64_t bits_;
};

}  // namespace fabscope::plugin
