// The host backend's side of NCCL's net and profiler ABIs. It plays NCCL's part, so the plugin
// cannot tell the two backends apart.
#pragma once

#include <array>
#include <map>

#include "emulator/loaded_plugin.h"
#include "emulator/world.h"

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
  using Handle = std::array<std::byte, abi::handle_bytes>;

  /// The ranks of a host take the devices in turn.
  Net(World& world, const LoadedPlugin& plugin);
  Net(const Net&) = delete;
  Net& operator=(const Net&) = delete;
  ~Net();

  /// A receiver's handle goes to its sender over MPI.
  void send_handle(std::uint64_t group, int sender, const Handle& handle);
  std::optional<Handle> take_handle(std::uint64_t group, int receiver);

  abi::AnyNet calls;
  int device = 0;
  abi::AnyNet::Limits limits{};

 private:
  World& world_;
  std::map<std::pair<std::uint64_t, int>, Handle> handles_;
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
                           int root);
  void* enqueue_message(bool sends, std::size_t bytes, int peer);

  void* start_proxy_operation(void* task, bool sends, int peer, int steps);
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
