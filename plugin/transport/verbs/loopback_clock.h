#pragma once

#include "plugin/transport/verbs/port.h"

namespace fabscope::plugin {

/// Reads the clock of a device that stamps its completions but does not show its clock, as mlx5
/// does not with pages above 4 KiB. A reading is the stamp of an empty write from the port to
/// itself, and so takes microseconds. The port must outlive it. Empty if the device refuses.
std::function<std::optional<std::uint64_t>()> loopback_clock(Port& port);

}  // namespace fabscope::plugin
