// Learns paths by probes of limited TTL, which bear a flow's own addresses and ports.
#pragma once

#include "analysis/hosts/links/fabric.h"
#include "workloads/core/units.h"

namespace fabscope::links {

/// From one NIC's IPv4 address. It needs no privilege.
class Prober {
 public:
  struct Target {
    std::string address;
    int label;
    int hops = none;
  };

  Prober(std::string address, std::string interface, bool is_tcp)
      : address_{std::move(address)}, interface_{std::move(interface)}, is_tcp_{is_tcp} {}

  /// No such probe gets past the last switch. Others, to ports that nothing uses, find how many
  /// switches there are.
  [[nodiscard]] std::vector<Path> trace(const std::vector<Target>& targets) const;
  [[nodiscard]] double delay_s(const Target& target, Seconds patience) const;
  [[nodiscard]] int lost(const Target& target) const;

 private:
  struct Probe {
    const std::string* to;
    std::uint16_t source_port, port;
    bool is_tcp;
  };
  struct Answer {
    std::string from{};  ///< Empty if there was none.
    bool has_arrived = false, is_expired = false;
    double round_trip_s = 0;
  };

  [[nodiscard]] Probe probe_for(const Target& target) const;
  /// Sends them together, and waits for all answers.
  [[nodiscard]] std::vector<Answer> ask(const std::vector<Probe>& probes, int ttl,
                                        Seconds patience) const;
  [[nodiscard]] int distance_to(const std::string& address) const;

  std::string address_, interface_;
  bool is_tcp_;
};

}  // namespace fabscope::links
