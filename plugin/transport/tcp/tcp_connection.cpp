#include "plugin/transport/tcp/tcp_connection.h"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "plugin/error.h"
#include "plugin/transport/fixed_queue.h"
#include "plugin/transport/offers.h"
#include "plugin/transport/tcp/socket_stamps.h"

namespace fabscope::plugin {
namespace {

/// A piece is not worth a system call below this. It is a multiple of 128 bytes, so that no
/// piece ends inside a line of NCCL's LL or LL128 protocols.
constexpr std::uint32_t piece_unit = 64 << 10;

/// A whole cache line, as an offer is whole lines. The kernel packs what a thread sends into the
/// same pages, and copies several percent faster while the data stays aligned in them.
struct alignas(64) PieceHeader {
  Target target;
  std::uint32_t message_bytes;
  std::uint32_t offset;
  std::uint32_t bytes;
};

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
  TcpSender(const ConnectionFacts& facts, std::vector<Socket> sockets) : Sender{facts} {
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
      lanes_[next_lane_++ % lanes_.size()].pieces.push(
          {{target, message.bytes, offset, bytes}, message.data + offset, &completion});
      offset += bytes;
      ++unsent;
    } while (offset < message.bytes);
    if (completion.timed && facts().stamps == Stamps::kernel) {
      completion.late_stamps = static_cast<int>(unsent);
    }
    progress(completion);
    return true;
  }

  void progress(Completion& /*wanted*/) override {
    for (Lane& lane : lanes_) {
      while (!lane.pieces.empty() && write_piece(lane)) continue;
    }
  }

 private:
  struct Piece {
    PieceHeader header;
    std::byte* data;
    Completion* completion;
  };

  struct Lane {
    Socket socket;
    std::int32_t number;
    FixedQueue<Piece, max_sends> pieces{};
    std::size_t written = 0;  ///< Of the first piece, header included.
    std::optional<AcknowledgementStamps> stamps{};
  };

  /// Returns whether the lane's first piece has gone.
  bool write_piece(Lane& lane) {
    Piece& piece = lane.pieces.front();
    const std::size_t of_header = std::min(lane.written, sizeof piece.header);
    const std::size_t of_data = lane.written - of_header;
    const std::array<iovec, 2> parts{
        {{reinterpret_cast<std::byte*>(&piece.header) + of_header, sizeof piece.header - of_header},
         {piece.data + of_data, piece.header.bytes - of_data}}};
    Completion& completion = *piece.completion;
    lane.written += lane.stamps ? lane.stamps->write(parts, completion) : lane.socket.write(parts);
    if (lane.written < sizeof piece.header + piece.header.bytes) return false;
    const bool is_share = piece.header.bytes < piece.header.message_bytes;
    if (is_share && shares_) shares_->on_share(completion, 0, {piece.header.bytes, lane.number});
    if (Delivery& so_far = completion.parts[0].delivery; --so_far.bytes == 0) {
      completion.finish(0, {piece.header.message_bytes, is_share ? -1 : lane.number, so_far.stamp});
    }
    lane.written = 0;
    lane.pieces.pop();
    return true;
  }

  void read_offers() {
    Socket& socket = lanes_.front().socket;
    socket.read_part(writable_bytes_of(incoming_), incoming_bytes_);
    const std::size_t whole = incoming_bytes_ / sizeof(Offer);
    for (std::size_t i = 0; i < whole; ++i) offers_.add(incoming_[i]);
    incoming_bytes_ %= sizeof(Offer);
    if (incoming_bytes_ > 0) std::memmove(incoming_.data(), &incoming_[whole], incoming_bytes_);
    if (offers_.empty() && socket.closed()) socket.throw_closed();
  }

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
  }

  std::unique_ptr<Memory> register_memory(const MemoryRange& range) override {
    return register_host(range);
  }

  bool try_receive(std::span<const Message> buffers, Completion& completion) override {
    if (!open_.has_room()) return false;
    unsent_offers_.push(open_.add(buffers, completion));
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
    write_offers();
    for (Lane& lane : lanes_) read_piece(lane);
  }

 private:
  struct Lane {
    Socket socket;
    std::int32_t number;
    PieceHeader header{};  ///< Of the next piece.
    std::size_t header_bytes = 0;
    std::optional<PieceHeader> piece{};
    std::uint32_t piece_bytes = 0;
    ArrivalStamp arrival{};
  };

  void write_offers() {
    Socket& socket = lanes_.front().socket;
    while (!unsent_offers_.empty() &&
           socket.write_part(bytes_of(unsent_offers_.front()), offer_bytes_)) {
      offer_bytes_ = 0;
      unsent_offers_.pop();
    }
  }

  /// Reads at most one piece, so that the caller can use it while it is still in the cache.
  void read_piece(Lane& lane) {
    if (!lane.piece) {
      if (const std::size_t missing = sizeof lane.header - lane.header_bytes; missing > 0) {
        const iovec rest{writable_bytes_of(lane.header).last(missing).data(), missing};
        lane.header_bytes += lane.arrival.read(lane.socket, {&rest, 1});
        if (lane.header_bytes < sizeof lane.header) return;
      }
      lane.piece = lane.header;
      lane.header_bytes = lane.piece_bytes = 0;
    }
    const PieceHeader piece = *lane.piece;
    OpenReceives::Buffer& buffer = open_.at(piece.target, piece.message_bytes);
    if (std::uint64_t{piece.offset} + piece.bytes > piece.message_bytes) {
      throw Error{abi::Result::remote_error, lane.socket.peer_name() + " sent a malformed piece."};
    }
    if (const std::size_t missing = piece.bytes - lane.piece_bytes; missing > 0) {
      // Straight into the caller's buffer, and the next header in the same system call.
      const std::array<iovec, 2> parts{{{buffer.data + piece.offset + lane.piece_bytes, missing},
                                        {&lane.header, sizeof lane.header}}};
      const std::size_t count = lane.arrival.read(lane.socket, parts);
      if (count < missing) {
        lane.piece_bytes += static_cast<std::uint32_t>(count);
        return;
      }
      lane.header_bytes = count - missing;
    }
    lane.piece.reset();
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
  FixedQueue<Offer, max_receives> unsent_offers_;
  std::size_t offer_bytes_ = 0;  ///< Written of the first unsent offer.
};

}  // namespace

std::unique_ptr<Sender> make_tcp_sender(const ConnectionFacts& facts, std::vector<Socket> lanes) {
  const ConnectionFacts all = with_ports(facts, lanes, true);
  return std::make_unique<TcpSender>(all, std::move(lanes));
}

std::unique_ptr<Receiver> make_tcp_receiver(const ConnectionFacts& facts,
                                            std::vector<Socket> lanes) {
  const ConnectionFacts all = with_ports(facts, lanes, false);
  return std::make_unique<TcpReceiver>(all, std::move(lanes));
}

}  // namespace fabscope::plugin
