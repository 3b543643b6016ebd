// RDMA ports as sysfs shows them, for a transport that is not ours. No device is opened.
#pragma once

#include "plugin/settings.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

/// Its name, model, driver, firmware and counters. Empty if there is no such port.
std::optional<Device> rdma_port(const std::string& name, int port);

/// The fabric's ports that are active.
std::vector<Device> active_rdma_ports(const NameFilter& filter);

}  // namespace fabscope::plugin
