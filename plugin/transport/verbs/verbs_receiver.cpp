#include <atomic>

#include "plugin/bytes.h"
#include "plugin/transport/fixed_queue.h"
#include "plugin/transport/verbs/verbs_connection.h"
#include "plugin/transport/verbs/watch.h"

namespace fabscope::plugin {
namespace {

/// A write's completion can reach the host before its data has reached the GPU. PCIe does not let
/// a read pass earlier writes, so reading a byte back through the NIC proves that it has.
class Flusher {
 public:
  explicit Flusher(Port& port)
      : region_{port.regions().for_control(writable_bytes_of(sink_), IBV_ACCESS_LOCAL_WRITE)},
        lanes_{port,
               {.count = 1,
                .first = {max_receives, 1},
                .completions = max_receives,
                .remote_access = IBV_ACCESS_REMOTE_READ}} {
    lanes_.connect(lanes_.address(), {}, "its own port");
  }

  void read_back(const Message& buffer, Completion& completion) {
    ibv_sge data = segment(&sink_, 1, *region_);
    ibv_send_wr request = work_request(IBV_WR_RDMA_READ, data, IBV_SEND_SIGNALED);
    request.wr.rdma = {reinterpret_cast<std::uintptr_t>(buffer.data),
                       VerbsMemory::of(buffer).region->rkey};
    lanes_.post(0, request);
    in_flight_.push(&completion);
  }

  /// Returns whether a read is still open.
  bool progress() {
    if (in_flight_.empty()) return false;
    for (std::size_t done = lanes_.poll().size(); done > 0; --done) {
      in_flight_.front()->finish(0, {});
      in_flight_.pop();
    }
    return !in_flight_.empty();
  }

 private:
  OfferSlots<1> sink_{};
  Region region_;
  Lanes lanes_;
  FixedQueue<Completion*, max_receives> in_flight_;
};

class VerbsReceiver final : public Receiver {
 public:
  VerbsReceiver(const ConnectionFacts& facts, Lanes lanes, std::uint32_t depth, Socket socket)
      : Receiver{facts},
        region_{lanes.port().regions().for_control(writable_bytes_of(outgoing_), 0)},
        lanes_{std::move(lanes)},
        watch_{std::move(socket)} {
    for (std::uint32_t lane = 0; lane < lanes_.size(); ++lane) {
      for (std::uint32_t i = 0; i < depth; ++i) await_notice(lane);
    }
  }

  std::unique_ptr<Memory> register_memory(const MemoryRange& range) override {
    Port& port = lanes_.port();
    const bool flushed =
        (range.on_gpu && port.settings().verbs.flushes) || port.settings().force_flush;
    if (flushed && !flusher_owner_) {
      flusher_owner_ = std::make_unique<Flusher>(port);
      flusher_ = flusher_owner_.get();
    }
    // Only the flusher's queue pair takes reads, so the peer cannot use that right.
    const int access =
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | (flushed ? IBV_ACCESS_REMOTE_READ : 0);
    return std::make_unique<VerbsMemory>(port.regions().for_data(range, access), range.on_gpu,
                                         flushed);
  }

  bool try_receive(std::span<const Message> buffers, Completion& completion) override {
    if (is_outgoing_full()) progress(completion);
    if (!open_.has_room() || is_outgoing_full()) return false;
    Offer offer = open_.add(buffers, completion);
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (buffers[i].bytes == 0) continue;
      offer.buffers[i].address = reinterpret_cast<std::uintptr_t>(buffers[i].data);
      offer.buffers[i].key = VerbsMemory::of(buffers[i]).region->rkey;
    }
    const std::span<const std::byte> cut = bytes_of(offer).first(Offer::bytes(buffers.size()));
    if (held_bytes_ + cut.size() > sizeof(Offer)) send_held();
    std::ranges::copy(cut, writable_bytes_of(held()).subspan(held_bytes_).begin());
    held_bytes_ += cut.size();
    if (!open_.may_hold(++held_offers_)) send_held();
    return true;
  }

  bool flush(std::span<const Message> buffers, Completion& completion) override {
    // One read covers the group: all of its buffers are on this rank's GPU.
    for (const Message& buffer : buffers) {
      if (buffer.bytes == 0 || !VerbsMemory::of(buffer).flushed) continue;
      flusher_.load()->read_back(buffer, completion);
      watch_.moved();
      return true;
    }
    return false;
  }

  void progress(Completion& /*wanted*/) override {
    Flusher* flusher = flusher_.load(std::memory_order_acquire);
    const bool is_flushing = flusher && flusher->progress();
    const auto completions = lanes_.poll();
    if (!completions.empty()) {
      watch_.moved();
    } else if (!open_.empty() || is_flushing || is_outgoing_full()) {
      const bool has_posted = is_flushing || unsent_offers() > 0;
      watch_.waiting(lanes_, has_posted ? std::optional<std::uint64_t>{0} : std::nullopt);
    }
    for (const Done& done : completions) {
      if (done.is_receive) {
        arrive(done);
      } else {
        ++offers_sent_;
      }
    }
    if (held_offers_ > 0 && !open_.may_hold(held_offers_)) send_held();
  }

 private:
  [[nodiscard]] std::uint64_t unsent_offers() const { return offers_posted_ - offers_sent_; }
  /// One more offer may send the held ones, and then itself.
  [[nodiscard]] bool is_outgoing_full() const { return unsent_offers() + 2 > outgoing_.size(); }
  Offer& held() { return outgoing_[offers_posted_ % outgoing_.size()]; }

  void send_held() {
    ibv_sge data = segment(&held(), held_bytes_, *region_);
    ibv_send_wr request = work_request(IBV_WR_SEND, data, IBV_SEND_SIGNALED);
    if (data.length <= lanes_.inline_bytes()) request.send_flags |= IBV_SEND_INLINE;
    lanes_.post(0, request);
    ++offers_posted_;
    held_bytes_ = held_offers_ = 0;
  }

  /// The lanes share a completion queue, so a message's last completion has its latest stamp.
  void arrive(const Done& done) {
    const auto lane = static_cast<std::uint32_t>(done.id);
    await_notice(lane);
    const Notice notice = Notice::from(done.immediate);
    const Delivery share{notice.bytes_ahead + done.bytes, lanes_.number(lane), done.stamp};
    if (notice.shares == 1) return open_.finish(notice.target, share);

    OpenReceives::Buffer& buffer = open_.at(notice.target, share.bytes);
    if (shares_) shares_->on_share(open_.completion(notice.target), notice.target.buffer, share);
    buffer.arrived.bytes += share.bytes;
    buffer.arrived.stamp = share.stamp;
    if (++buffer.pieces == notice.shares) open_.finish(notice.target, buffer.arrived);
  }

  /// Each write with immediate uses up one receive request, which needs no buffer.
  void await_notice(std::uint32_t lane) {
    ibv_recv_wr request{lane, nullptr, nullptr, 0};
    lanes_.post(lane, request);
  }

  OfferSlots<max_unsent_offers> outgoing_{};
  Region region_;
  Lanes lanes_;
  Watch watch_;
  OpenReceives open_;
  std::uint64_t offers_posted_ = 0;  ///< Slots, each of which is one SEND.
  std::uint64_t offers_sent_ = 0;
  std::size_t held_offers_ = 0;  ///< In the next slot.
  std::size_t held_bytes_ = 0;
  /// Made by the thread that registers memory, while another may be polling.
  std::unique_ptr<Flusher> flusher_owner_;
  std::atomic<Flusher*> flusher_{nullptr};
};

}  // namespace

Lanes::Shape receiving_shape(std::uint32_t lanes, std::uint32_t depth) {
  return {.count = lanes,
          .first = {max_unsent_offers, depth},
          .others = {1, depth},
          .completions = lanes * depth + max_unsent_offers,
          .remote_access = IBV_ACCESS_REMOTE_WRITE,
          .stamped = true};
}

std::unique_ptr<Receiver> make_verbs_receiver(const ConnectionFacts& facts, Lanes lanes,
                                              std::uint32_t depth, Socket socket) {
  return std::make_unique<VerbsReceiver>(facts, std::move(lanes), depth, std::move(socket));
}

}  // namespace fabscope::plugin
