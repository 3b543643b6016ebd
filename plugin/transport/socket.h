#pragma once

#include <netinet/in.h>
#include <sys/uio.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "plugin/os/bytes.h"
#include "plugin/os/descriptor.h"

namespace fabscope::plugin {

/// An IPv4 or IPv6 address and port, which may be copied between hosts.
struct Address {
  union {
    sockaddr_in6 v6;
    sockaddr_in v4;
    sockaddr any;
  };

  [[nodiscard]] socklen_t size() const { return any.sa_family == AF_INET ? sizeof v4 : sizeof v6; }
  [[nodiscard]] std::string host() const;
  [[nodiscard]] std::string text() const;
};

/// A non-blocking TCP socket.
class Socket {
 public:
  /// Listens on a free port of `local`. An empty `congestion` keeps the host's choice.
  static Socket listen(const Address& local, const std::string& congestion);
  /// Starts to connect; `connected` says when it has.
  static Socket connect(const Address& local, const Address& peer, const std::string& congestion);
  /// The congestion control that a new socket ends up with when it asks for `wanted`.
  static std::string congestion_control(const std::string& wanted);

  std::optional<Socket> accept();
  bool connected();
  [[nodiscard]] Address local_address() const;

  /// Says who is at the other end, in error messages.
  void set_peer_name(std::string name) { peer_name_ = std::move(name); }
  [[nodiscard]] const std::string& peer_name() const { return peer_name_; }

  /// Both return the bytes moved, which is 0 if the socket is not ready. `control` is the space of
  /// a message's ancillary data.
  std::size_t write(std::span<const iovec> parts, std::span<std::byte> control = {}, int flags = 0);
  std::size_t read(std::span<const iovec> parts, std::span<std::byte> control = {});
  [[nodiscard]] int descriptor() const { return descriptor_.get(); }

  /// Whether a read has met the end of the stream.
  [[nodiscard]] bool closed() const { return closed_; }
  /// The error to throw when something was still expected of a closed socket.
  [[noreturn]] void throw_closed() const;

  /// Moves more of a fixed-size value; `done` counts its bytes. Returns true when it is whole.
  bool write_part(std::span<const std::byte> value, std::size_t& done);
  bool read_part(std::span<std::byte> value, std::size_t& done);

 private:
  explicit Socket(Descriptor descriptor) : descriptor_{std::move(descriptor)} {}
  static Socket open(int family, const std::string& congestion);
  [[nodiscard]] bool is_ready(short event) const;
  [[noreturn]] void throw_unreachable(int error) const;

  Descriptor descriptor_;
  std::string peer_name_;
  bool closed_ = false;
  /// A vain read or write takes the socket's lock from the CPU that is delivering to it, and `poll`
  /// does not. So after one, we ask first.
  bool was_empty_ = false;
  bool was_full_ = false;
};

}  // namespace fabscope::plugin
