#include <atomic>

#include "plugin/os/bytes.h"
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
        qps_{port,
             {.count = 1,
              .first = {max_receives, 1},
              .completions = max_receives,
              .remote_access = IBV_ACCESS_REMOTE_READ}} {
    qps_.connect(qps_.address(), {}, "its own port");
  }

  void read_back(const Message& buffer, Completion& completion) {
    WorkRequest read{IBV_WR_RDMA_READ, IBV_SEND_SIGNALED};
    read.aim(segment(&sink_, 1, *region_), reinterpret_cast<std::uintptr_t>(buffer.data),
             VerbsMemory::of(buffer).region->rkey);
    qps_.post(0, read.request);
    in_flight_.push(&completion);
  }

  /// Returns whether a read is still open.
  bool progress() {
    if (in_flight_.empty()) return false;
    qps_.poll([this](const Done&) {
      in_flight_.front()->finish(0, {});
      in_flight_.pop();
    });
    return !in_flight_.empty();
  }

 private:
  alignas(4096) std::array<std::byte, 4096> sink_{};
  Region region_;
  QueuePairs qps_;
  FixedQueue<Completion*, max_receives> in_flight_;
};

class VerbsReceiver final : public Receiver {
 public:
  VerbsReceiver(const ConnectionFacts& facts, QueuePairs qps, std::uint32_t depth,
                Confirmation ring, Socket socket)
      : Receiver{facts},
        region_{qps.port().regions().for_control(writable_bytes_of(outgoing_), 0)},
        qps_{std::move(qps)},
        watch_{std::move(socket)},
        peers_ring_{ring} {
    for (std::uint32_t qp = 0; qp < qps_.size(); ++qp) {
      for (std::uint32_t i = 0; i < depth; ++i) qps_.post_receive(qp);
    }
  }

  std::unique_ptr<Memory> register_memory(const MemoryRange& range) override {
    Port& port = qps_.port();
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
    const auto count = static_cast<std::uint32_t>(buffers.size());
    const std::size_t index = receives_++ % max_receives;
    ClearToSend* next = outgoing_[index].data();
    for (const Message& buffer : buffers) {
      *next++ = {reinterpret_cast<std::uintptr_t>(buffer.data),
                 buffer.bytes > 0 ? VerbsMemory::of(buffer).region->rkey : 0,
                 buffer.bytes,
                 buffer.tag,
                 count,
                 receives_};
    }
    open_.add(buffers, completion);
    write_cts(index, count, posted_ - signalled_ + 1 >= max_open_cts / 2);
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
    const auto take = [this](const Done& done) {
      if (done.is_receive()) return arrive(done);
      acknowledged_ = done.id;
    };
    if (qps_.poll(take) > 0) return watch_.moved();
    if (open_.empty() && !is_flushing && !is_outgoing_full()) return;
    const bool has_posted = is_flushing || acknowledged_ < signalled_;
    const bool has_looked =
        watch_.waiting(qps_, has_posted ? std::optional<std::uint64_t>{0} : std::nullopt);
    // Only a completion shows that the path takes them, so a wait sends an empty one that asks.
    if (has_looked && signalled_ < posted_) write_cts(0, 0, true);
  }

 private:
  /// There must be room for an empty one too.
  [[nodiscard]] bool is_outgoing_full() const { return posted_ - acknowledged_ + 2 > max_open_cts; }

  void write_cts(std::size_t index, std::uint32_t buffers, bool signalled) {
    const auto& slot = outgoing_[index];
    cts_.aim(segment(&slot, buffers * sizeof(ClearToSend), *region_),
             peers_ring_.address + index * sizeof slot,
             static_cast<std::uint32_t>(peers_ring_.key));
    cts_.request.wr_id = ++posted_;
    cts_.request.send_flags = (signalled ? IBV_SEND_SIGNALED : 0) |
                              (cts_.data.length <= qps_.inline_bytes() ? IBV_SEND_INLINE : 0);
    if (signalled) signalled_ = posted_;
    qps_.post(0, cts_.request);
  }

  /// The queue pairs share a completion queue, so a message's last completion has its latest stamp.
  void arrive(const Done& done) {
    const auto qp = static_cast<std::uint32_t>(done.id);
    qps_.post_receive(qp);
    const Notice notice = Notice::from(done.immediate);
    const Delivery share{notice.bytes_ahead + done.bytes, qps_.number(qp), done.stamp};
    if (notice.shares == 1) return open_.finish(notice.target, share);

    OpenReceives::Buffer& buffer = open_.at(notice.target, share.bytes);
    if (shares_) shares_->on_share(open_.completion(notice.target), notice.target.buffer, share);
    buffer.arrived.bytes += share.bytes;
    buffer.arrived.stamp = share.stamp;
    if (++buffer.pieces == notice.shares) open_.finish(notice.target, buffer.arrived);
  }

  CtsRing outgoing_{};
  Region region_;
  QueuePairs qps_;
  Watch watch_;
  OpenReceives open_;
  Confirmation peers_ring_;
  WorkRequest cts_{IBV_WR_RDMA_WRITE};
  std::uint64_t receives_ = 0;
  /// Counts of CTS writes: all, up to the last that asked for a completion, and that got one.
  std::uint64_t posted_ = 0;
  std::uint64_t signalled_ = 0;
  std::uint64_t acknowledged_ = 0;
  /// Made by the thread that registers memory, while another may be polling.
  std::unique_ptr<Flusher> flusher_owner_;
  std::atomic<Flusher*> flusher_{nullptr};
};

}  // namespace

QueuePairs::Shape receiving_shape(std::uint32_t qps, std::uint32_t depth) {
  return {.count = qps,
          .first = {max_open_cts, depth},
          .others = {1, depth},
          .completions = qps * depth + max_open_cts,
          .remote_access = IBV_ACCESS_REMOTE_WRITE,
          .stamped = true};
}

std::unique_ptr<Receiver> make_verbs_receiver(const ConnectionFacts& facts, QueuePairs qps,
                                              std::uint32_t depth, Confirmation ring,
                                              Socket socket) {
  return std::make_unique<VerbsReceiver>(facts, std::move(qps), depth, ring, std::move(socket));
}

}  // namespace fabscope::plugin
