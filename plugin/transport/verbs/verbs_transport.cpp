// Set-up runs over a socket: the sender gives its queue pair's address, the receiver answers with
// its own, and the sender confirms, so that no offer leaves before there is someone to take it.
#include "plugin/transport/verbs/verbs_transport.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "plugin/transport/interfaces.h"
#include "plugin/transport/rendezvous.h"
#include "plugin/transport/verbs/verbs_connection.h"

namespace fabscope::plugin {
namespace {

/// A value of the handshake, with how much of it has moved.
template <typename T>
struct Exchanged {
  T value{};
  std::size_t bytes = 0;

  bool write(Socket& socket) { return socket.write_part(bytes_of(value), bytes); }
  bool read(Socket& socket) {
    const bool whole = socket.read_part(writable_bytes_of(value), bytes);
    if (!whole && socket.closed()) socket.throw_closed();
    return whole;
  }
};

ConnectionFacts facts_of(std::uint64_t pair, int peer, int device, const QueuePairAddress& ours,
                         const QueuePairAddress& theirs) {
  return {.pair = pair,
          .peer = peer,
          .device = device,
          .queue_pair = static_cast<int>(ours.number),
          .local = std::ranges::equal(ours.gid.raw, theirs.gid.raw)};
}

class VerbsListener final : public Listener {
 public:
  VerbsListener(Door door, Port& port, int device, const TransportSettings& settings)
      : door_{std::move(door)}, port_{port}, device_{device}, settings_{settings} {}

  std::unique_ptr<Receiver> poll() override {
    if (!caller_) caller_ = door_.poll();
    if (!caller_ || !theirs_.read(caller_->socket)) return nullptr;
    Socket& socket = caller_->socket;
    if (!pair_) {
      pair_.emplace(port_, receiving_shape);
      pair_->connect(theirs_.value, settings_, socket.peer_name());
      ours_.value = pair_->address(theirs_.value.traffic_class);
    }
    if (!ours_.write(socket) || !confirmation_.read(socket)) return nullptr;
    auto receiver = make_verbs_receiver(facts_of(door_.invitation().pair, caller_->greeting.rank,
                                                 device_, ours_.value, theirs_.value),
                                        std::move(*pair_), std::move(socket), settings_);
    caller_.reset();
    pair_.reset();
    theirs_ = ours_ = {};
    confirmation_ = {};
    return receiver;
  }

 private:
  Door door_;
  Port& port_;
  int device_;
  const TransportSettings& settings_;
  std::optional<Caller> caller_;
  std::optional<QueuePair> pair_;
  Exchanged<QueuePairAddress> theirs_;
  Exchanged<QueuePairAddress> ours_;
  Exchanged<std::byte> confirmation_;
};

class VerbsDialer final : public Dialer {
 public:
  VerbsDialer(const Invitation& invitation, Call call, Port& port, int device,
              std::uint8_t traffic_class, const TransportSettings& settings)
      : invitation_{invitation},
        call_{std::move(call)},
        device_{device},
        settings_{settings},
        pair_{port, sending_shape},
        ours_{pair_.address(traffic_class)} {}

  std::unique_ptr<Sender> poll() override {
    Socket& socket = call_.socket();
    if (!call_.poll() || !ours_.write(socket) || !theirs_.read(socket)) return nullptr;
    if (!std::exchange(connected_, true)) {
      pair_.connect(theirs_.value, settings_, socket.peer_name());
    }
    if (!confirmation_.write(socket)) return nullptr;
    return make_verbs_sender(
        facts_of(invitation_.pair, invitation_.rank, device_, ours_.value, theirs_.value),
        std::move(pair_), std::move(socket));
  }

 private:
  Invitation invitation_;
  Call call_;
  int device_;
  const TransportSettings& settings_;
  QueuePair pair_;
  bool connected_ = false;
  Exchanged<QueuePairAddress> ours_;
  Exchanged<QueuePairAddress> theirs_;
  Exchanged<std::byte> confirmation_;
};

class VerbsTransport final : public Transport {
 public:
  explicit VerbsTransport(const TransportSettings& settings)
      : settings_{settings},
        ports_{Port::find(settings)},
        address_{find_interfaces(settings.interfaces).front().address} {
    for (const auto& port : ports_) devices_.push_back(port->device());
  }

  [[nodiscard]] const char* name() const override { return "verbs"; }
  [[nodiscard]] const std::vector<Device>& devices() const override { return devices_; }
  [[nodiscard]] std::map<std::string, std::string> attributes() const override {
    std::vector<std::string> gids;
    for (const auto& port : ports_) {
      gids.push_back(fmt::format("{} {} GID {}", port->name(),
                                 port->is_roce() ? "RoCE" : "InfiniBand", port->gid_index()));
    }
    return {{"verbs_ports", fmt::to_string(fmt::join(gids, ", "))}};
  }

  std::unique_ptr<Listener> listen(int device, int rank, Handle& handle) override {
    return std::make_unique<VerbsListener>(Door{Protocol::verbs, address_, rank, "", handle},
                                           *ports_[device], device, settings_);
  }

  std::unique_ptr<Dialer> dial(int device, int rank, const Handle& handle,
                               int traffic_class) override {
    const Invitation invitation = Invitation::from(handle, Protocol::verbs);
    const int chosen = settings_.traffic_class >= 0 ? settings_.traffic_class : traffic_class;
    return std::make_unique<VerbsDialer>(invitation, Call{invitation, address_, rank, 0, 1, ""},
                                         *ports_[device], device,
                                         static_cast<std::uint8_t>(std::max(chosen, 0)), settings_);
  }

 private:
  TransportSettings settings_;
  std::vector<std::unique_ptr<Port>> ports_;
  Address address_;
  std::vector<Device> devices_;
};

}  // namespace

std::unique_ptr<Transport> open_verbs(const TransportSettings& settings) {
  return std::make_unique<VerbsTransport>(settings);
}

}  // namespace fabscope::plugin
