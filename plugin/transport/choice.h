#pragma once

#include "plugin/settings.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

/// Opens the transport that the settings name. "auto" is verbs on a host that has RDMA ports, and
/// TCP on any other.
std::unique_ptr<Transport> open_transport(const TransportSettings& settings);

/// `fallback_reason` says why verbs was passed over, if it was, for the trace.
std::unique_ptr<Transport> open_tcp(const TransportSettings& settings,
                                    const std::string& fallback_reason);

/// RoCEv2 and InfiniBand, on the chosen ports. Throws unless all of them can be used, saying why.
std::unique_ptr<Transport> open_verbs(const TransportSettings& settings, PortChoice ports);

}  // namespace fabscope::plugin
