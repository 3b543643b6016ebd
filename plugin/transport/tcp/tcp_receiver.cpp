#include <algorithm>
#include <atomic>
#include <cstring>

#include "plugin/transport/tcp/socket_stamps.h"
#include "plugin/transport/tcp/tcp_connection.h"
#include "plugin/transport/tcp/wire.h"

namespace fabscope::plugin {
namespace {

/// Up to this much is read along with its header, and copied into place.
constexpr std::uint32_t max_read_ahead = 8 << 10;

/// From the front to the back, which `memcpy` does not promise: the GPU may be polling LL flags.
void copy_in_order(std::byte* to, std::span<const std::byte> from) {
  constexpr std::size_t step = 16;
  for (; from.size() >= step; from = from.subspan(step), to += step) {
    std::memcpy(to, from.data(), step);
    std::atomic_signal_fence(std::memory_order_release);
  }
  std::ranges::copy(from, to);
}

class TcpReceiver final : public Receiver {
 public:
  TcpReceiver(const ConnectionFacts& facts, std::vector<Socket> sockets) : Receiver{facts} {
    flows_.reserve(sockets.size());
    for (Socket& socket : sockets) {
      if (facts.stamps == Stamps::kernel) ArrivalStamp::enable(socket);
      flows_.push_back({std::move(socket), facts.queue_pairs[flows_.size()].number});
    }
    outbox_.reserve(max_receives);
  }

  std::unique_ptr<Memory> register_memory(const MemoryRange& range) override {
    return register_host(range);
  }

  bool try_receive(std::span<const Message> buffers, Completion& completion) override {
    if (!open_.has_room()) return false;
    open_.add(buffers, completion);
    outbox_.push_back(CtsMessage::of(buffers));
    write_cts();
    return true;
  }

  bool flush(std::span<const Message> /*buffers*/, Completion& /*completion*/) override {
    return false;
  }

  void progress(Completion& /*wanted*/) override {
    // A socket may close while another still holds data, so only all of them closing is the end.
    const auto closed = [](const Flow& flow) { return flow.socket.closed(); };
    if (std::ranges::all_of(flows_, closed)) flows_.front().socket.throw_closed();
    for (Flow& flow : flows_) read_piece(flow);
    write_cts();
  }

 private:
  struct Flow {
    Socket socket;
    std::int32_t number;
    std::optional<PieceHeader> piece{};
    std::uint32_t piece_bytes = 0;  ///< That are in place.
    /// Has room for a small piece between its header and the next.
    std::vector<std::byte> inbox = std::vector<std::byte>(2 * sizeof(PieceHeader) + max_read_ahead);
    std::span<std::byte> unread{};  ///< In the inbox.
    ArrivalStamp arrival{};
  };

  void write_cts() {
    if (outbox_.empty() || (!is_outbox_due_ && open_.may_hold(outbox_.size()))) return;
    is_outbox_due_ = !flows_.front().socket.write_part(std::as_bytes(std::span{outbox_}), written_);
    if (is_outbox_due_) return;
    outbox_.clear();
    written_ = 0;
  }

  /// Returns whether the socket has a piece to go on with.
  bool read_header(Flow& flow) {
    if (flow.piece) return true;
    if (const std::size_t had = flow.unread.size(); had < sizeof(PieceHeader)) {
      if (had > 0) std::memmove(flow.inbox.data(), flow.unread.data(), had);
      // No further than the next header, so that a piece's stamp is not a much later one's.
      const std::size_t capacity = open_.next_capacity();
      const std::size_t ahead = capacity <= max_read_ahead ? capacity + sizeof(PieceHeader) : 0;
      const iovec room{flow.inbox.data() + had, sizeof(PieceHeader) + ahead - had};
      flow.unread = {flow.inbox.data(), had + flow.arrival.read(flow.socket, {&room, 1})};
      if (flow.unread.size() < sizeof(PieceHeader)) return false;
    }
    std::memcpy(&flow.piece.emplace(), flow.unread.data(), sizeof(PieceHeader));
    flow.unread = flow.unread.subspan(sizeof(PieceHeader));
    flow.piece_bytes = 0;
    return true;
  }

  /// Returns whether all of `place` is filled.
  static bool read_payload(Flow& flow, std::span<std::byte> place) {
    const std::size_t early = std::min(flow.unread.size(), place.size() - flow.piece_bytes);
    copy_in_order(place.data() + flow.piece_bytes, flow.unread.first(early));
    flow.unread = flow.unread.subspan(early);
    flow.piece_bytes += static_cast<std::uint32_t>(early);
    const std::span<std::byte> missing = place.subspan(flow.piece_bytes);
    if (missing.empty()) return true;
    // Straight into the caller's buffer, and the next header in the same system call.
    const std::array<iovec, 2> parts{
        {{missing.data(), missing.size()}, {flow.inbox.data(), sizeof(PieceHeader)}}};
    const std::size_t count = flow.arrival.read(flow.socket, parts);
    const std::size_t placed = std::min(count, missing.size());
    flow.piece_bytes += static_cast<std::uint32_t>(placed);
    flow.unread = {flow.inbox.data(), count - placed};
    return placed == missing.size();
  }

  /// Reads at most one piece, so that the caller can use it while it is still in the cache.
  void read_piece(Flow& flow) {
    if (!read_header(flow)) return;
    const PieceHeader piece = *flow.piece;
    OpenReceives::Buffer& buffer = open_.at(piece.target, piece.message_bytes);
    if (std::uint64_t{piece.offset} + piece.bytes > piece.message_bytes) {
      throw Error{abi::Result::remote_error, flow.socket.peer_name() + " sent a malformed piece."};
    }
    if (!read_payload(flow, {buffer.data + piece.offset, piece.bytes})) return;
    flow.piece.reset();
    Delivery& arrived = buffer.arrived;
    arrived.bytes += piece.bytes;
    // One piece without a stamp leaves the whole without one.
    const std::int64_t stamp = flow.arrival.unix_ns();
    const bool is_known = (buffer.pieces++ == 0 || arrived.stamp >= 0) && stamp >= 0;
    arrived.stamp = is_known ? std::max(arrived.stamp, stamp) : -1;
    if (piece.bytes == piece.message_bytes) {
      arrived.queue_pair = flow.number;
    } else if (shares_) {
      shares_->on_share(open_.completion(piece.target), piece.target.buffer,
                        {piece.bytes, flow.number, stamp});
    }
    if (arrived.bytes == piece.message_bytes) open_.finish(piece.target, arrived);
  }

  std::vector<Flow> flows_;
  OpenReceives open_;
  std::vector<CtsMessage> outbox_;  ///< They go in one write.
  std::size_t written_ = 0;         ///< Of its bytes.
  bool is_outbox_due_ = false;
};

}  // namespace

std::unique_ptr<Receiver> make_tcp_receiver(const ConnectionFacts& facts,
                                            std::vector<Socket> flows) {
  const ConnectionFacts all = with_ports(facts, flows, false);
  return std::make_unique<TcpReceiver>(all, std::move(flows));
}

}  // namespace fabscope::plugin
