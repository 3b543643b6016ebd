#include "tests/conformance/profiler_driver.h"

#include <unistd.h>

#include <atomic>
#include <cstring>
#include <stdexcept>

#include "tests/support/net_driver.h"

namespace fabscope::testing {
namespace {

enum Type : std::uint64_t {
  group = 1 << 0,
  collective = 1 << 1,
  point_to_point = 1 << 2,
  proxy_operation = 1 << 3,
  proxy_step = 1 << 4,
  kernel_channel = 1 << 6,
  net_plugin = 1 << 7,
  group_call = 1 << 8,
  collective_call = 1 << 9,
  point_to_point_call = 1 << 10,
};

struct Description {
  std::uint64_t type;  ///< v4 reads only its first byte.
  void* parent;
  int rank;
  alignas(8) std::array<std::byte, 128> details;
};

struct GroupCall {
  bool captured;
  int depth;
};

struct CollectiveCall {
  const char* function;
  std::size_t count;
  const char* datatype;
  int root;
  void* stream;
  bool captured;
};

struct PointToPointCall {
  const char* function;
  std::size_t count;
  const char* datatype;
  void* stream;
  bool captured;
};

struct Collective {
  std::uint64_t sequence;
  const char* function;
  const void* input;
  void* output;
  std::size_t count;
  int root;
  const char* datatype;
  std::uint8_t channels, warps;
  const char* algorithm;
  const char* protocol;
  void* group;
};

struct PointToPoint {
  const char* function;
  void* buffer;
  const char* datatype;
  std::size_t count;
  int peer;
  std::uint8_t channels;
  void* group;
};

struct ProxyOperation {
  int pid;
  std::uint8_t channel;
  int peer, steps, chunk_bytes, sends;
};

struct KernelChannel {
  std::uint8_t channel;
  std::uint64_t gpu_time_ns;
};

struct NetPlugin {
  std::int64_t id;
  void* data;
};

constexpr int hosts = 2, ranks = 2, own_rank = 0, peer = 1;
constexpr const char* datatype = "ncclFloat32";

/// NCCL's callback has no context when an event stops. Relaxed, so as not to hide a race.
std::atomic<abi::Result (*)(void*)> stop_event{nullptr};

}  // namespace

struct ProfilerDriver::Table {
  const char* name;
  union {
    abi::Result (*init_v4)(void**, int*, const char*, std::uint64_t, int, int, int, abi::Logger);
    abi::Result (*init)(void**, std::uint64_t, int*, const char*, int, int, int, abi::Logger);
  };
  abi::Result (*start)(void* context, void** event, Description* description);
  abi::Result (*stop)(void* event);
  abi::Result (*record)(void* event, State state, std::uint64_t* value);
  abi::Result (*finalize)(void* context);
};

ProfilerDriver::ProfilerDriver(int version, std::uint64_t communicator, const std::string& name)
    : version_{version},
      table_{static_cast<const Table*>(plugin_symbol("ncclProfiler_v" + std::to_string(version)))} {
  if (!table_) throw std::runtime_error{"the plugin lacks this version of the profiler"};
  stop_event.store(table_->stop, std::memory_order_relaxed);
  NetDriver::require(version == 4 ? table_->init_v4(&context_, &mask_, name.c_str(), communicator,
                                                    hosts, ranks, own_rank, keep_warning)
                                  : table_->init(&context_, communicator, &mask_, name.c_str(),
                                                 hosts, ranks, own_rank, keep_warning));
}

ProfilerDriver::~ProfilerDriver() { table_->finalize(context_); }

template <typename Details>
void* ProfilerDriver::start(std::uint64_t type, void* parent, const Details& details) const {
  if (version_ == 4 && type >= group_call) return nullptr;
  Description description{type, parent, own_rank, {}};
  std::memcpy(description.details.data(), &details, sizeof details);
  void* event = nullptr;
  NetDriver::require(table_->start(context_, &event, &description));
  return event;
}

/// The plan is made, and its events raised, inside ncclGroupEnd.
template <typename Calls>
void ProfilerDriver::in_group_call(const Calls& calls) const {
  void* call = start(group_call, nullptr, GroupCall{false, 1});
  record(call, State::group_start_returned);
  calls(call, [&] {
    record(call, State::group_end_called);
    return start(group, nullptr, 0);
  });
  stop(call);
}

ProfilerDriver::Tasks ProfilerDriver::all_reduce(std::size_t bytes) {
  const std::size_t count = bytes / sizeof(float);
  void* task = nullptr;
  in_group_call([&](void* parent, const auto& start_plan) {
    void* call = start(collective_call, parent, CollectiveCall{"AllReduce", count, datatype});
    stop(call);
    void* plan = start_plan();
    task = start(collective, version_ == 4 ? plan : call,
                 Collective{sequence_++, "AllReduce", nullptr, nullptr, count, 0, datatype, 1, 16,
                            "RING", "SIMPLE", plan});
    stop(task);
    stop(plan);
  });
  return {task, task};
}

ProfilerDriver::Tasks ProfilerDriver::exchange(std::size_t bytes) {
  const std::size_t count = bytes / sizeof(float);
  constexpr std::array functions{"Send", "Recv"};
  std::array<void*, 2> calls{}, tasks{};
  in_group_call([&](void* parent, const auto& start_plan) {
    for (const int i : {0, 1}) {
      calls[i] =
          start(point_to_point_call, parent, PointToPointCall{functions[i], count, datatype});
      stop(calls[i]);
    }
    void* plan = start_plan();
    for (const int i : {0, 1}) {
      tasks[i] = start(point_to_point, version_ == 4 ? plan : calls[i],
                       PointToPoint{functions[i], nullptr, datatype, count, peer, 1, plan});
    }
    for (void* task : tasks) stop(task);
    stop(plan);
  });
  return {tasks[0], tasks[1]};
}

void* ProfilerDriver::start_proxy_operation(void* task, int channel, int steps, int chunk_bytes,
                                            bool sends) const {
  void* event = start(proxy_operation, task,
                      ProxyOperation{::getpid(), static_cast<std::uint8_t>(channel), peer, steps,
                                     chunk_bytes, sends});
  record(event, State::operation_in_progress);
  return event;
}

ProfilerDriver::Step ProfilerDriver::start_step(void* operation, int step) const {
  return {start(proxy_step, operation, step), this};
}

void* ProfilerDriver::start_kernel_channel(void* task, int channel,
                                           std::uint64_t gpu_time_ns) const {
  return start(kernel_channel, task,
               KernelChannel{static_cast<std::uint8_t>(channel), gpu_time_ns});
}

void ProfilerDriver::record(void* event, State state, std::uint64_t value) const {
  if (event) NetDriver::require(table_->record(event, state, &value));
}

void ProfilerDriver::stop(void* event) const {
  if (event) NetDriver::require(table_->stop(event));
}

abi::Result ProfilerDriver::callback(void** event, abi::NetEvent what, void* step,
                                     std::int64_t plugin_id, void* data) {
  if (what != abi::NetEvent::start) return stop_event.load(std::memory_order_relaxed)(*event);
  const Step& parent = *static_cast<const Step*>(step);
  *event = parent.profiler->start(net_plugin, parent.event, NetPlugin{plugin_id, data});
  return abi::Result::success;
}

}  // namespace fabscope::testing
