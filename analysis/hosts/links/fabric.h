// What the test of every link needs of a fabric, real or simulated.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace fabscope::links {

inline constexpr int none = -1;

/// One end of a cable. What is not known is empty.
struct End {
  std::string name{}, port{};  ///< Of a switch, or of a host and its NIC.
  std::string address{};
};

struct Nic {
  End end;
  int rank = 0, rail = 0;
  std::string interface = {}, pci = {};
  double line_rate = 0, predicted_rate = 0;  ///< Bit/s, the second of payload; 0 if not known.
  double port_rate = 0;                      ///< What the port itself reports; 0 if nothing.
  End neighbour{};                           ///< By LLDP.
  /// What its module and its FEC counters tell, by the key that the JSON has.
  std::map<std::string, std::string> texts{};
  std::map<std::string, double> numbers{};
};

/// From one NIC to another. The label sets its source port, and so its path under ECMP.
struct Flow {
  int from, to, label;
  int hops = none;  ///< How many routers lie between them, if that is known.
};

/// A switch on a path: its address, or else its name and the cable that leads to it.
struct Hop {
  End end;
  std::string previous_port{};
};

struct Path {
  std::vector<Hop> hops{};  ///< As far as they answered.
  int length = none;
};

struct Delivery {
  double bits_per_s = 0;
  double packets = 0, retransmissions = 0;
};

/// Of probes to a flow's second hop, which cross only its leaf's uplink.
struct Echo {
  double delay_s = 0;  ///< Beyond that of the first hop.
  int lost = 0;
};

struct Round {
  std::vector<Delivery> deliveries;
  std::vector<Echo> echoes;
};

class Fabric {
 public:
  virtual ~Fabric() = default;

  [[nodiscard]] virtual std::vector<Nic> nics() = 0;
  /// False where the destination alone decides a path, as on InfiniBand.
  [[nodiscard]] virtual bool routes_by_label() const = 0;
  virtual std::vector<Path> trace(const std::vector<Flow>& flows) = 0;
  /// Sends the flows together, as fast as they go, and meanwhile probes the paths of `echoes`. A
  /// NIC sends one flow at most, and receives one.
  virtual Round run(const std::vector<Flow>& flows, const std::vector<Flow>& echoes) = 0;
};

}  // namespace fabscope::links
