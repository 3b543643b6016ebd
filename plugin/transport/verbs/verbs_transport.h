#pragma once

#include "plugin/settings.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

/// RoCEv2 and InfiniBand, on the chosen ports. Throws unless all of them can be used, saying why.
std::unique_ptr<Transport> open_verbs(const TransportSettings& settings, PortChoice ports);

}  // namespace fabscope::plugin
