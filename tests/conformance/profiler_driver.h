// Raises profiler events in the built plugin, as NCCL does. The layouts are declared here again,
// with the events that the plugin does not read, so that a slip in its own header shows.
#pragma once

#include <cstdint>
#include <string>

#include "plugin/abi/net.h"

namespace fabscope::testing {

enum class State : int {
  send_gpu_wait = 8,
  send_wait = 9,
  receive_wait = 10,
  receive_flush_wait = 11,
  receive_gpu_wait = 12,
  operation_in_progress = 19,
  send_peer_wait = 20,
  kernel_channel_stop = 22,
  group_start_returned = 23,
  group_end_called = 24,
};

/// One communicator's profiler, as rank 0 of 2. It raises every event whatever the mask, as NCCL
/// does when another profiler wants them. Methods throw when a call fails.
class ProfilerDriver {
 public:
  /// What NCCL gives a net plugin with a send or receive.
  struct Step {
    void* event = nullptr;
    const ProfilerDriver* profiler = nullptr;
  };

  /// The events under which the proxy sends and receives. A collective has one for both.
  struct Tasks {
    void* send;
    void* receive;
  };

  ProfilerDriver(int version, std::uint64_t communicator, const std::string& name);
  ProfilerDriver(const ProfilerDriver&) = delete;
  ProfilerDriver& operator=(const ProfilerDriver&) = delete;
  ~ProfilerDriver();

  /// All the events of enqueueing an AllReduce of floats, or a send and a receive in one group.
  Tasks all_reduce(std::size_t bytes);
  Tasks exchange(std::size_t bytes);

  void* start_proxy_operation(void* task, int channel, int steps, int chunk_bytes,
                              bool sends) const;
  Step start_step(void* proxy_operation, int step) const;
  void* start_kernel_channel(void* task, int channel, std::uint64_t gpu_time_ns) const;

  /// `value` is a step's bytes, or a kernel channel's time. Both calls skip a null event.
  void record(void* event, State state, std::uint64_t value = 0) const;
  void stop(void* event) const;

  /// For the net plugin's `init`.
  static abi::Result callback(void** event, abi::NetEvent what, void* step, std::int64_t plugin_id,
                              void* data);

 private:
  struct Table;

  template <typename Details>
  void* start(std::uint64_t type, void* parent, const Details& details) const;
  template <typename Calls>
  void in_group_call(const Calls& calls) const;

  int version_;
  const Table* table_;
  void* context_ = nullptr;
  int mask_ = 0;
  std::uint64_t sequence_ = 0;
};

}  // namespace fabscope::testing
