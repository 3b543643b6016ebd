#include "plugin/transport/socket.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "plugin/error.h"

namespace fabscope::plugin {
namespace {

constexpr const char* check_link = "Check that its host is up, and the link to it.";

bool is_transient(int error) { return error == EAGAIN || error == EINTR; }

msghdr message_of(std::span<const iovec> parts, std::span<std::byte> control) {
  msghdr message{};
  message.msg_iov = const_cast<iovec*>(parts.data());
  message.msg_iovlen = parts.size();
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  return message;
}

void set_option(int socket, int level, int option, int value) {
  ::setsockopt(socket, level, option, &value, sizeof value);
}

[[noreturn]] void throw_no_socket(int error) {
  throw system_error(error, "cannot open a socket",
                     error == EMFILE ? "Raise `ulimit -n` inside the job." : "");
}

}  // namespace

std::string Address::host() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const void* bits = any.sa_family == AF_INET ? static_cast<const void*>(&v4.sin_addr)
                                              : static_cast<const void*>(&v6.sin6_addr);
  ::inet_ntop(any.sa_family, bits, text.data(), text.size());
  return text.data();
}

std::string Address::text() const { return fmt::format("{} port {}", host(), ntohs(v4.sin_port)); }

Socket Socket::open(int family, const std::string& congestion) {
  Descriptor descriptor{::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
  if (!descriptor) throw_no_socket(errno);
  // Accepted sockets inherit all of these. A refused algorithm shows in `congestion_control`.
  set_option(descriptor.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  // A host that has lost its power or its link closes nothing. This finds out in a minute.
  set_option(descriptor.get(), SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(descriptor.get(), IPPROTO_TCP, TCP_KEEPIDLE, 20);
  set_option(descriptor.get(), IPPROTO_TCP, TCP_KEEPINTVL, 5);
  set_option(descriptor.get(), IPPROTO_TCP, TCP_KEEPCNT, 8);
  if (!congestion.empty()) {
    ::setsockopt(descriptor.get(), IPPROTO_TCP, TCP_CONGESTION, congestion.data(),
                 static_cast<socklen_t>(congestion.size()));
  }
  return Socket{std::move(descriptor)};
}

std::string Socket::congestion_control(const std::string& wanted) {
  std::array<char, 32> name{};
  socklen_t size = name.size() - 1;
  ::getsockopt(open(AF_INET, wanted).descriptor_.get(), IPPROTO_TCP, TCP_CONGESTION, name.data(),
               &size);
  return name.data();
}

Socket Socket::listen(const Address& local, const std::string& congestion) {
  Socket socket = open(local.any.sa_family, congestion);
  const int fd = socket.descriptor_.get();
  // A caller that says nothing stays with the kernel, where it cannot crowd out one that will.
  set_option(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, 60);
  if (::bind(fd, &local.any, local.size()) != 0 || ::listen(fd, SOMAXCONN) != 0) {
    const int error = errno;
    throw system_error(error, "cannot listen on " + local.host(), "Check NCCL_SOCKET_IFNAME.");
  }
  return socket;
}

Socket Socket::connect(const Address& local, const Address& peer, const std::string& congestion) {
  Socket socket = open(peer.any.sa_family, congestion);
  socket.peer_name_ = peer.text();
  const int fd = socket.descriptor_.get();
  // Bound to the chosen interface's address, with the port left to `connect`, which can reuse it.
  set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
  const bool failed =
      ::bind(fd, &local.any, local.size()) != 0 || ::connect(fd, &peer.any, peer.size()) != 0;
  if (failed && errno != EINPROGRESS) socket.throw_unreachable(errno);
  return socket;
}

std::optional<Socket> Socket::accept() {
  Descriptor descriptor{
      ::accept4(descriptor_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
  if (descriptor) return Socket{std::move(descriptor)};
  // Any other error is the caller's own, which Linux passes on here.
  if (errno == EMFILE || errno == ENFILE || errno == ENOMEM) throw_no_socket(errno);
  return std::nullopt;
}

bool Socket::is_ready(short event) const {
  pollfd wanted{descriptor_.get(), event, 0};
  // POLLERR alone means that timestamps are waiting; a real error also hangs up.
  return ::poll(&wanted, 1, 0) > 0 && wanted.revents != POLLERR;
}

bool Socket::connected() {
  if (!is_ready(POLLOUT)) return false;
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(descriptor_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error) throw_unreachable(error);
  return true;
}

Address Socket::local_address() const {
  Address address{};
  socklen_t size = sizeof address;
  ::getsockname(descriptor_.get(), &address.any, &size);
  return address;
}

std::size_t Socket::write(std::span<const iovec> parts, std::span<std::byte> control, int flags) {
  if (was_full_ && !is_ready(POLLOUT)) return 0;
  const msghdr message = message_of(parts, control);
  const ssize_t written = ::sendmsg(descriptor_.get(), &message, MSG_NOSIGNAL | flags);
  was_full_ = written < 0;
  if (written >= 0) return static_cast<std::size_t>(written);
  const int error = errno;
  if (is_transient(error)) return 0;
  if (error == EPIPE || error == ECONNRESET) throw_closed();
  throw system_error(error, "cannot send to " + peer_name_, check_link);
}

std::size_t Socket::read(std::span<const iovec> parts, std::span<std::byte> control) {
  if (was_empty_ && !is_ready(POLLIN)) return 0;
  msghdr message = message_of(parts, control);
  const ssize_t count = ::recvmsg(descriptor_.get(), &message, 0);
  was_empty_ = count < static_cast<ssize_t>(parts.front().iov_len);
  if (count > 0) return static_cast<std::size_t>(count);
  const int error = errno;
  if (count == 0 || error == ECONNRESET) {
    closed_ = true;
  } else if (!is_transient(error)) {
    throw system_error(error, "cannot receive from " + peer_name_, check_link);
  }
  return 0;
}

bool Socket::write_part(std::span<const std::byte> value, std::size_t& done) {
  if (done < value.size()) {
    const iovec rest{const_cast<std::byte*>(value.data() + done), value.size() - done};
    done += write({&rest, 1});
  }
  return done == value.size();
}

bool Socket::read_part(std::span<std::byte> value, std::size_t& done) {
  if (done < value.size()) {
    const iovec rest{value.data() + done, value.size() - done};
    done += read({&rest, 1});
  }
  return done == value.size();
}

void Socket::throw_closed() const {
  throw Error{
      abi::Result::remote_error,
      peer_name_ +
          " closed the connection. It has failed or been killed; look for the job's first error."};
}

void Socket::throw_unreachable(int error) const {
  throw system_error(error, "cannot connect to " + peer_name_,
                     "Set NCCL_SOCKET_IFNAME to an interface on which all hosts reach each other.");
}

}  // namespace fabscope::plugin
