// Set-up runs over a socket: the sender proposes, the receiver answers with its own address, and
// the sender confirms, with the address of its ring.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "plugin/transport/choice.h"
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

void check(const QueuePairsAddress& address, std::uint32_t depth, const Socket& from) {
  if (address.count >= 1 && address.count <= max_queue_pairs && depth >= 1 && depth <= max_sends &&
      address.mtu >= IBV_MTU_256 && address.mtu <= IBV_MTU_4096) {
    return;
  }
  throw Error{abi::Result::remote_error,
              from.peer_name() +
                  " sent a malformed address. Check that every host runs the same fabscope."};
}

Error unmet(const char* requirement, const std::string& why) {
  return {
      abi::Result::invalid_usage,
      fmt::format(
          "{} is required, but {} Choose other ports with NCCL_IB_HCA, or drop the requirement.",
          requirement, why)};
}

QueuePairs make_qps(Port& port, const QueuePairs::Shape& shape) {
  QueuePairs qps{port, shape};
  if (port.settings().required.hardware_timestamps && !qps.stamps_refusal().empty()) {
    throw unmet("hardware-timestamps", qps.stamps_refusal());
  }
  return qps;
}

/// Before a job starts, as far as that can be known.
void check_requirements(Port& port) {
  const Requirements& required = port.settings().required;
  if (required.gpudirect && !port.device().peer_memory && !port.device().dma_buf) {
    throw unmet("gpudirect",
                port.name() + " takes no DMA-BUF, and nvidia-peermem does not serve it.");
  }
  if (required.hardware_timestamps) make_qps(port, sending_shape(1, 1));
}

class VerbsListener final : public Listener {
 public:
  VerbsListener(Acceptor acceptor, Port& port, int device)
      : acceptor_{std::move(acceptor)}, port_{port}, device_{device} {}

  std::unique_ptr<Receiver> poll() override {
    if (!talk_) {
      std::optional<Caller> caller = acceptor_.poll();
      if (!caller) return nullptr;
      talk_.emplace(Talk{std::move(*caller)});
    }
    Socket& socket = talk_->caller.socket;
    if (!talk_->proposal.read(socket)) return nullptr;
    const Proposal& proposal = talk_->proposal.value;
    if (!talk_->qps) {
      check(proposal.address, proposal.depth, socket);
      QueuePairs::Service service = proposal.service;
      if (const int own = port_.settings().verbs.offer_traffic_class; own >= 0) {
        service.traffic_class = static_cast<std::uint8_t>(own);
      }
      talk_->qps = make_qps(port_, receiving_shape(proposal.address.count, proposal.depth));
      talk_->qps->connect(proposal.address, service, socket.peer_name());
      talk_->answer.value = talk_->qps->address();
    }
    if (!talk_->answer.write(socket) || !talk_->confirmation.read(socket)) return nullptr;
    const ConnectionFacts facts = talk_->qps->facts({.pair = acceptor_.invitation().pair,
                                                     .peer = talk_->caller.greeting.rank,
                                                     .device = device_});
    auto receiver = make_verbs_receiver(facts, std::move(*talk_->qps), proposal.depth,
                                        talk_->confirmation.value, std::move(socket));
    talk_.reset();
    return receiver;
  }

 private:
  struct Talk {
    Caller caller;
    Exchanged<Proposal> proposal{};
    std::optional<QueuePairs> qps{};
    Exchanged<QueuePairsAddress> answer{};
    Exchanged<Confirmation> confirmation{};
  };

  Acceptor acceptor_;
  Port& port_;
  int device_;
  std::optional<Talk> talk_;
};

class VerbsDialer final : public Dialer {
 public:
  VerbsDialer(const Invitation& invitation, Call call, Port& port, int device,
              QueuePairs::Service service)
      : known_{.pair = invitation.pair, .peer = invitation.rank, .device = device},
        call_{std::move(call)},
        qps_{make_qps(port, sending_shape(port.settings().verbs.queue_pairs, qp_depth(port)))},
        proposal_{{qps_.address(), service, qp_depth(port)}} {}

  std::unique_ptr<Sender> poll() override {
    Socket& socket = call_.socket();
    if (!call_.poll() || !proposal_.write(socket) || !answer_.read(socket)) return nullptr;
    const std::uint32_t depth = proposal_.value.depth;
    check(answer_.value, depth, socket);
    qps_.connect(answer_.value, proposal_.value.service, socket.peer_name());
    const ConnectionFacts facts = qps_.facts(known_);
    return make_verbs_sender(facts, std::move(qps_), depth, std::move(socket));
  }

 private:
  ConnectionFacts known_;
  Call call_;
  QueuePairs qps_;
  Exchanged<Proposal> proposal_;
  Exchanged<QueuePairsAddress> answer_;
};

class VerbsTransport final : public Transport {
 public:
  VerbsTransport(TransportSettings settings, PortChoice choice)
      : settings_{std::move(settings)},
        choice_{std::move(choice)},
        ports_{Port::open(choice_.rails, settings_)},
        address_{setup_address(settings_)} {
    for (const auto& port : ports_) {
      check_requirements(*port);
      devices_.push_back(port->device());
    }
  }

  [[nodiscard]] const char* name() const override { return "verbs"; }
  [[nodiscard]] const std::vector<Device>& devices() const override { return devices_; }
  [[nodiscard]] const PortChoice& ports() const override { return choice_; }
  [[nodiscard]] std::map<std::string, std::string> attributes() const override {
    std::vector<std::string> gids;
    gids.reserve(ports_.size());
    for (const auto& port : ports_) {
      gids.push_back(fmt::format("{} {} GID {}{}", port->name(),
                                 port->is_roce() ? "RoCE" : "InfiniBand", port->gid().index,
                                 port->regions().data_direct_path().empty() ? "" : " Data Direct"));
    }
    return {{"verbs_ports", fmt::to_string(fmt::join(gids, ", "))},
            {"relaxed_ordering", ports_.front()->regions().relaxes_ordering() ? "asked" : "off"},
            {"ignored_settings", fmt::to_string(fmt::join(settings_.verbs.ignored, ", "))}};
  }

  void set_flow_label(int label) override { settings_.verbs.flow_label = label; }

  std::unique_ptr<Listener> listen(int device, int rank, Handle& handle) override {
    return std::make_unique<VerbsListener>(Acceptor{Protocol::verbs, address_, rank, "", handle},
                                           *ports_[device], device);
  }

  std::unique_ptr<Dialer> dial(int device, int rank, const Handle& handle,
                               int traffic_class) override {
    const Invitation invitation = Invitation::from(handle, Protocol::verbs);
    Port& port = *ports_[device];
    // The application's wish is a traffic class on RoCE and a service level on InfiniBand.
    const auto choose = [&](int own, bool takes_wish) {
      return static_cast<std::uint8_t>(std::max(0, own < 0 && takes_wish ? traffic_class : own));
    };
    const QueuePairs::Service service{choose(settings_.verbs.traffic_class, port.is_roce()),
                                      choose(settings_.verbs.service_level, !port.is_roce())};
    return std::make_unique<VerbsDialer>(invitation, Call{invitation, address_, rank, 0, 1, ""},
                                         port, device, service);
  }

 private:
  TransportSettings settings_;
  PortChoice choice_;
  std::vector<std::unique_ptr<Port>> ports_;
  Address address_;
  std::vector<Device> devices_;
};

}  // namespace

std::unique_ptr<Transport> open_verbs(const TransportSettings& settings, PortChoice ports) {
  if (ports.rails.empty()) {
    throw Error{abi::Result::invalid_usage,
                fmt::format("no RDMA port can be used: {}. Correct NCCL_IB_HCA, or for a vendor's "
                            "NICs give --transport wrap.",
                            ports.left_out_text())};
  }
  if (const std::string problem = ports.problem(); !problem.empty()) {
    throw Error{abi::Result::invalid_usage, problem};
  }
  return std::make_unique<VerbsTransport>(settings, std::move(ports));
}

}  // namespace fabscope::plugin
