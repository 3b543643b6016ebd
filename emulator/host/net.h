// The host backend's side of NCCL's net and profiler ABIs. It plays NCCL's part, so the plugin
// cannot tell the two backends apart.
#pragma once

#include <map>
#include <vector>

#include "emulator/loaded_plugin.h"

namespace fabscope::host {

/// Throws with the plugin's last warning unless the call succeeded.
void require(abi::Result result);

/// What a transfer's `phandle` points to.
struct ProxyStep {
  void* event;  ///< First, as in NCCL.
  void* context;
};

/// The initialized net plugin, and this rank's device.
class Net {
 public:
  /// It takes the device nearest to the GPU. With no `gpu_bus_id`, a host's ranks take them in
  /// turn.
  Net(const LoadedPlugin& plugin, int local_index, const std::string& gpu_bus_id);
  Net(const Net&) = delete;
  Net& operator=(const Net&) = delete;
  ~Net();

  [[nodiscard]] const abi::AnyNet::Port& port() const { return ports[device]; }

  abi::AnyNet calls;
  std::vector<abi::AnyNet::Port> ports;  ///< By device, which is by rail.
  int device = 0;
  bool shares_switch_with_gpu = false;
};

/// A communicator, as the profiler sees it.
class Profiler {
 public:
  Profiler(const LoadedPlugin& plugin, const std::string& name, std::uint64_t id, int hosts,
           int ranks, int rank);
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// Each raises an API call's event and its task's, stops both as NCCL does once it has enqueued
  /// them, and returns the task's.
  void* enqueue_collective(const std::string& function, const char* algorithm, std::size_t bytes,
                           int root, int channels);
  void* enqueue_message(bool sends, std::size_t bytes, int peer);

  void* start_proxy_operation(void* task, int channel, bool sends, int peer, int steps);
  ProxyStep start_step(void* proxy_operation, int step);
  void stop(void* event);

 private:
  void* start(abi::EventV5 event);
  void* raise_task(const abi::EventV5& call, abi::EventV5 task);

  const abi::EventCalls<abi::EventV5>& calls_;
  void* context_ = nullptr;
  int rank_;
  int pid_;
  std::map<std::string, std::uint64_t> sequences_;
};

}  // namespace fabscope::host
