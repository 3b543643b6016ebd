#pragma once

#include "plugin/settings.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

/// Opens the transport that the settings name. "auto" is verbs if a port is active, or else TCP.
std::unique_ptr<Transport> open_transport(const TransportSettings& settings);

}  // namespace fabscope::plugin
