// Where a rank runs: on which CPUs, and in which network namespace.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace fabscope {

/// The hardware threads of one core.
using Core = std::vector<int>;

/// The cores that this thread may run on, by socket and then by number.
std::vector<Core> allowed_cores();

/// The CPUs of the `index`th of `ranks` that share `cores`: an equal run of whole cores. If that
/// would be under `minimum` cores, all of them, so that the scheduler can still part its threads.
/// Single-threaded ranks that fill the cores evenly still get one core each, for its cache.
std::vector<int> share_of(std::span<const Core> cores, int ranks, int index, int minimum);

/// Binds this thread, and those that it starts.
void bind_to(std::span<const int> cpus);

/// Like "0-3,8".
std::string cpu_list(std::span<const Core> cores);

/// Moves this thread, and those that it starts. MPI's sockets stay where they were made.
void enter_network_namespace(const std::string& path);

}  // namespace fabscope
