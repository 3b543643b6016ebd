// The verbs transport's protocol. The receiver SENDs an offer with its buffers' addresses and keys
// on the first lane, or several offers together. A message is then one RDMA WRITE on the next lane
// in turn, or one on each of several, whose immediate names the buffer. So a peer can write to
// receive buffers and to nothing else, and can read nothing.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>

#include "plugin/error.h"
#include "plugin/transport/offers.h"
#include "plugin/transport/verbs/lanes.h"

namespace fabscope::plugin {

/// The immediate of a write.
struct Notice {
  /// The most of `bytes` that a notice can say went ahead of it: all but a 2,048th, in whole lines
  /// of NCCL's LL128.
  static std::uint32_t most_ahead(std::uint32_t bytes) {
    const int dropped = 7 + scale_of(bytes);
    return bytes >> dropped << dropped;
  }

  static Notice from(std::uint32_t bits) {
    return {{static_cast<std::uint16_t>(bits & 31), static_cast<std::uint16_t>(bits >> 5 & 7)},
            (bits >> 8 & 255) + 1,
            (bits >> 20) << (7 + (bits >> 16 & 15))};
  }
  [[nodiscard]] std::uint32_t bits() const {
    const auto scale = static_cast<std::uint32_t>(scale_of(bytes_ahead));
    return target.receive | target.buffer << 5 | (shares - 1) << 8 | scale << 16 |
           bytes_ahead >> (7 + scale) << 20;
  }

  Target target;
  std::uint32_t shares;       ///< How many lanes carry a part of the message.
  std::uint32_t bytes_ahead;  ///< Of this part, in a plain write before this one.

 private:
  static int scale_of(std::uint32_t bytes) { return std::bit_width(bytes >> 19); }
};

static_assert(max_receives == 32 && max_group == 8 && max_queue_pairs == 256);

/// The sender's first words, after the greeting. It chooses, and the receiver follows.
struct Proposal {
  LanesAddress address;
  Lanes::Service service;
  std::uint32_t depth;  ///< The most writes with immediate that are open on one lane.
};

/// Offers in registered memory. On pages of their own, which an old kernel keeps from a child.
template <std::size_t Count>
struct alignas(4096) OfferSlots : std::array<Offer, Count> {};

/// A SEND fills one slot with one offer or several, each cut to its buffers.
inline void unpack_offers(std::span<const std::byte> bytes, OfferQueue& queue) {
  do {
    Offer offer{};
    std::memcpy(&offer, bytes.data(), std::min(bytes.size(), sizeof offer));
    if (Offer::bytes(offer.count) > bytes.size()) offer.count = 0;  // Which the queue refuses.
    queue.add(offer);
    bytes = bytes.subspan(Offer::bytes(offer.count));
  } while (!bytes.empty());
}

/// An offer's completion can lag its receive's, so there is room for twice as many.
inline constexpr std::uint32_t max_unsent_offers = 2 * max_receives;

class VerbsMemory final : public Memory {
 public:
  VerbsMemory(Region region, bool on_gpu, bool flushed)
      : Memory{on_gpu}, region{std::move(region)}, flushed{flushed} {}

  static const VerbsMemory& of(const Message& message) {
    if (message.memory) return *static_cast<const VerbsMemory*>(message.memory);
    throw Error{abi::Result::invalid_argument, "a buffer was posted without its registration"};
  }

  Region region;
  bool flushed;
};

inline ibv_sge segment(const void* data, std::size_t bytes, const ibv_mr& region) {
  return {reinterpret_cast<std::uintptr_t>(data), static_cast<std::uint32_t>(bytes), region.lkey};
}

inline ibv_send_wr work_request(ibv_wr_opcode opcode, ibv_sge& data, unsigned flags) {
  ibv_send_wr request{};
  request.opcode = opcode;
  request.send_flags = flags;
  request.sg_list = &data;
  request.num_sge = data.length > 0 ? 1 : 0;  // Some devices read a length of 0 as 2 GiB.
  return request;
}

}  // namespace fabscope::plugin
