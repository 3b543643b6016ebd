#pragma once

#include "emulator/host/memory_space.h"
#include "emulator/host/net.h"
#include "emulator/world.h"
#include "workloads/core/cluster.h"

namespace fabscope::host {

/// Sends a message from each rank's port to the next host's on the same rail, and where the rails
/// are joined, to one on the next rail. All ranks call it together, before anything is recorded.
/// If one does not arrive, it names the ports and throws World::Stop.
void require_reach(World& world, const LoadedPlugin& plugin, Net& net, MemorySpace& space,
                   const Cluster& cluster, const std::string& host_name, Seconds patience);

}  // namespace fabscope::host
