#pragma once

#include <vector>

#include "plugin/settings.h"
#include "plugin/transport/socket.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

struct Interface {
  Device device;
  Address address;
};

struct Interfaces {
  PortChoice choice;
  std::vector<Interface> chosen;  ///< One for each rail.
};

/// The fabric's, among the IP interfaces that have an address. Throws if there are none, or one has
/// no link.
Interfaces find_interfaces(const TransportSettings& settings);

/// Where other hosts reach this one to set connections up: on the interface that NCCL takes for
/// that. Throws if there is none.
Address setup_address(const TransportSettings& settings);

/// Whether any interface of this host has the address. Traffic to it then never reaches a port.
bool is_own_address(const Address& address);

}  // namespace fabscope::plugin
