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

/// The IP interfaces that are up and pass NCCL_SOCKET_IFNAME. With no filter, the fastest ones, and
/// loopback or a container bridge only if there is nothing else. Throws if there are none.
std::vector<Interface> find_interfaces(const TransportSettings& settings);

/// Whether any interface of this host has the address. Traffic to it then never reaches a port.
bool is_own_address(const Address& address);

}  // namespace fabscope::plugin
