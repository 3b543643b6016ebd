#include "plugin/transport/offers.h"

#include <fmt/format.h>

#include "plugin/error.h"

namespace fabscope::plugin {
namespace {

Error broken_protocol(const char* what) {
  return {abi::Result::remote_error,
          fmt::format("the peer sent {}. Check that every host runs the same fabscope.", what)};
}

}  // namespace

void OfferQueue::add(const Offer& offer) {
  if (offer.count < 1 || offer.count > max_group || next_ - oldest_ == max_receives) {
    throw broken_protocol("a malformed offer");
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

std::pair<Target, Offer::Buffer> OfferQueue::take(const Message& message) {
  const Target target{static_cast<std::uint16_t>(oldest_ % max_receives),
                      find(message.tag).value()};
  const Offer& offer = offers_[target.receive];
  const Offer::Buffer& buffer = offer.buffers[target.buffer];
  if (message.bytes > buffer.capacity) {
    throw Error{abi::Result::invalid_usage,
                fmt::format("a send of {} bytes does not fit in its receive of {}. Check that all "
                            "ranks make the same calls with the same NCCL settings.",
                            message.bytes, buffer.capacity)};
  }
  taken_ |= 1U << target.buffer;
  if (taken_ + 1 == 1U << offer.count) {
    taken_ = 0;
    ++oldest_;
  }
  return {target, buffer};
}

std::uint32_t OpenReceives::next_capacity() const {
  for (const Buffer& buffer : receives_[(next_ - open_) % max_receives].buffers) {
    if (buffer.open) return buffer.capacity;
  }
  return 0;
}

Offer OpenReceives::add(std::span<const Message> buffers, Completion& completion) {
  Receive& receive = receives_[next_++ % max_receives];
  receive.completion = &completion;
  ++open_;
  Offer offer{};
  for (const Message& buffer : buffers) {
    receive.buffers[offer.count] = {buffer.data, buffer.bytes, true};
    offer.buffers[offer.count++] = {0, 0, buffer.bytes, buffer.tag, 0};
  }
  return offer;
}

OpenReceives::Buffer& OpenReceives::at(Target target, std::uint32_t bytes) {
  if (target.receive < max_receives && target.buffer < max_group) {
    Buffer& buffer = receives_[target.receive].buffers[target.buffer];
    if (buffer.open && bytes <= buffer.capacity) return buffer;
  }
  throw broken_protocol("data that no open receive can hold");
}

void OpenReceives::finish(Target target, const Delivery& delivery) {
  at(target, delivery.bytes).open = false;
  Completion*& completion = receives_[target.receive].completion;
  completion->finish(target.buffer, delivery);
  if (completion->pending > 0) return;
  completion = nullptr;
  is_streaming_ = --open_ > 0;
}

}  // namespace fabscope::plugin
