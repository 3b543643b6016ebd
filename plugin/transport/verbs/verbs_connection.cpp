#include "plugin/transport/verbs/verbs_connection.h"

#include <arpa/inet.h>

#include <atomic>
#include <bit>

#include "plugin/clock.h"
#include "plugin/error.h"
#include "plugin/transport/fixed_queue.h"
#include "plugin/transport/offers.h"

namespace fabscope::plugin {
namespace {

struct VerbsMemory final : Memory {
  VerbsMemory(std::shared_ptr<ibv_mr> region, bool flushed)
      : region{std::move(region)}, flushed{flushed} {}

  std::shared_ptr<ibv_mr> region;
  bool flushed;
};

const VerbsMemory& memory_of(const Message& message) {
  if (message.memory) return *static_cast<const VerbsMemory*>(message.memory);
  throw Error{abi::Result::invalid_argument, "a buffer was posted without its registration"};
}

template <typename T>
std::shared_ptr<ibv_mr> register_own(Port& port, T& value, int access) {
  return port.register_memory({reinterpret_cast<std::byte*>(&value), sizeof value, false, -1, 0},
                              access);
}

ibv_sge segment(const void* data, std::size_t bytes, const ibv_mr& region) {
  return {reinterpret_cast<std::uintptr_t>(data), static_cast<std::uint32_t>(bytes), region.lkey};
}

ibv_send_wr signalled(ibv_wr_opcode opcode, ibv_sge& data) {
  ibv_send_wr request{};
  request.opcode = opcode;
  request.send_flags = IBV_SEND_SIGNALED;
  request.sg_list = &data;
  request.num_sge = data.length > 0 ? 1 : 0;  // Some devices read a length of 0 as 2 GiB.
  return request;
}

/// Notices that the peer has gone, at the price of a system call every 100 ms of waiting.
class PeerWatch {
 public:
  explicit PeerWatch(Socket socket) : socket_{std::move(socket)} {}

  /// Call when a poll found nothing. Throws one period after the socket closed, which leaves time
  /// for the peer's last completions.
  void idle() {
    if (++polls_ % 64 != 0 || monotonic_ns() < next_look_ns_) return;
    if (socket_.closed()) socket_.throw_closed();
    std::byte unused{};
    std::size_t count = 0;
    socket_.read_part({&unused, 1}, count);
    next_look_ns_ = monotonic_ns() + 100'000'000;
  }

 private:
  Socket socket_;
  std::uint64_t polls_ = 0;
  std::int64_t next_look_ns_ = 0;
};

class VerbsSender final : public Sender {
 public:
  VerbsSender(const ConnectionFacts& facts, QueuePair pair, Socket socket)
      : Sender{facts},
        region_{register_own(pair.port(), incoming_, IBV_ACCESS_LOCAL_WRITE)},
        pair_{std::move(pair)},
        peer_{std::move(socket)} {
    for (std::size_t slot = 0; slot < incoming_.size(); ++slot) await_offer(slot);
  }

  std::unique_ptr<Memory> register_memory(const MemoryRange& range) override {
    return std::make_unique<VerbsMemory>(
        pair_.port().register_memory(range, IBV_ACCESS_LOCAL_WRITE), false);
  }

  bool ready(int tag) override {
    if (offers_.empty()) progress();
    return offers_.has(tag);
  }

  void send(const Message& message, Completion& completion) override {
    ibv_sge data{};
    if (message.bytes > 0) data = segment(message.data, message.bytes, *memory_of(message).region);
    const auto [target, buffer] = offers_.take(message);
    ibv_send_wr request = signalled(IBV_WR_RDMA_WRITE_WITH_IMM, data);
    request.imm_data = htonl(std::bit_cast<std::uint32_t>(target));
    request.wr.rdma.remote_addr = buffer.address;
    request.wr.rdma.rkey = buffer.key;
    pair_.post(request);
    in_flight_.push({&completion, message.bytes});
  }

  void progress() override {
    const auto completions = pair_.poll();
    if (completions.empty()) peer_.idle();
    for (const ibv_wc& done : completions) {
      if (done.opcode & IBV_WC_RECV) {
        offers_.add(incoming_[done.wr_id]);
        await_offer(done.wr_id);
      } else {
        in_flight_.front().completion->finish(0, in_flight_.front().bytes);
        in_flight_.pop();
      }
    }
  }

 private:
  struct Write {
    Completion* completion;
    std::uint32_t bytes;
  };

  void await_offer(std::size_t slot) {
    ibv_sge data = segment(&incoming_[slot], sizeof(Offer), *region_);
    ibv_recv_wr request{slot, nullptr, &data, 1};
    pair_.post(request);
  }

  std::array<Offer, max_receives> incoming_{};
  std::shared_ptr<ibv_mr> region_;
  QueuePair pair_;
  PeerWatch peer_;
  OfferQueue offers_;
  FixedQueue<Write, max_sends> in_flight_;
};

/// A write's completion can reach the host before its data has reached the GPU. PCIe does not let
/// a read pass earlier writes, so reading a byte back through the NIC proves that it has.
class Flusher {
 public:
  Flusher(Port& port, const TransportSettings& settings)
      : region_{register_own(port, sink_, IBV_ACCESS_LOCAL_WRITE)},
        pair_{port, {max_receives, 1, IBV_ACCESS_REMOTE_READ}} {
    pair_.connect(pair_.address(0), settings, "its own port");
  }

  void read_back(const Message& buffer, Completion& completion) {
    ibv_sge data = segment(&sink_, 1, *region_);
    ibv_send_wr request = signalled(IBV_WR_RDMA_READ, data);
    request.wr.rdma.remote_addr = reinterpret_cast<std::uintptr_t>(buffer.data);
    request.wr.rdma.rkey = memory_of(buffer).region->rkey;
    pair_.post(request);
    in_flight_.push(&completion);
  }

  void progress() {
    if (in_flight_.empty()) return;
    for (std::size_t done = pair_.poll().size(); done > 0; --done) {
      in_flight_.front()->finish(0, 0);
      in_flight_.pop();
    }
  }

 private:
  std::uint64_t sink_ = 0;
  std::shared_ptr<ibv_mr> region_;
  QueuePair pair_;
  FixedQueue<Completion*, max_receives> in_flight_;
};

class VerbsReceiver final : public Receiver {
 public:
  VerbsReceiver(const ConnectionFacts& facts, QueuePair pair, Socket socket,
                const TransportSettings& settings)
      : Receiver{facts},
        settings_{settings},
        region_{register_own(pair.port(), outgoing_, 0)},
        pair_{std::move(pair)},
        peer_{std::move(socket)} {}

  std::unique_ptr<Memory> register_memory(const MemoryRange& range) override {
    const bool flushed = range.on_gpu || settings_.force_flush;
    if (flushed && !flusher_owner_) {
      flusher_owner_ = std::make_unique<Flusher>(pair_.port(), settings_);
      flusher_ = flusher_owner_.get();
    }
    const int access =
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | (flushed ? IBV_ACCESS_REMOTE_READ : 0);
    return std::make_unique<VerbsMemory>(pair_.port().register_memory(range, access), flushed);
  }

  bool ready() override {
    if (offers_posted_ - offers_sent_ == outgoing_.size()) progress();
    return open_.has_room() && offers_posted_ - offers_sent_ < outgoing_.size();
  }

  void receive(std::span<const Message> buffers, Completion& completion) override {
    Offer& offer = outgoing_[offers_posted_++ % outgoing_.size()] = open_.add(buffers, completion);
    // Each write with immediate uses up one receive request, which needs no buffer.
    std::array<ibv_recv_wr, max_group> notices{};
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (i > 0) notices[i - 1].next = &notices[i];
      if (buffers[i].bytes == 0) continue;
      offer.buffers[i].address = reinterpret_cast<std::uintptr_t>(buffers[i].data);
      offer.buffers[i].key = memory_of(buffers[i]).region->rkey;
    }
    pair_.post(notices.front());

    ibv_sge data = segment(&offer, Offer::bytes(buffers.size()), *region_);
    ibv_send_wr request = signalled(IBV_WR_SEND, data);
    if (data.length <= pair_.inline_bytes()) request.send_flags |= IBV_SEND_INLINE;
    pair_.post(request);
  }

  bool flush(std::span<const Message> buffers, Completion& completion) override {
    // One read covers the group: all of its buffers are on this rank's GPU.
    for (const Message& buffer : buffers) {
      if (buffer.bytes == 0 || !memory_of(buffer).flushed) continue;
      flusher_.load()->read_back(buffer, completion);
      return true;
    }
    return false;
  }

  void progress() override {
    if (Flusher* flusher = flusher_.load(std::memory_order_acquire)) flusher->progress();
    const auto completions = pair_.poll();
    if (completions.empty() && !open_.empty()) peer_.idle();
    for (const ibv_wc& done : completions) {
      if (done.opcode & IBV_WC_RECV) {
        open_.finish(std::bit_cast<Target>(ntohl(done.imm_data)), done.byte_len);
      } else {
        ++offers_sent_;
      }
    }
  }

 private:
  const TransportSettings& settings_;
  std::array<Offer, receiving_shape.sends> outgoing_{};
  std::shared_ptr<ibv_mr> region_;
  QueuePair pair_;
  PeerWatch peer_;
  OpenReceives open_;
  std::uint64_t offers_posted_ = 0;
  std::uint64_t offers_sent_ = 0;
  /// Made by the thread that registers memory, while another may be polling.
  std::unique_ptr<Flusher> flusher_owner_;
  std::atomic<Flusher*> flusher_{nullptr};
};

}  // namespace

std::unique_ptr<Sender> make_verbs_sender(const ConnectionFacts& facts, QueuePair pair,
                                          Socket socket) {
  return std::make_unique<VerbsSender>(facts, std::move(pair), std::move(socket));
}

std::unique_ptr<Receiver> make_verbs_receiver(const ConnectionFacts& facts, QueuePair pair,
                                              Socket socket, const TransportSettings& settings) {
  return std::make_unique<VerbsReceiver>(facts, std::move(pair), std::move(socket), settings);
}

}  // namespace fabscope::plugin
