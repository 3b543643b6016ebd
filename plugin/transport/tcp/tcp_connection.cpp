#include "plugin/transport/tcp/tcp_connection.h"

#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "plugin/error.h"
#include "plugin/transport/fixed_queue.h"
#include "plugin/transport/offers.h"
#include "plugin/transport/tcp/lending.h"
#include "plugin/transport/tcp/socket_stamps.h"

namespace fabscope::plugin {
namespace {

/// A piece is not worth a system call below this. It is a multiple of 128 bytes, so that no
/// piece ends inside a line of NCCL's LL or LL128 protocols.
constexpr std::uint32_t piece_unit = 64 << 10;
/// Below this a copy costs less than lending and its receipt.
constexpr std::uint32_t least_lent_bytes = 128 << 10;
/// The end of a lent piece is copied, since only such a write can ask for a stamp.
constexpr std::uint32_t copied_tail_bytes = 64;
/// Up to this much is read along with its header, and copied into place.
constexpr std::uint32_t most_read_ahead = 8 << 10;

/// A whole cache line, as an offer is whole lines. The kernel packs what a thread sends into the
/// same pages, and copies several percent faster while the data stays aligned in them.
struct alignas(64) PieceHeader {
  Target target;
  std::uint32_t message_bytes;
  std::uint32_t offset;
  std::uint32_t bytes;
  std::uint32_t is_lent;
};

/// Says that a lane's oldest lent piece has been read. It travels as an offer of no buffer.
Offer receipt_for(std::size_t lane) { return {0, {{{.key = static_cast<std::uint32_t>(lane)}}}}; }

/// From the front to the back, which `memcpy` does not promise: the GPU may be polling LL flags.
void copy_in_order(std::byte* to, std::span<const std::byte> from) {
  constexpr std::size_t step = 16;
  for (; from.size() >= step; from = from.subspan(step), to += step) {
    std::memcpy(to, from.data(), step);
    std::atomic_signal_fence(std::memory_order_release);
  }
  std::ranges::copy(from, to);
}

std::unique_ptr<Memory> register_host(const MemoryRange& range) {
  if (!range.on_gpu) return std::make_unique<Memory>(false);
  throw Error{abi::Result::invalid_usage,
              "the TCP transport cannot reach GPU memory. Use the verbs transport for GPUDirect."};
}

/// A socket stands in for a queue pair. Both ends number it by the port that its data comes from,
/// since all of a connection's sockets go to one port, which is its `peer_number`.
ConnectionFacts with_ports(ConnectionFacts facts, const std::vector<Socket>& sockets, bool sends) {
  facts.queue_pairs.reserve(sockets.size());
  for (const Socket& socket : sockets) {
    Address peer{};
    socklen_t size = sizeof peer;
    ::getpeername(socket.descriptor(), &peer.any, &size);
    const int own_port = ntohs(socket.local_address().v4.sin_port);
    const int peer_port = ntohs(peer.v4.sin_port);
    facts.queue_pairs.push_back({sends ? own_port : peer_port, sends ? peer_port : own_port});
  }
  return facts;
}

class TcpSender final : public Sender {
 public:
  TcpSender(const ConnectionFacts& facts, std::vector<Socket> sockets, bool lends)
      : Sender{facts}, lends_{lends} {
    lanes_.reserve(sockets.size());
    for (Socket& socket : sockets) {
      Lane& lane =
          lanes_.emplace_back(Lane{std::move(socket), facts.queue_pairs[lanes_.size()].number});
      if (facts.stamps == Stamps::kernel) lane.stamps.emplace(lane.socket);
    }
  }

  /// Closing with unread offers would reset the connection and discard data still on its way.
  ~TcpSender() override {
    guarded("closeSend", [&] {
      for (Lane& lane : lanes_) {
        if (lane.stamps) lane.stamps->collect();
      }
      const iovec all{incoming_.data(), sizeof incoming_};
      while (lanes_.front().socket.read({&all, 1}) > 0) continue;
    });
  }

  std::unique_ptr<Memory> register_memory(const MemoryRange& range) override {
    return register_host(range);
  }

  bool try_send(const Message& message, Completion& completion) override {
    if (offers_.empty()) read_offers();
    if (offers_.empty()) require_peer();
    if (!offers_.has(message.tag)) return false;
    const Target target = offers_.take(message).first;
    const auto share = static_cast<std::uint32_t>(message.bytes / lanes_.size());
    const std::uint32_t piece_bytes = (share / piece_unit + 1) * piece_unit;
    // The count of unsent pieces lives in the completion until the message's size replaces it.
    std::uint32_t& unsent = completion.parts[0].delivery.bytes = 0;
    completion.parts[0].delivery.stamp = -1;
    std::uint32_t offset = 0;
    do {
      const std::uint32_t bytes = std::min(piece_bytes, message.bytes - offset);
      const PieceHeader header{target, message.bytes, offset, bytes,
                               lends_ && bytes >= least_lent_bytes};
      lanes_[next_lane_++ % lanes_.size()].pieces.push(
          {header, message.data + offset, &completion});
      offset += bytes;
      ++unsent;
    } while (offset < message.bytes);
    if (completion.clock && facts().stamps == Stamps::kernel) {
      completion.late_stamps = static_cast<int>(unsent);
    }
    write_pieces();
    return true;
  }

  void progress(Completion& /*wanted*/) override {
    write_pieces();
    if (loans_ > 0) read_offers();
    if (loans_ > 0) require_peer();
  }

 private:
  struct Piece {
    PieceHeader header;
    std::byte* data;
    Completion* completion;
  };

  /// A piece that has been written.
  struct Sent {
    Completion* completion;
    std::uint32_t bytes;
    std::uint32_t message_bytes;
  };

  struct Lane {
    Socket socket;
    std::int32_t number;
    FixedQueue<Piece, max_sends> pieces{};
    std::size_t written = 0;  ///< Of the first piece, header included.
    FixedQueue<Sent, max_sends> lent{};
    std::optional<AcknowledgementStamps> stamps{};
  };

  void write_pieces() {
    for (Lane& lane : lanes_) {
      while (!lane.pieces.empty() && write_piece(lane)) continue;
    }
  }

  /// Writes a lent piece up to its tail, and returns whether it has got there.
  static bool lend_piece(Lane& lane, Piece& piece) {
    const std::size_t end = sizeof piece.header + piece.header.bytes - copied_tail_bytes;
    while (lane.written < end) {
      std::size_t count = 0;
      if (lane.written < sizeof piece.header) {
        const auto rest = writable_bytes_of(piece.header).subspan(lane.written);
        count = lane.socket.write(std::array{iovec{rest.data(), rest.size()}}, {}, MSG_MORE);
      } else {
        count = lend(lane.socket,
                     {piece.data + (lane.written - sizeof piece.header), end - lane.written});
      }
      if (count == 0) return false;
      lane.written += count;
      if (lane.stamps) lane.stamps->pass_over(count);
    }
    return true;
  }

  /// Returns whether the lane's first piece has gone.
  bool write_piece(Lane& lane) {
    Piece& piece = lane.pieces.front();
    if (piece.header.is_lent && !lend_piece(lane, piece)) return false;
    const std::size_t of_header = std::min(lane.written, sizeof piece.header);
    const std::size_t of_data = lane.written - of_header;
    const std::array<iovec, 2> parts{
        {{reinterpret_cast<std::byte*>(&piece.header) + of_header, sizeof piece.header - of_header},
         {piece.data + of_data, piece.header.bytes - of_data}}};
    lane.written +=
        lane.stamps ? lane.stamps->write(parts, *piece.completion) : lane.socket.write(parts);
    if (lane.written < sizeof piece.header + piece.header.bytes) return false;
    const Sent sent{piece.completion, piece.header.bytes, piece.header.message_bytes};
    if (piece.header.is_lent) {
      lane.lent.push(sent);
      ++loans_;
    } else {
      finish(lane, sent);
    }
    lane.written = 0;
    lane.pieces.pop();
    return true;
  }

  void finish(const Lane& lane, const Sent& piece) {
    Completion& completion = *piece.completion;
    const bool is_share = piece.bytes < piece.message_bytes;
    if (is_share && shares_) shares_->on_share(completion, 0, {piece.bytes, lane.number});
    if (Delivery& so_far = completion.parts[0].delivery; --so_far.bytes == 0) {
      completion.finish(0, {piece.message_bytes, is_share ? -1 : lane.number, so_far.stamp});
    }
  }

  void take_receipt(std::size_t index) {
    if (index >= lanes_.size() || lanes_[index].lent.empty()) {
      throw Error{abi::Result::remote_error,
                  lanes_.front().socket.peer_name() + " sent a malformed receipt."};
    }
    Lane& lane = lanes_[index];
    finish(lane, lane.lent.front());
    lane.lent.pop();
    --loans_;
  }

  void read_offers() {
    lanes_.front().socket.read_part(writable_bytes_of(incoming_), incoming_bytes_);
    const std::size_t whole = incoming_bytes_ / sizeof(Offer);
    for (const Offer& offer : std::span{incoming_}.first(whole)) {
      offer.count == 0 ? take_receipt(offer.buffers[0].key) : offers_.add(offer);
    }
    incoming_bytes_ %= sizeof(Offer);
    if (incoming_bytes_ > 0) std::memmove(incoming_.data(), &incoming_[whole], incoming_bytes_);
  }

  void require_peer() const {
    if (const Socket& socket = lanes_.front().socket; socket.closed()) socket.throw_closed();
  }

  bool lends_;
  std::size_t loans_ = 0;  ///< Pieces that await their receipts.
  std::vector<Lane> lanes_;
  std::size_t next_lane_ = 0;
  OfferQueue offers_;
  std::array<Offer, max_receives> incoming_{};
  std::size_t incoming_bytes_ = 0;
};

class TcpReceiver final : public Receiver {
 public:
  TcpReceiver(const ConnectionFacts& facts, std::vector<Socket> sockets) : Receiver{facts} {
    lanes_.reserve(sockets.size());
    for (Socket& socket : sockets) {
      if (facts.stamps == Stamps::kernel) ArrivalStamp::enable(socket);
      lanes_.push_back({std::move(socket), facts.queue_pairs[lanes_.size()].number});
    }
    outbox_.reserve(max_receives);
  }

  std::unique_ptr<Memory> register_memory(const MemoryRange& range) override {
    return register_host(range);
  }

  bool try_receive(std::span<const Message> buffers, Completion& completion) override {
    if (!open_.has_room()) return false;
    outbox_.push_back(open_.add(buffers, completion));
    write_offers();
    return true;
  }

  bool flush(std::span<const Message> /*buffers*/, Completion& /*completion*/) override {
    return false;
  }

  void progress(Completion& /*wanted*/) override {
    // A lane may close while another still holds data, so only all of them closing is the end.
    const auto closed = [](const Lane& lane) { return lane.socket.closed(); };
    if (std::ranges::all_of(lanes_, closed)) lanes_.front().socket.throw_closed();
    for (Lane& lane : lanes_) read_piece(lane);
    write_offers();
  }

 private:
  struct Lane {
    Socket socket;
    std::int32_t number;
    std::optional<PieceHeader> piece{};
    std::uint32_t piece_bytes = 0;  ///< That are in place.
    /// Has room for a small piece between its header and the next.
    std::vector<std::byte> inbox =
        std::vector<std::byte>(2 * sizeof(PieceHeader) + most_read_ahead);
    std::span<std::byte> unread{};  ///< In the inbox.
    ArrivalStamp arrival{};
  };

  void write_offers() {
    if (outbox_.empty() || (!is_outbox_due_ && open_.may_hold(outbox_.size()))) return;
    is_outbox_due_ = !lanes_.front().socket.write_part(std::as_bytes(std::span{outbox_}), written_);
    if (is_outbox_due_) return;
    outbox_.clear();
    written_ = 0;
  }

  /// Returns whether the lane has a piece to go on with.
  bool read_header(Lane& lane) {
    if (lane.piece) return true;
    if (const std::size_t had = lane.unread.size(); had < sizeof(PieceHeader)) {
      if (had > 0) std::memmove(lane.inbox.data(), lane.unread.data(), had);
      // No further than the next header, so that a piece's stamp is not a much later one's.
      const std::size_t capacity = open_.next_capacity();
      const std::size_t ahead = capacity <= most_read_ahead ? capacity + sizeof(PieceHeader) : 0;
      const iovec room{lane.inbox.data() + had, sizeof(PieceHeader) + ahead - had};
      lane.unread = {lane.inbox.data(), had + lane.arrival.read(lane.socket, {&room, 1})};
      if (lane.unread.size() < sizeof(PieceHeader)) return false;
    }
    std::memcpy(&lane.piece.emplace(), lane.unread.data(), sizeof(PieceHeader));
    lane.unread = lane.unread.subspan(sizeof(PieceHeader));
    lane.piece_bytes = 0;
    return true;
  }

  /// Returns whether all of `place` is filled.
  static bool read_payload(Lane& lane, std::span<std::byte> place) {
    const std::size_t early = std::min(lane.unread.size(), place.size() - lane.piece_bytes);
    copy_in_order(place.data() + lane.piece_bytes, lane.unread.first(early));
    lane.unread = lane.unread.subspan(early);
    lane.piece_bytes += static_cast<std::uint32_t>(early);
    const std::span<std::byte> missing = place.subspan(lane.piece_bytes);
    if (missing.empty()) return true;
    // Straight into the caller's buffer, and the next header in the same system call.
    const std::array<iovec, 2> parts{
        {{missing.data(), missing.size()}, {lane.inbox.data(), sizeof(PieceHeader)}}};
    const std::size_t count = lane.arrival.read(lane.socket, parts);
    const std::size_t placed = std::min(count, missing.size());
    lane.piece_bytes += static_cast<std::uint32_t>(placed);
    lane.unread = {lane.inbox.data(), count - placed};
    return placed == missing.size();
  }

  /// Reads at most one piece, so that the caller can use it while it is still in the cache.
  void read_piece(Lane& lane) {
    if (!read_header(lane)) return;
    const PieceHeader piece = *lane.piece;
    OpenReceives::Buffer& buffer = open_.at(piece.target, piece.message_bytes);
    if (std::uint64_t{piece.offset} + piece.bytes > piece.message_bytes) {
      throw Error{abi::Result::remote_error, lane.socket.peer_name() + " sent a malformed piece."};
    }
    if (!read_payload(lane, {buffer.data + piece.offset, piece.bytes})) return;
    lane.piece.reset();
    if (piece.is_lent) {
      outbox_.push_back(receipt_for(&lane - lanes_.data()));
      is_outbox_due_ = true;
    }
    Delivery& arrived = buffer.arrived;
    arrived.bytes += piece.bytes;
    // One piece without a stamp leaves the whole without one.
    const std::int64_t stamp = lane.arrival.unix_ns();
    const bool is_known = (buffer.pieces++ == 0 || arrived.stamp >= 0) && stamp >= 0;
    arrived.stamp = is_known ? std::max(arrived.stamp, stamp) : -1;
    if (piece.bytes == piece.message_bytes) {
      arrived.queue_pair = lane.number;
    } else if (shares_) {
      shares_->on_share(open_.completion(piece.target), piece.target.buffer,
                        {piece.bytes, lane.number, stamp});
    }
    if (arrived.bytes == piece.message_bytes) open_.finish(piece.target, arrived);
  }

  std::vector<Lane> lanes_;
  OpenReceives open_;
  std::vector<Offer> outbox_;  ///< Offers and receipts, which go in one write.
  std::size_t written_ = 0;    ///< Of its bytes.
  bool is_outbox_due_ = false;
};

}  // namespace

std::unique_ptr<Sender> make_tcp_sender(const ConnectionFacts& facts, std::vector<Socket> lanes,
                                        bool lends) {
  const ConnectionFacts all = with_ports(facts, lanes, true);
  return std::make_unique<TcpSender>(all, std::move(lanes), lends);
}

std::unique_ptr<Receiver> make_tcp_receiver(const ConnectionFacts& facts,
                                            std::vector<Socket> lanes) {
  const ConnectionFacts all = with_ports(facts, lanes, false);
  return std::make_unique<TcpReceiver>(all, std::move(lanes));
}

}  // namespace fabscope::plugin
