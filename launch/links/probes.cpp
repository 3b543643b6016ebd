#include "launch/links/probes.h"

#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <linux/errqueue.h>
#include <netinet/ip_icmp.h>
#include <poll.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "plugin/os/clock.h"
#include "plugin/os/descriptor.h"
#include "plugin/transport/transport.h"

namespace fabscope::links {
namespace {

constexpr int max_hops = 7;
constexpr std::uint16_t roce_port = 4791, traceroute_port = 33434;
/// Switches answer only so many probes a second, so each try waits longer.
constexpr std::array<Seconds, 3> waits{Seconds{0.04}, Seconds{0.12}, Seconds{0.4}};

sockaddr_in socket_address(const std::string& address, std::uint16_t port) {
  sockaddr_in all{AF_INET, htons(port)};
  ::inet_pton(AF_INET, address.c_str(), &all.sin_addr);
  return all;
}

/// The kernel queues the ICMP error that a packet caused, with its sender's address.
struct IcmpError {
  sock_extended_err error;
  sockaddr_in sender;
};

IcmpError read_error(int socket) {
  alignas(cmsghdr) std::array<char, 256> control{};
  msghdr message{.msg_control = control.data(), .msg_controllen = control.size()};
  IcmpError found{};
  if (::recvmsg(socket, &message, MSG_ERRQUEUE) >= 0 && CMSG_FIRSTHDR(&message))
    std::memcpy(&found, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof found);
  return found;
}

}  // namespace

Prober::Probe Prober::probe_for(const Target& target) const {
  const std::uint16_t port = plugin::tcp_port_of(target.label);
  return is_tcp_
             ? Probe{&target.address, port, port, true}
             : Probe{&target.address, ibv_flow_label_to_udp_sport(target.label), roce_port, false};
}

std::vector<Prober::Answer> Prober::ask(const std::vector<Probe>& probes, int ttl,
                                        Seconds patience) const {
  std::vector<Descriptor> sockets;
  std::vector<pollfd> open;
  const std::int64_t start_ns = monotonic_ns();
  for (const Probe& probe : probes) {
    const int kind = (probe.is_tcp ? SOCK_STREAM : SOCK_DGRAM) | SOCK_NONBLOCK | SOCK_CLOEXEC;
    const int fd = sockets.emplace_back(::socket(AF_INET, kind, 0)).get(), yes = 1;
    ::setsockopt(fd, IPPROTO_IP, IP_TTL, &ttl, sizeof ttl);
    ::setsockopt(fd, IPPROTO_IP, IP_RECVERR, &yes, sizeof yes);
    ::setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, interface_.data(), interface_.size());
    const sockaddr_in own = socket_address(address_, probe.source_port),
                      peer = socket_address(*probe.to, probe.port);
    const bool is_sent =
        ::bind(fd, reinterpret_cast<const sockaddr*>(&own), sizeof own) == 0 &&
        (::connect(fd, reinterpret_cast<const sockaddr*>(&peer), sizeof peer) == 0 ||
         errno == EINPROGRESS) &&
        (probe.is_tcp || ::send(fd, "", 0, 0) == 0);
    open.push_back({is_sent ? fd : -1, 0, 0});  // Errors are always reported.
  }
  std::vector<Answer> answers(probes.size());
  while (std::ranges::any_of(open, [](const pollfd& each) { return each.fd >= 0; })) {
    const std::int64_t left_ms = (start_ns + to_ns(patience) - monotonic_ns()) / 1'000'000;
    if (left_ms < 0 || ::poll(open.data(), open.size(), static_cast<int>(left_ms) + 1) == 0) break;
    for (std::size_t i = 0; i < open.size(); ++i) {
      if (open[i].fd < 0 || open[i].revents == 0) continue;
      const auto [error, sender] = read_error(std::exchange(open[i].fd, -1));
      if (error.ee_origin != SO_EE_ORIGIN_ICMP) continue;
      std::array<char, INET_ADDRSTRLEN> text{};
      answers[i] = {::inet_ntop(AF_INET, &sender.sin_addr, text.data(), text.size()),
                    error.ee_type == ICMP_DEST_UNREACH && error.ee_code == ICMP_PORT_UNREACH,
                    error.ee_type == ICMP_TIME_EXCEEDED,
                    from_ns(monotonic_ns() - start_ns).count()};
    }
  }
  return answers;
}

int Prober::distance_to(const std::string& address) const {
  std::vector<Probe> probes;
  for (std::uint16_t port = traceroute_port; probes.size() < 5; ++port)
    probes.push_back({&address, 0, port, false});
  for (int ttl = 1; ttl <= max_hops + 1; ++ttl) {
    const std::vector<Answer> answers = ask(probes, ttl, waits[1]);
    if (std::ranges::any_of(answers, &Answer::has_arrived)) return ttl - 1;
    if (std::ranges::none_of(answers, &Answer::is_expired)) break;
  }
  return none;
}

std::vector<Path> Prober::trace(const std::vector<Target>& targets) const {
  std::vector<Path> paths;
  std::map<std::string, int> distances;
  for (const Target& target : targets) {
    const auto [known, is_new] = distances.try_emplace(target.address, target.hops);
    if (is_new && target.hops == none) known->second = distance_to(target.address);
    paths.push_back({{}, known->second});
  }
  for (int ttl = 1; ttl <= max_hops; ++ttl) {
    for (const Seconds wait : waits) {
      std::vector<Probe> probes;
      std::vector<Path*> asked;
      for (std::size_t i = 0; i < targets.size(); ++i) {
        // With no length, a path between two leaves has three switches at least.
        if (std::ssize(paths[i].hops) != ttl - 1 ||
            ttl > (paths[i].length == none ? 3 : paths[i].length))
          continue;
        probes.push_back(probe_for(targets[i]));
        asked.push_back(&paths[i]);
      }
      for (std::size_t i = 0; const Answer& answer : ask(probes, ttl, wait)) {
        // A switch that has no route onwards says that instead, and again for any higher TTL.
        std::vector<Hop>& hops = asked[i++]->hops;
        if (answer.is_expired || (!hops.empty() && !answer.from.empty() && !answer.has_arrived &&
                                  answer.from != hops.back().end.address))
          hops.push_back({{.address = answer.from}});
      }
    }
  }
  return paths;
}

double Prober::delay_s(const Target& target, Seconds patience) const {
  double least_s = HUGE_VAL;
  const std::int64_t end_ns = monotonic_ns() + to_ns(patience);
  for (int i = 0; i < 5 && monotonic_ns() < end_ns; ++i) {
    const Answer first = ask({probe_for(target)}, 1, patience)[0],
                 second = ask({probe_for(target)}, 2, patience)[0];
    if (first.is_expired && second.is_expired)
      least_s = std::min(least_s, second.round_trip_s - first.round_trip_s);
  }
  return std::isfinite(least_s) ? least_s : 0;
}

int Prober::lost(const Target& target) const {
  constexpr int probes = 2000, enough = 20;
  int lost = 0;
  for (int i = 0; i < probes && lost < enough; ++i)
    lost += !ask({probe_for(target)}, 2, waits[0])[0].is_expired;
  return lost;
}

}  // namespace fabscope::links
