// How two processes find each other, for both transports. The listener puts its address and a
// random token in the handle; a caller that does not open with that token is dropped.
#pragma once

#include <list>

#include "plugin/transport/socket.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

enum class Protocol : std::uint64_t {
  // "fabtcp" and "fabvrb", then the version of the wire format.
  tcp = 0x6661'6274'6370'0002,
  verbs = 0x6661'6276'7262'0003,
};

/// The content of a handle.
struct Invitation {
  Protocol protocol;
  std::uint64_t token;
  std::uint64_t pair;
  Address address;
  std::int32_t rank;

  /// Throws unless a listener of the same protocol filled the handle.
  static Invitation from(const Handle& handle, Protocol protocol);
};

/// A caller's first bytes.
struct Greeting {
  std::uint64_t token;
  std::int32_t rank;
  std::uint16_t flow;   ///< Which of the connection's sockets this is,
  std::uint16_t flows;  ///< and how many it has.
  Address address;
};

struct Caller {
  Socket socket;
  Greeting greeting;
};

/// The listening side.
class Acceptor {
 public:
  /// Fills `handle`.
  Acceptor(Protocol protocol, const Address& local, int rank, const std::string& congestion,
           Handle& handle);

  /// The next caller that has shown the token.
  std::optional<Caller> poll();
  [[nodiscard]] const Invitation& invitation() const { return invitation_; }

 private:
  struct Stranger {
    Socket socket;
    Greeting greeting{};
    std::size_t bytes_read = 0;
  };

  /// Whether there is nothing more to hear: it has greeted, gone or failed.
  static bool hear(Stranger& stranger);

  Socket socket_;
  Invitation invitation_;
  std::list<Stranger> strangers_;
};

/// The calling side, for one socket.
class Call {
 public:
  Call(const Invitation& invitation, const Address& local, int rank, int flow, int flows,
       const std::string& congestion);

  /// Whether the socket is connected and the greeting sent.
  bool poll();
  Socket& socket() { return socket_; }

 private:
  Socket socket_;
  Greeting greeting_;
  bool connected_ = false;
  std::size_t bytes_written_ = 0;
};

}  // namespace fabscope::plugin
