#include "plugin/transport/offers.h"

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

Offer Offer::of(std::span<const Message> buffers) {
  Offer offer{};
  for (const Message& buffer : buffers) offer.buffers[offer.count++] = {buffer.bytes, buffer.tag};
  return offer;
}

void OfferQueue::add(const Offer& offer) {
  if (offer.count < 1 || offer.count > max_group || next_ - oldest_ == max_receives) {
    refuse_from_peer("a malformed offer");
  }
  offers_[next_++ % max_receives] = offer;
}

std::optional<std::uint16_t> OfferQueue::find(int tag) const {
  if (empty()) return std::nullopt;
  const Offer& offer = offers_[oldest_ % max_receives];
  for (std::uint16_t i = 0; i < static_cast<std::uint16_t>(offer.count); ++i) {
    if (offer.buffers[i].tag == tag && !(taken_ >> i & 1)) return i;
  }
  return std::nullopt;
}

Target OfferQueue::take(const Message& message) {
  const Target target{static_cast<std::uint16_t>(oldest_ % max_receives),
                      find(message.tag).value()};
  const Offer& offer = offers_[target.receive];
  const Offer::Buffer& buffer = offer.buffers[target.buffer];
  if (message.bytes > buffer.capacity) refuse_overflow(message.bytes, buffer.capacity);
  taken_ |= 1U << target.buffer;
  if (taken_ + 1 == 1U << offer.count) {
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
