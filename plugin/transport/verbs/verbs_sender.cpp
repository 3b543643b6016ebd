#include <arpa/inet.h>

#include <algorithm>
#include <atomic>

#include "plugin/os/bytes.h"
#include "plugin/transport/verbs/verbs_connection.h"
#include "plugin/transport/verbs/watch.h"

namespace fabscope::plugin {
namespace {

/// No share ends inside a line of NCCL's LL or LL128 protocols.
constexpr std::uint32_t share_unit = 128;

/// A write's id, which comes back in its completion.
struct WriteId {
  std::uint32_t bytes;
  std::uint16_t send;
  std::uint16_t qp;
};

/// Adaptive routing may reorder a plain write's packets, but not those of one with immediate.
std::int64_t plain_write_threshold(const Port& port) {
  const VerbsSettings& settings = port.settings().verbs;
  const bool adaptive =
      settings.adaptive_routing < 0 ? !port.is_roce() : settings.adaptive_routing > 0;
  return adaptive ? settings.adaptive_routing_threshold : INT64_MAX;
}

class VerbsSender final : public Sender {
 public:
  VerbsSender(const ConnectionFacts& facts, QueuePairs qps, std::uint32_t depth, Socket socket)
      : Sender{facts},
        region_{qps.port().regions().for_control(writable_bytes_of(ring_),
                                                 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)},
        qps_{std::move(qps)},
        watch_{std::move(socket)},
        splits_{qps_.port().settings().verbs.split},
        inline_bytes_{qps_.port().settings().verbs.inline_data ? qps_.inline_bytes() : 0},
        plain_write_threshold_{plain_write_threshold(qps_.port())},
        room_(qps_.size(), depth) {
    for (std::size_t send = 0; send < sends_.size(); ++send) free_sends_.push_back(send);
    ahead_.request.next = &last_.request;
    // It fits, since the peer has read all that went before.
    const Confirmation ours{reinterpret_cast<std::uintptr_t>(&ring_), region_->rkey};
    if (std::size_t written = 0; !watch_.socket().write_part(bytes_of(ours), written)) {
      watch_.socket().throw_closed();
    }
  }

  std::unique_ptr<Memory> register_memory(const MemoryRange& range) override {
    return std::make_unique<VerbsMemory>(
        qps_.port().regions().for_data(range, IBV_ACCESS_LOCAL_WRITE), range.on_gpu, false);
  }

  bool try_send(const Message& message, Completion& completion) override {
    const ClearToSend* buffer = cleared_for(message.tag);
    if (buffer && message.bytes > buffer->capacity)
      refuse_overflow(message.bytes, buffer->capacity);
    if (buffer &&
        (splits_ && message.bytes > share_unit ? send_split(message, *buffer, completion)
                                               : send_whole(message, *buffer, completion))) {
      return true;
    }
    progress(completion);
    return false;
  }

  void progress(Completion& /*wanted*/) override {
    const auto take = [this](const Done& done) {
      acknowledge(std::bit_cast<WriteId>(done.id), done.stamp);
    };
    if (qps_.poll(take) > 0) return watch_.moved();
    const bool is_sending = free_sends_.size() < sends_.size();
    watch_.waiting(qps_, is_sending ? std::optional{unacknowledged_bytes_} : std::nullopt);
  }

 private:
  struct Send {
    Completion* completion;
    std::uint32_t bytes;
    std::uint32_t shares;
    std::uint32_t open_shares;
  };

  /// The oldest receive's free buffer with this tag; null until all of that receive has come.
  const ClearToSend* cleared_for(int tag) {
    auto& slot = ring_[used_up_ % max_receives];
    const auto has_come = [&](ClearToSend& each) {
      return std::atomic_ref{each.receive}.load(std::memory_order_acquire) == used_up_ + 1;
    };
    if (!has_come(slot[0])) return nullptr;
    const std::uint32_t buffers = slot[0].buffers;
    if (buffers < 1 || buffers > max_group) refuse_from_peer("a malformed clear-to-send");
    for (std::uint32_t i = 0; i < buffers; ++i) {
      if (!has_come(slot[i])) return nullptr;
      if (slot[i].tag == tag && !(taken_ >> i & 1)) return &slot[i];
    }
    return nullptr;
  }

  Target take(const ClearToSend& buffer) {
    const auto receive = static_cast<std::uint16_t>(used_up_ % max_receives);
    const auto index = static_cast<std::uint16_t>(&buffer - ring_[receive].data());
    taken_ |= 1U << index;
    if (taken_ + 1 == 1U << ring_[receive][0].buffers) {
      taken_ = 0;
      ++used_up_;
    }
    return {receive, index};
  }

  std::uint16_t open_send(Completion& completion, std::uint32_t bytes, std::uint32_t shares) {
    const std::uint16_t send = free_sends_.back();
    free_sends_.pop_back();
    sends_[send] = {&completion, bytes, shares, shares};
    unacknowledged_bytes_ += bytes;
    return send;
  }

  bool send_whole(const Message& message, const ClearToSend& buffer, Completion& completion) {
    if (room_[next_qp_] == 0) return false;
    write({message.bytes, open_send(completion, message.bytes, 1), next_qp_}, message, 0, buffer,
          {take(buffer), 1, 0});
    return true;
  }

  [[gnu::noinline]] bool send_split(const Message& message, const ClearToSend& buffer,
                                    Completion& completion) {
    const std::uint32_t share = ((message.bytes - 1) / qps_.size() / share_unit + 1) * share_unit;
    const std::uint32_t shares = (message.bytes - 1) / share + 1;
    for (std::uint32_t i = 0; i < shares; ++i) {
      if (room_[(next_qp_ + i) % qps_.size()] == 0) return false;
    }
    const Target target = take(buffer);
    const std::uint16_t send = open_send(completion, message.bytes, shares);
    for (std::uint32_t offset = 0; offset < message.bytes; offset += share) {
      write({std::min(share, message.bytes - offset), send, next_qp_}, message, offset, buffer,
            {target, shares, 0});
    }
    return true;
  }

  /// On the next queue pair.
  [[gnu::always_inline]] void write(WriteId id, const Message& message, std::uint32_t offset,
                                    const ClearToSend& buffer, Notice notice) {
    const std::uint32_t key = id.bytes > 0 ? VerbsMemory::of(message).region->lkey : 0;
    const auto aim = [&](WorkRequest& write, std::uint32_t from, std::uint32_t bytes) {
      write.aim({reinterpret_cast<std::uintptr_t>(message.data) + from, bytes, key},
                buffer.address + from, buffer.key);
    };
    WorkRequest* first = &last_;
    if (id.bytes > plain_write_threshold_) notice.bytes_ahead = Notice::max_ahead(id.bytes);
    if (notice.bytes_ahead > 0) aim(*(first = &ahead_), offset, notice.bytes_ahead);
    const std::uint32_t rest = id.bytes - notice.bytes_ahead;
    aim(last_, offset + notice.bytes_ahead, rest);
    last_.request.wr_id = std::bit_cast<std::uint64_t>(id);
    last_.request.imm_data = htonl(notice.bits());
    // The CPU copies what goes inline, so that cannot be on the GPU.
    const bool is_inline = rest > 0 && rest <= inline_bytes_ && !message.memory->on_gpu;
    last_.request.send_flags = IBV_SEND_SIGNALED | (is_inline ? IBV_SEND_INLINE : 0);
    qps_.post(id.qp, first->request);
    --room_[id.qp];
    if (++next_qp_ == qps_.size()) next_qp_ = 0;
  }

  /// The queue pairs share a completion queue, so a send's last completion also has its latest
  /// stamp.
  void acknowledge(WriteId id, std::int64_t stamp) {
    Send& send = sends_[id.send];
    ++room_[id.qp];
    unacknowledged_bytes_ -= id.bytes;
    const Delivery share{id.bytes, qps_.number(id.qp), stamp};
    if (send.shares > 1 && shares_) shares_->on_share(*send.completion, 0, share);
    if (--send.open_shares > 0) return;
    send.completion->finish(0, send.shares > 1 ? Delivery{send.bytes, -1, stamp} : share);
    free_sends_.push_back(id.send);
  }

  CtsRing ring_{};
  Region region_;
  QueuePairs qps_;
  Watch watch_;
  bool splits_;
  std::uint32_t inline_bytes_;
  std::int64_t plain_write_threshold_;
  WorkRequest ahead_{IBV_WR_RDMA_WRITE};
  WorkRequest last_{IBV_WR_RDMA_WRITE_WITH_IMM};
  std::uint64_t used_up_ = 0;  ///< Receives, all of whose buffers have been sent to.
  unsigned taken_ = 0;         ///< A bit for each buffer of the next.
  std::array<Send, max_sends> sends_{};
  std::vector<std::uint16_t> free_sends_;
  std::vector<std::uint32_t> room_;  ///< On each queue pair.
  std::uint16_t next_qp_ = 0;
  std::uint64_t unacknowledged_bytes_ = 0;
};

}  // namespace

std::uint32_t qp_depth(const Port& port) {
  const VerbsSettings& settings = port.settings().verbs;
  // Sends taken in turn spread evenly. Twice that leaves room for acknowledgements that lag.
  const int needed = settings.split ? max_sends : 2 * (max_sends / settings.queue_pairs + 1);
  const int fits = (port.adapter().limits().max_cqe - max_open_cts) / settings.queue_pairs;
  return std::clamp<int>(std::min(needed, fits), 1, max_sends);
}

QueuePairs::Shape sending_shape(std::uint32_t qps, std::uint32_t depth) {
  // A plain write may go ahead of each one with immediate.
  return {.count = qps,
          .first = {2 * depth, 1},
          .others = {2 * depth, 1},
          .completions = qps * depth,
          .remote_access = IBV_ACCESS_REMOTE_WRITE,
          .stamped = true};
}

std::unique_ptr<Sender> make_verbs_sender(const ConnectionFacts& facts, QueuePairs qps,
                                          std::uint32_t depth, Socket socket) {
  return std::make_unique<VerbsSender>(facts, std::move(qps), depth, std::move(socket));
}

}  // namespace fabscope::plugin
