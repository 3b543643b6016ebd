#include <arpa/inet.h>

#include <algorithm>

#include "plugin/bytes.h"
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
  std::uint16_t lane;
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
  VerbsSender(const ConnectionFacts& facts, Lanes lanes, std::uint32_t depth, Socket socket)
      : Sender{facts},
        region_{lanes.port().regions().for_control(writable_bytes_of(incoming_),
                                                   IBV_ACCESS_LOCAL_WRITE)},
        lanes_{std::move(lanes)},
        watch_{std::move(socket)},
        settings_{lanes_.port().settings().verbs},
        plain_write_threshold_{plain_write_threshold(lanes_.port())},
        room_(lanes_.size(), depth) {
    for (std::size_t slot = 0; slot < incoming_.size(); ++slot) await_offer(slot);
    for (std::size_t send = 0; send < sends_.size(); ++send) free_sends_.push_back(send);
  }

  std::unique_ptr<Memory> register_memory(const MemoryRange& range) override {
    return std::make_unique<VerbsMemory>(
        lanes_.port().regions().for_data(range, IBV_ACCESS_LOCAL_WRITE), range.on_gpu, false);
  }

  bool try_send(const Message& message, Completion& completion) override {
    std::uint32_t share = message.bytes;
    std::uint32_t shares = 1;
    if (settings_.split && message.bytes > share_unit) {
      share = ((message.bytes - 1) / lanes_.size() / share_unit + 1) * share_unit;
      shares = (message.bytes - 1) / share + 1;
    }
    if (!can_send(message.tag, shares)) {
      progress(completion);
      if (!can_send(message.tag, shares)) return false;
    }
    const auto [target, buffer] = offers_.take(message);
    const std::uint16_t send = free_sends_.back();
    free_sends_.pop_back();
    sends_[send] = {&completion, message.bytes, shares, shares};
    unacknowledged_bytes_ += message.bytes;
    for (std::uint32_t i = 0, offset = 0; i < shares; ++i, offset += share) {
      const WriteId id{std::min(share, message.bytes - offset), send, next_lane_};
      write(id, message, offset, buffer, {target, shares, 0});
      --room_[next_lane_];
      if (++next_lane_ == lanes_.size()) next_lane_ = 0;
    }
    return true;
  }

  void progress(Completion& /*wanted*/) override {
    const auto completions = lanes_.poll();
    if (completions.empty()) {
      const bool is_sending = free_sends_.size() < sends_.size();
      return watch_.waiting(lanes_,
                            is_sending ? std::optional{unacknowledged_bytes_} : std::nullopt);
    }
    watch_.moved();
    for (const Done& done : completions) {
      if (done.is_receive) {
        unpack_offers(bytes_of(incoming_[done.id]).first(done.bytes), offers_);
        await_offer(done.id);
      } else {
        acknowledge(std::bit_cast<WriteId>(done.id), done.stamp);
      }
    }
  }

 private:
  struct Send {
    Completion* completion;
    std::uint32_t bytes;
    std::uint32_t shares;
    std::uint32_t open_shares;
  };

  [[nodiscard]] bool can_send(int tag, std::uint32_t shares) const {
    if (!offers_.has(tag)) return false;
    for (std::uint32_t i = 0; i < shares; ++i) {
      if (room_[(next_lane_ + i) % lanes_.size()] == 0) return false;
    }
    return true;
  }

  void write(WriteId id, const Message& message, std::uint32_t offset, const Offer::Buffer& buffer,
             Notice notice) {
    const auto request_for = [&](ibv_wr_opcode opcode, ibv_sge& data, std::uint32_t from,
                                 std::uint32_t bytes) {
      if (bytes > 0) data = segment(message.data + from, bytes, *VerbsMemory::of(message).region);
      ibv_send_wr request = work_request(opcode, data, 0);
      request.wr.rdma = {buffer.address + from, buffer.key};
      return request;
    };
    if (id.bytes > plain_write_threshold_) notice.bytes_ahead = Notice::most_ahead(id.bytes);
    const std::uint32_t rest = id.bytes - notice.bytes_ahead;
    ibv_sge data{};
    ibv_send_wr last =
        request_for(IBV_WR_RDMA_WRITE_WITH_IMM, data, offset + notice.bytes_ahead, rest);
    last.wr_id = std::bit_cast<std::uint64_t>(id);
    last.imm_data = htonl(notice.bits());
    last.send_flags = IBV_SEND_SIGNALED;
    // The CPU copies what goes inline, so that cannot be on the GPU.
    if (settings_.inline_data && rest > 0 && rest <= lanes_.inline_bytes() &&
        !message.memory->on_gpu) {
      last.send_flags |= IBV_SEND_INLINE;
    }
    if (notice.bytes_ahead == 0) return lanes_.post(id.lane, last);
    ibv_sge bulk{};
    ibv_send_wr ahead = request_for(IBV_WR_RDMA_WRITE, bulk, offset, notice.bytes_ahead);
    ahead.next = &last;
    lanes_.post(id.lane, ahead);
  }

  /// The lanes share a completion queue, so a send's last completion also has its latest stamp.
  void acknowledge(WriteId id, std::int64_t stamp) {
    Send& send = sends_[id.send];
    ++room_[id.lane];
    unacknowledged_bytes_ -= id.bytes;
    const Delivery share{id.bytes, lanes_.number(id.lane), stamp};
    if (send.shares > 1 && shares_) shares_->on_share(*send.completion, 0, share);
    if (--send.open_shares > 0) return;
    send.completion->finish(0, send.shares > 1 ? Delivery{send.bytes, -1, stamp} : share);
    free_sends_.push_back(id.send);
  }

  void await_offer(std::size_t slot) {
    ibv_sge data = segment(&incoming_[slot], sizeof(Offer), *region_);
    ibv_recv_wr request{slot, nullptr, &data, 1};
    lanes_.post(0, request);
  }

  OfferSlots<max_receives> incoming_{};
  Region region_;
  Lanes lanes_;
  Watch watch_;
  const VerbsSettings& settings_;
  std::int64_t plain_write_threshold_;
  OfferQueue offers_;
  std::array<Send, max_sends> sends_{};
  std::vector<std::uint16_t> free_sends_;
  std::vector<std::uint32_t> room_;  ///< On each lane.
  std::uint16_t next_lane_ = 0;
  std::uint64_t unacknowledged_bytes_ = 0;
};

}  // namespace

std::uint32_t lane_depth(const Port& port) {
  const VerbsSettings& settings = port.settings().verbs;
  // Sends taken in turn spread evenly. Twice that leaves room for acknowledgements that lag.
  const int needed = settings.split ? max_sends : 2 * (max_sends / settings.queue_pairs + 1);
  const int fits = (port.adapter().limits().max_cqe - max_unsent_offers) / settings.queue_pairs;
  return std::clamp<int>(std::min(needed, fits), 1, max_sends);
}

Lanes::Shape sending_shape(std::uint32_t lanes, std::uint32_t depth) {
  // A plain write may go ahead of each one with immediate.
  return {.count = lanes,
          .first = {2 * depth, max_receives},
          .others = {2 * depth, 1},
          .completions = static_cast<std::uint32_t>(lanes * depth + max_receives),
          .remote_access = 0,
          .stamped = true};
}

std::unique_ptr<Sender> make_verbs_sender(const ConnectionFacts& facts, Lanes lanes,
                                          std::uint32_t depth, Socket socket) {
  return std::make_unique<VerbsSender>(facts, std::move(lanes), depth, std::move(socket));
}

}  // namespace fabscope::plugin
