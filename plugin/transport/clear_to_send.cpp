#include "plugin/transport/clear_to_send.h"

#include <fmt/format.h>

#include "plugin/error.h"

namespace fabscope::plugin {

void refuse_from_peer(const char* what) {
  throw Error{abi::Result::remote_error,
              fmt::format("the peer sent {}. Check that every host runs the same fabscope.", what)};
}

void refuse_overflow(std::uint32_t bytes, std::uint32_t capacity) {
  throw Error{abi::Result::invalid_usage,
              fmt::format("a send of {} bytes does not fit in its receive of {}. Check that all "
                          "ranks make the same calls with the same NCCL settings.",
                          bytes, capacity)};
}

CtsMessage CtsMessage::of(std::span<const Message> buffers) {
  CtsMessage cts{};
  for (const Message& buffer : buffers) cts.buffers[cts.count++] = {buffer.bytes, buffer.tag};
  return cts;
}

void CtsQueue::add(const CtsMessage& cts) {
  if (cts.count < 1 || cts.count > max_group || next_ - oldest_ == max_receives) {
    refuse_from_peer("a malformed clear-to-send");
  }
  messages_[next_++ % max_receives] = cts;
}

std::optional<std::uint16_t> CtsQueue::find(int tag) const {
  if (empty()) return std::nullopt;
  const CtsMessage& cts = messages_[oldest_ % max_receives];
  for (std::uint16_t i = 0; i < static_cast<std::uint16_t>(cts.count); ++i) {
    if (cts.buffers[i].tag == tag && !(taken_ >> i & 1)) return i;
  }
  return std::nullopt;
}

Target CtsQueue::take(const Message& message) {
  const Target target{static_cast<std::uint16_t>(oldest_ % max_receives),
                      find(message.tag).value()};
  const CtsMessage& cts = messages_[target.receive];
  const CtsMessage::Buffer& buffer = cts.buffers[target.buffer];
  if (message.bytes > buffer.capacity) refuse_overflow(message.bytes, buffer.capacity);
  taken_ |= 1U << target.buffer;
  if (taken_ + 1 == 1U << cts.count) {
    taken_ = 0;
    ++oldest_;
  }
  return target;
}

std::uint32_t OpenReceives::next_capacity() const {
  for (const Buffer& buffer : receives_[(next_ - open_) % max_receives].buffers) {
    if (buffer.open) return buffer.capacity;
  }
  return 0;
}

}  // namespace fabscope::plugin
