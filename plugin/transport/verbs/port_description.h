#pragma once

#include "plugin/health/gids.h"
#include "plugin/transport/verbs/adapter.h"

namespace fabscope::plugin {

/// Adds what sysfs shows of `device.port`. `folder` is the device's, and `interface` the port's,
/// or empty.
void describe_hardware(Device& device, const std::filesystem::path& folder,
                       const std::string& interface);

/// What NCCL and the trace are told of a port, as far as sysfs and the device's attributes show it.
Device describe_port(const Adapter& adapter, std::uint8_t port, const ibv_port_attr& attributes,
                     const Gid& gid);

}  // namespace fabscope::plugin
