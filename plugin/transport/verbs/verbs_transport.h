#pragma once

#include "plugin/settings.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

/// RoCEv2 and InfiniBand. Throws if no port is active, saying why.
std::unique_ptr<Transport> open_verbs(const TransportSettings& settings);

}  // namespace fabscope::plugin
