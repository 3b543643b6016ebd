#include <netinet/tcp.h>

#include <algorithm>
#include <cstring>

#include "plugin/transport/fixed_queue.h"
#include "plugin/transport/tcp/socket_stamps.h"
#include "plugin/transport/tcp/tcp_connection.h"
#include "plugin/transport/tcp/wire.h"

namespace fabscope::plugin {
namespace {

/// A piece is not worth a system call below this. It is a multiple of 128 bytes, so that no
/// piece ends inside a line of NCCL's LL or LL128 protocols.
constexpr std::uint32_t piece_unit = 64 << 10;

class TcpSender final : public Sender {
 public:
  TcpSender(const ConnectionFacts& facts, std::vector<Socket> sockets) : Sender{facts} {
    flows_.reserve(sockets.size());
    for (Socket& socket : sockets) {
      Flow& flow =
          flows_.emplace_back(Flow{std::move(socket), facts.queue_pairs[flows_.size()].number});
      if (facts.stamps == Stamps::kernel) flow.stamps.emplace(flow.socket);
    }
  }

  /// Closing with unread CTS messages would reset the connection and discard data still on its way.
  ~TcpSender() override {
    guarded("closeSend", [&] {
      for (Flow& flow : flows_) {
        if (flow.stamps) flow.stamps->collect();
      }
      const iovec all{incoming_.data(), sizeof incoming_};
      while (flows_.front().socket.read({&all, 1}) > 0) continue;
    });
  }

  std::unique_ptr<Memory> register_memory(const MemoryRange& range) override {
    return register_host(range);
  }

  bool try_send(const Message& message, Completion& completion) override {
    if (cts_queue_.empty()) read_cts();
    if (const Socket& first = flows_.front().socket; cts_queue_.empty() && first.closed())
      first.throw_closed();
    if (!cts_queue_.has(message.tag)) return false;
    const Target target = cts_queue_.take(message);
    const auto share = static_cast<std::uint32_t>(message.bytes / flows_.size());
    const std::uint32_t piece_bytes = (share / piece_unit + 1) * piece_unit;
    // The count of unsent pieces lives in the completion until the message's size replaces it.
    std::uint32_t& unsent = completion.parts[0].delivery.bytes = 0;
    completion.parts[0].delivery.stamp = -1;
    std::uint32_t offset = 0;
    do {
      const std::uint32_t bytes = std::min(piece_bytes, message.bytes - offset);
      const PieceHeader header{target, message.bytes, offset, bytes};
      flows_[next_flow_++ % flows_.size()].pieces.push(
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

  void progress(Completion& /*wanted*/) override { write_pieces(); }

  [[nodiscard]] std::optional<std::int64_t> retransmissions() const override {
    std::int64_t sum = 0;
    for (const Flow& flow : flows_) {
      tcp_info info{};
      socklen_t size = sizeof info;
      ::getsockopt(flow.socket.descriptor(), IPPROTO_TCP, TCP_INFO, &info, &size);
      sum += info.tcpi_total_retrans;
    }
    return sum;
  }

 private:
  struct Piece {
    PieceHeader header;
    std::byte* data;
    Completion* completion;
  };

  struct Flow {
    Socket socket;
    std::int32_t number;
    FixedQueue<Piece, max_sends> pieces{};
    std::size_t written = 0;  ///< Of the first piece, header included.
    std::optional<AcknowledgementStamps> stamps{};
  };

  void write_pieces() {
    for (Flow& flow : flows_) {
      while (!flow.pieces.empty() && write_piece(flow)) continue;
    }
  }

  /// Returns whether the socket's first piece has gone.
  bool write_piece(Flow& flow) {
    Piece& piece = flow.pieces.front();
    const std::size_t of_header = std::min(flow.written, sizeof piece.header);
    const std::size_t of_data = flow.written - of_header;
    const std::array<iovec, 2> parts{
        {{reinterpret_cast<std::byte*>(&piece.header) + of_header, sizeof piece.header - of_header},
         {piece.data + of_data, piece.header.bytes - of_data}}};
    flow.written +=
        flow.stamps ? flow.stamps->write(parts, *piece.completion) : flow.socket.write(parts);
    if (flow.written < sizeof piece.header + piece.header.bytes) return false;
    finish(flow, piece.header, *piece.completion);
    flow.written = 0;
    flow.pieces.pop();
    return true;
  }

  void finish(const Flow& flow, const PieceHeader& piece, Completion& completion) {
    const bool is_share = piece.bytes < piece.message_bytes;
    if (is_share && shares_) shares_->on_share(completion, 0, {piece.bytes, flow.number});
    if (Delivery& so_far = completion.parts[0].delivery; --so_far.bytes == 0) {
      completion.finish(0, {piece.message_bytes, is_share ? -1 : flow.number, so_far.stamp});
    }
  }

  void read_cts() {
    flows_.front().socket.read_part(writable_bytes_of(incoming_), incoming_bytes_);
    const std::size_t whole = incoming_bytes_ / sizeof(CtsMessage);
    for (const CtsMessage& cts : std::span{incoming_}.first(whole)) cts_queue_.add(cts);
    incoming_bytes_ %= sizeof(CtsMessage);
    if (incoming_bytes_ > 0) std::memmove(incoming_.data(), &incoming_[whole], incoming_bytes_);
  }

  std::vector<Flow> flows_;
  std::size_t next_flow_ = 0;
  CtsQueue cts_queue_;
  std::array<CtsMessage, max_receives> incoming_{};
  std::size_t incoming_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Sender> make_tcp_sender(const ConnectionFacts& facts, std::vector<Socket> flows) {
  const ConnectionFacts all = with_ports(facts, flows, true);
  return std::make_unique<TcpSender>(all, std::move(flows));
}

}  // namespace fabscope::plugin
