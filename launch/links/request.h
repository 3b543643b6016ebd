// What `fabscope accept` asks of `fabscope-links`, in a file, and what its ranks tell each other.
#pragma once

#include <nlohmann/json.hpp>

#include "analysis/hosts/links/survey.h"

namespace fabscope::links {

struct Request {
  struct Host {
    std::string name, own_name;  ///< In the host file, and as it calls itself.
    int first_rank;
    std::string lab_namespace{}, lldp_socket{};
  };

  std::vector<Host> hosts;
  Survey::Settings settings;
  std::string transport;
  double line_rate, duration_s;
  std::string out;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(End, name, port, address)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Nic, end, rank, rail, interface, pci, line_rate, predicted_rate,
                                   port_rate, neighbour, texts, numbers)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hop, end, previous_port)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Path, hops, length)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Delivery, bits_per_s, packets, retransmissions)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Echo, delay_s, lost)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PlannedCable, ends, rate)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Marks, link_of_predicted, link_of_peers, link_loss)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Survey::Settings, marks, cabling, max_flows)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request::Host, name, own_name, first_rank, lab_namespace,
                                   lldp_socket)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request, hosts, settings, transport, line_rate, duration_s, out)

}  // namespace fabscope::links
