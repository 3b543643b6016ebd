// The kernel's software timestamps on a TCP socket. They are on the wall clock.
#pragma once

#include "plugin/transport/fixed_queue.h"
#include "plugin/transport/socket.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

/// Some sandboxes' network stacks lack them.
bool has_socket_stamps();
DeviceClock socket_stamp_clock();

/// When the data that was read last reached the kernel.
class ArrivalStamp {
 public:
  static void enable(Socket& socket);

  std::size_t read(Socket& socket, std::span<const iovec> parts);
  /// -1 if the kernel gave none.
  [[nodiscard]] std::int64_t unix_ns() const { return unix_ns_; }

 private:
  std::int64_t unix_ns_ = -1;
};

/// When the peer's kernel acknowledged each piece. The stamps come later, on the error queue.
class AcknowledgementStamps {
 public:
  /// From now on it must know of all writes. The socket must stay in place.
  explicit AcknowledgementStamps(Socket& socket);

  /// Writes the rest of a piece. If `completion` awaits late stamps, the piece's is entered there.
  std::size_t write(std::span<const iovec> parts, Completion& completion);
  /// Enters the stamps that have come.
  void collect();

 private:
  struct Awaited {
    std::uint32_t last_byte;
    std::uint32_t use;
    Completion* completion;
  };

  /// Waiting stamps count against the socket's receive buffer, and must leave room for CTS
  /// messages.
  static constexpr std::size_t max_awaited = 48;

  void enter(std::uint32_t last_byte, std::int64_t unix_ns);

  Socket* socket_;
  std::uint32_t written_ = 0;  ///< As the kernel counts, so it wraps.
  std::size_t asked_ = 0;      ///< Since the last collection.
  FixedQueue<Awaited, max_awaited> awaited_;
};

}  // namespace fabscope::plugin
