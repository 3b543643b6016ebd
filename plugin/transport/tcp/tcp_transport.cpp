#include <fmt/format.h>

#include <algorithm>

#include "plugin/error.h"
#include "plugin/transport/choice.h"
#include "plugin/transport/interfaces.h"
#include "plugin/transport/rendezvous.h"
#include "plugin/transport/tcp/socket_stamps.h"
#include "plugin/transport/tcp/tcp_connection.h"

namespace fabscope::plugin {
namespace {

/// The host's own choice, except BBR: it paces below the link's rate, which would be read as a
/// slow fabric.
std::string choose_congestion_control(const std::string& wanted) {
  if (wanted.empty()) {
    const bool is_bbr = Socket::congestion_control("").starts_with("bbr");
    return Socket::congestion_control(is_bbr ? "cubic" : "");
  }
  if (Socket::congestion_control(wanted) == wanted) return wanted;
  throw Error{abi::Result::invalid_usage,
              fmt::format("FABSCOPE_TCP_CONGESTION={} is not allowed here. Choose from `sysctl "
                          "net.ipv4.tcp_allowed_congestion_control`.",
                          wanted)};
}

/// One flow is received on one core, which is good for about 25 Gbit/s. On loopback and slower
/// links more sockets only add system calls.
int sockets_for(const Device& device) {
  constexpr std::int64_t per_socket = 25'000'000'000;
  return static_cast<int>(
      std::clamp<std::int64_t>(device.line_rate_bits_per_s.value_or(0) / per_socket, 1, 4));
}

class TcpListener final : public Listener {
 public:
  TcpListener(Acceptor acceptor, int device, Stamps stamps)
      : acceptor_{std::move(acceptor)}, device_{device}, stamps_{stamps} {}

  std::unique_ptr<Receiver> poll() override {
    while (std::optional<Caller> caller = acceptor_.poll()) callers_.push_back(std::move(*caller));
    if (callers_.empty() || callers_.size() < callers_.front().greeting.flows) return nullptr;

    std::ranges::sort(callers_, {}, [](const Caller& caller) { return caller.greeting.flow; });
    const Greeting& greeting = callers_.front().greeting;
    const ConnectionFacts facts{.pair = acceptor_.invitation().pair,
                                .peer = greeting.rank,
                                .device = device_,
                                .flows = greeting.flows,
                                .local = is_own_address(greeting.address),
                                .stamps = stamps_};
    std::vector<Socket> flows;
    flows.reserve(callers_.size());
    for (Caller& caller : callers_) flows.push_back(std::move(caller.socket));
    callers_.clear();
    return make_tcp_receiver(facts, std::move(flows));
  }

 private:
  Acceptor acceptor_;
  int device_;
  Stamps stamps_;
  std::vector<Caller> callers_;
};

class TcpDialer final : public Dialer {
 public:
  TcpDialer(const ConnectionFacts& facts, std::vector<Call> calls)
      : facts_{facts}, calls_{std::move(calls)} {}

  std::unique_ptr<Sender> poll() override {
    if (std::ranges::count_if(calls_, &Call::poll) < std::ssize(calls_)) return nullptr;
    std::vector<Socket> flows;
    flows.reserve(calls_.size());
    for (Call& call : calls_) flows.push_back(std::move(call.socket()));
    return make_tcp_sender(facts_, std::move(flows));
  }

 private:
  ConnectionFacts facts_;
  std::vector<Call> calls_;
};

class TcpTransport final : public Transport {
 public:
  TcpTransport(const TransportSettings& settings, std::string fallback_reason)
      : sockets_{settings.tcp_sockets},
        stamps_{settings.timestamps && has_socket_stamps() ? Stamps::kernel : Stamps::none},
        congestion_{choose_congestion_control(settings.tcp_congestion)},
        fallback_reason_{std::move(fallback_reason)},
        interfaces_{find_interfaces(settings)} {
    for (const Interface& found : interfaces_.chosen) {
      devices_.push_back(found.device);
      devices_.back().force_flush = settings.force_flush;
      devices_.back().counters.with_tcp = true;
      if (stamps_ == Stamps::kernel) devices_.back().clock = socket_stamp_clock();
    }
  }

  [[nodiscard]] const char* name() const override { return "tcp"; }
  [[nodiscard]] const std::vector<Device>& devices() const override { return devices_; }
  [[nodiscard]] const PortChoice& ports() const override { return interfaces_.choice; }
  [[nodiscard]] std::map<std::string, std::string> attributes() const override {
    return {{"tcp_congestion", congestion_}, {"transport_fallback", fallback_reason_}};
  }

  void set_flow_label(int label) override {
    for (Interface& each : interfaces_.chosen) each.address.v4.sin_port = htons(tcp_port_of(label));
  }

  std::unique_ptr<Listener> listen(int device, int rank, Handle& handle) override {
    return std::make_unique<TcpListener>(
        Acceptor{Protocol::tcp, interfaces_.chosen[device].address, rank, congestion_, handle},
        device, stamps_);
  }

  std::unique_ptr<Dialer> dial(int device, int rank, const Handle& handle,
                               int /*traffic_class*/) override {
    const Invitation invitation = Invitation::from(handle, Protocol::tcp);
    const Address& local = interfaces_.chosen[device].address;
    const ConnectionFacts facts{.pair = invitation.pair,
                                .peer = invitation.rank,
                                .device = device,
                                .flows = sockets_ ? sockets_ : sockets_for(devices_[device]),
                                .local = is_own_address(invitation.address),
                                .stamps = stamps_};
    std::vector<Call> calls;
    calls.reserve(facts.flows);
    for (int flow = 0; flow < facts.flows; ++flow) {
      calls.emplace_back(invitation, local, rank, flow, facts.flows, congestion_);
    }
    return std::make_unique<TcpDialer>(facts, std::move(calls));
  }

 private:
  int sockets_;
  Stamps stamps_;
  std::string congestion_;
  std::string fallback_reason_;
  Interfaces interfaces_;
  std::vector<Device> devices_;
};

}  // namespace

std::unique_ptr<Transport> open_tcp(const TransportSettings& settings,
                                    const std::string& fallback_reason) {
  return std::make_unique<TcpTransport>(settings, fallback_reason);
}

}  // namespace fabscope::plugin
