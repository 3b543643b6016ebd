#pragma once

#include "plugin/settings.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

/// `fallback_reason` says why verbs was passed over, if it was, for the trace.
std::unique_ptr<Transport> open_tcp(const TransportSettings& settings,
                                    const std::string& fallback_reason);

}  // namespace fabscope::plugin
