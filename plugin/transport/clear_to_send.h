// Both transports are driven by the receiver: a send waits for the clear-to-send (CTS) of its
// buffer. That is what lets several ranks share a comm, and what tells a slow receiver from a slow
// link.
#pragma once

#include <optional>

#include "plugin/transport/transport.h"

namespace fabscope::plugin {

/// "The peer sent `what`."
[[noreturn]] void refuse_from_peer(const char* what);
[[noreturn]] void refuse_overflow(std::uint32_t bytes, std::uint32_t capacity);

/// One receive, as it travels to the sender over TCP.
struct alignas(64) CtsMessage {
  struct Buffer {
    std::uint32_t capacity;
    std::int32_t tag;
  };

  static CtsMessage of(std::span<const Message> buffers);

  std::uint64_t count;
  std::array<Buffer, max_group> buffers;
};

/// Names a buffer that is clear to send to.
struct Target {
  std::uint16_t receive;  ///< Its number on the connection, modulo `max_receives`.
  std::uint16_t buffer;
};

/// The TCP sender's side: CTS messages in the order that they were made.
class CtsQueue {
 public:
  [[nodiscard]] bool empty() const { return oldest_ == next_; }

  /// Throws if the CTS is malformed or there are too many.
  void add(const CtsMessage& cts);

  /// Whether the oldest CTS has a free buffer with this tag.
  [[nodiscard]] bool has(int tag) const { return find(tag).has_value(); }

  /// Takes that buffer. Throws if the message does not fit in it.
  Target take(const Message& message);

 private:
  [[nodiscard]] std::optional<std::uint16_t> find(int tag) const;

  std::array<CtsMessage, max_receives> messages_{};
  std::uint64_t oldest_ = 0;
  std::uint64_t next_ = 0;
  unsigned taken_ = 0;  ///< A bit per buffer of the oldest CTS.
};

/// The receiver's side: receives that are not complete.
class OpenReceives {
 public:
  struct Buffer {
    std::byte* data;
    std::uint32_t capacity;
    bool open;
    Delivery arrived{};  ///< So far, of a message that comes in pieces.
    std::uint32_t pieces = 0;
  };

  [[nodiscard]] bool has_room() const { return !receives_[next_ % max_receives].completion; }
  [[nodiscard]] bool empty() const { return open_ == 0; }
  /// Of the buffer that data will most likely come for next; 0 if none is open.
  [[nodiscard]] std::uint32_t next_capacity() const;

  void add(std::span<const Message> buffers, Completion& completion) {
    Receive& receive = receives_[next_++ % max_receives];
    receive.completion = &completion;
    ++open_;
    Buffer* next = receive.buffers.data();
    for (const Message& buffer : buffers) *next++ = {buffer.data, buffer.bytes, true};
  }
  /// Whether CTS messages may wait for more, to travel together. That is so while the sender has
  /// enough to go on with, and the caller is testing as it goes, so that there will be another
  /// chance.
  [[nodiscard]] bool may_hold(std::size_t messages) const {
    return is_streaming_ && open_ >= min_lead + messages;
  }

  /// Throws if the peer names a buffer that is not open, or too small for `bytes`.
  Buffer& at(Target target, std::uint32_t bytes) {
    if (target.receive < max_receives && target.buffer < max_group) {
      Buffer& buffer = receives_[target.receive].buffers[target.buffer];
      if (buffer.open && bytes <= buffer.capacity) return buffer;
    }
    refuse_from_peer("data that no open receive can hold");
  }
  [[nodiscard]] const Completion& completion(Target target) const {
    return *receives_[target.receive].completion;
  }
  void finish(Target target, const Delivery& delivery) {
    at(target, delivery.bytes).open = false;
    Completion*& completion = receives_[target.receive].completion;
    completion->finish(target.buffer, delivery);
    if (completion->pending > 0) return;
    completion = nullptr;
    is_streaming_ = --open_ > 0;
  }

 private:
  struct Receive {
    Completion* completion;
    std::array<Buffer, max_group> buffers;
  };

  /// As many steps as NCCL keeps open on a connection of its own, whose CTS messages thus never
  /// wait.
  static constexpr std::size_t min_lead = 8;

  std::array<Receive, max_receives> receives_{};
  std::uint64_t next_ = 0;
  std::size_t open_ = 0;
  bool is_streaming_ = false;  ///< A receive has completed since none was open.
};

}  // namespace fabscope::plugin
