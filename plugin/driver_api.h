// What the emulator tells the plugin beyond NCCL's ABIs. Unlike fabscope.h this is private to one
// release: the emulator checks `version` and refuses a plugin from another.
#pragma once

#include <netinet/in.h>

#include <array>
#include <cstddef>
#include <cstdint>

#include "plugin/record/spool_format.h"

namespace fabscope {

/// The links of plugin/transport/clock_link.h, numbered in the order of `listen`. Errors are as in
/// DriverApi.
struct ClockLinkApi {
  using Handle = std::array<std::byte, 128>;

  /// False unless the job may use RDMA ports, and all of them have a clock.
  bool (*open)() noexcept;
  const char* (*listen)(int rail, Handle* handle);
  const char* (*dial)(int link, const Handle* handle);
  /// Leaves `reading` alone unless there is a new one.
  const char* (*poll)(int link, spool::Clock* reading);
  void (*close)() noexcept;
};

/// No call throws. Those that can fail return null, or a message that lasts until the next call.
struct DriverApi {
  const char* version;

  /// For a second copy of the library, from the one that wraps it.
  void (*be_wrapped)() noexcept;
  /// Starts recording into `folder`. The spool counts as cut short until `finish(true)`.
  const char* (*start)(const char* folder, int rank, int ranks);
  /// Opens the transport that the settings choose, and gives its name.
  const char* (*open_transport)(const char** name);
  /// Once verbs or tcp is open: its ports in rail order, and those left out with the reason.
  const char* (*ports)();
  /// Drains and closes the spool, and returns its folder.
  const char* (*finish)(bool complete);

  void (*attribute)(const char* key, const char* value);
  void (*clock)(const spool::Clock* alignment);
  /// Reads the devices' counters now, between two barriers.
  void (*sample)();
  /// Visits each device's counters as they were last read.
  void (*counters)(void* context,
                   void (*visit)(void* context, const char* name, std::uint64_t value));
  /// The IPv4 or IPv6 address at which other hosts reach this one.
  const char* (*setup_address)(sockaddr_in6* address);
  spool::Name (*name)(const char* text);

  void (*begin_phase)(spool::Name name, std::int64_t iteration, spool::PhaseKind kind,
                      std::int32_t section);
  void (*end_phase)();

  /// Records an operation in the current phase, and returns its id. Until `end_operation`, the
  /// profiler events that this thread raises belong to it.
  std::int64_t (*begin_operation)(const spool::Operation* operation, const spool::Load* load);
  void (*end_operation)();
  void (*outcome)(const spool::Outcome* outcome);
  /// Gives the coming replay of a graph-captured operation to `operation`. The replay before it
  /// must have finished.
  void (*replay)(std::int64_t captured, std::int64_t operation);
  void (*mark)(const spool::Mark* mark);

  ClockLinkApi clock_links;
};

inline constexpr const char* plugin_file = "libnccl-net-fabscope.so";
inline constexpr const char* driver_api_symbol = "fabscope_driver_api";

}  // namespace fabscope
