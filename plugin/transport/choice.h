#pragma once

#include "plugin/settings.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

/// Opens the transport that the settings name. "auto" is verbs on a host that has RDMA ports, and
/// TCP on any other.
std::unique_ptr<Transport> open_transport(const TransportSettings& settings);

}  // namespace fabscope::plugin
