#include "plugin/transport/rendezvous.h"

#include <fmt/format.h>
#include <sys/random.h>

#include <cerrno>
#include <cstring>

#include "plugin/error.h"

namespace fabscope::plugin {
namespace {

static_assert(sizeof(Invitation) <= sizeof(Handle));

/// Callers that have not greeted yet. Beyond this the oldest is dropped.
constexpr std::size_t max_strangers = 64;

std::uint64_t random_number() {
  std::uint64_t value = 0;
  if (::getrandom(&value, sizeof value, 0) != sizeof value) {
    throw system_error(errno, "cannot draw a connection token");
  }
  return value;
}

std::string peer_name(int rank, const Address& address) {
  return rank < 0 ? address.host() : fmt::format("rank {} ({})", rank, address.host());
}

}  // namespace

Invitation Invitation::from(const Handle& handle, Protocol protocol) {
  Invitation invitation{};
  std::memcpy(&invitation, handle.data(), sizeof invitation);
  if (invitation.protocol == protocol) return invitation;
  throw Error{abi::Result::invalid_usage,
              "the peer uses another transport or another release of fabscope. Use one release, "
              "and set FABSCOPE_TRANSPORT alike on every host."};
}

Acceptor::Acceptor(Protocol protocol, const Address& local, int rank, const std::string& congestion,
                   Handle& handle)
    : socket_{Socket::listen(local, congestion)},
      invitation_{protocol, random_number(), random_number(), socket_.local_address(), rank} {
  handle = {};
  std::memcpy(handle.data(), &invitation_, sizeof invitation_);
}

std::optional<Caller> Acceptor::poll() {
  // One at a time, so that each is heard before a crowd can push it out.
  if (std::optional<Socket> socket = socket_.accept()) {
    if (strangers_.size() == max_strangers) strangers_.pop_front();
    strangers_.push_back({std::move(*socket)});
  }
  for (auto next = strangers_.begin(); next != strangers_.end();) {
    const auto stranger = next++;
    if (!hear(*stranger)) continue;
    const bool greeted = stranger->bytes_read == sizeof(Greeting);
    Caller caller{std::move(stranger->socket), stranger->greeting};
    strangers_.erase(stranger);
    if (greeted && caller.greeting.token == invitation_.token &&
        caller.greeting.flow < caller.greeting.flows) {
      caller.socket.set_peer_name(peer_name(caller.greeting.rank, caller.greeting.address));
      return caller;
    }
  }
  return std::nullopt;
}

bool Acceptor::hear(Stranger& stranger) try {
  return stranger.socket.read_part(writable_bytes_of(stranger.greeting), stranger.bytes_read) ||
         stranger.socket.closed();
} catch (const Error&) {
  return true;  // A stranger's trouble is not the job's.
}

Call::Call(const Invitation& invitation, const Address& local, int rank, int flow, int flows,
           const std::string& congestion)
    : socket_{Socket::connect(local, invitation.address, congestion)},
      greeting_{invitation.token, rank, static_cast<std::uint16_t>(flow),
                static_cast<std::uint16_t>(flows), local} {
  socket_.set_peer_name(peer_name(invitation.rank, invitation.address));
}

bool Call::poll() {
  connected_ = connected_ || socket_.connected();
  return connected_ && socket_.write_part(bytes_of(greeting_), bytes_written_);
}

}  // namespace fabscope::plugin
