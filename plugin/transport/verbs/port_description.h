#pragma once

#include "plugin/transport/verbs/gid.h"

namespace fabscope::plugin {

/// What NCCL and the trace are told of a port, as far as sysfs and the device's attributes show it.
Device describe_port(const Adapter& adapter, std::uint8_t port, const ibv_port_attr& attributes,
                     const Gid& gid);

}  // namespace fabscope::plugin
