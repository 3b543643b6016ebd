// The verbs transport's protocol. For each receive, the receiver writes a clear-to-send (CTS) with
// its buffers' addresses and keys into a ring in the sender's memory, on the first queue pair. A
// message is then one RDMA WRITE on the next queue pair in turn, or one on each of several, whose
// immediate names the buffer. So a peer can write to receive buffers and that ring, and can read
// nothing.
#pragma once

#include <algorithm>
#include <bit>

#include "plugin/error.h"
#include "plugin/transport/clear_to_send.h"
#include "plugin/transport/verbs/queue_pairs.h"

namespace fabscope::plugin {

/// The immediate of a write.
struct Notice {
  /// The most of `bytes` that a notice can say went ahead of it: all but a 2,048th, in whole lines
  /// of NCCL's LL128.
  static std::uint32_t max_ahead(std::uint32_t bytes) {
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
  std::uint32_t shares;       ///< How many queue pairs carry a part of the message.
  std::uint32_t bytes_ahead;  ///< Of this part, in a plain write before this one.

 private:
  static int scale_of(std::uint32_t bytes) { return std::bit_width(bytes >> 19); }
};

static_assert(max_receives == 32 && max_group == 8 && max_queue_pairs == 256);

/// The sender's first words, after the greeting. It chooses, and the receiver follows.
struct Proposal {
  QueuePairsAddress address;
  QueuePairs::Service service;
  std::uint32_t depth;  ///< The most writes with immediate that are open on one queue pair.
};

/// One buffer of a receive. A NIC writes in order, and none of these straddles a cache line, so the
/// rest has arrived once `receive` has.
struct alignas(32) ClearToSend {
  std::uint64_t address;
  std::uint32_t key;
  std::uint32_t capacity;
  std::int32_t tag;
  std::uint32_t buffers;  ///< In the whole receive.
  std::uint64_t receive;  ///< Counted from 1 on the connection.
};

/// A receive's slot is free again when that receive is complete. The ring is on pages of its own,
/// which an old kernel keeps from a child.
struct alignas(4096) CtsRing : std::array<std::array<ClearToSend, max_group>, max_receives> {};

/// The most that the receiver may have posted and not seen completed.
inline constexpr std::uint32_t max_open_cts = 4 * max_receives;

/// The sender's last words in the set-up: where its ring is.
struct Confirmation {
  std::uint64_t address;
  std::uint64_t key;
};

class VerbsMemory final : public Memory {
 public:
  VerbsMemory(Region region, bool on_gpu, bool flushed)
      : Memory{on_gpu}, region{std::move(region)}, flushed{flushed} {}

  static const VerbsMemory& of(const Message& message) {
    if (!message.memory) refuse_unregistered();
    return *static_cast<const VerbsMemory*>(message.memory);
  }

  Region region;
  bool flushed;

 private:
  [[noreturn, gnu::cold]] static void refuse_unregistered() {
    throw Error{abi::Result::invalid_argument, "a buffer was posted without its registration"};
  }
};

inline ibv_sge segment(const void* data, std::size_t bytes, const ibv_mr& region) {
  return {reinterpret_cast<std::uintptr_t>(data), static_cast<std::uint32_t>(bytes), region.lkey};
}

/// An RDMA work request of one segment. It is kept and aimed anew, since clearing one costs as much
/// as all else in a post.
struct WorkRequest {
  explicit WorkRequest(ibv_wr_opcode opcode, unsigned flags = 0) {
    request.opcode = opcode;
    request.send_flags = flags;
    request.sg_list = &data;
  }
  WorkRequest(const WorkRequest&) = delete;
  WorkRequest& operator=(const WorkRequest&) = delete;

  void aim(const ibv_sge& local, std::uint64_t remote_address, std::uint32_t remote_key) {
    data = local;
    request.num_sge = local.length > 0 ? 1 : 0;  // Some devices read a length of 0 as 2 GiB.
    request.wr.rdma.remote_addr = remote_address;
    request.wr.rdma.rkey = remote_key;
  }

  ibv_send_wr request{};
  ibv_sge data{};
};

}  // namespace fabscope::plugin
