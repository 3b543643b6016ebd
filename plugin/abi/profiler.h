// NCCL's profiler ABI, v4 (NCCL 2.27) to v6 (2.29 on). Only the events that we read are spelled
// out.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plugin/abi/common.h"

namespace fabscope::abi {

/// Event types, which are also the bits of the activation mask.
namespace event {
inline constexpr int group = 1 << 0;
inline constexpr int collective = 1 << 1;
inline constexpr int point_to_point = 1 << 2;
inline constexpr int proxy_operation = 1 << 3;
inline constexpr int proxy_step = 1 << 4;
inline constexpr int proxy_control = 1 << 5;
inline constexpr int kernel_channel = 1 << 6;
inline constexpr int net_plugin = 1 << 7;
inline constexpr int group_call = 1 << 8;            ///< From v5.
inline constexpr int collective_call = 1 << 9;       ///< From v5.
inline constexpr int point_to_point_call = 1 << 10;  ///< From v5.
inline constexpr int copy_engine = 7 << 12;          ///< Three types, from v6.
}  // namespace event

/// The states that we read: of a proxy step, and of a kernel's channel.
namespace state {
inline constexpr int send_posted = 9;
inline constexpr int receive_posted = 10;
inline constexpr int received = 11;
inline constexpr int send_ready = 20;  ///< Before each attempt to post.
inline constexpr int kernel_stopped = 22;
}  // namespace state

union StateArguments {
  std::size_t step_bytes;  ///< Once a send is posted, or a receive has arrived.
  std::uint64_t gpu_ns;
};

struct CollectiveCallEvent {
  const char* function;
  std::size_t count;
  const char* datatype;
  int root;
  void* stream;
  bool captured;
};

struct PointToPointCallEvent {
  const char* function;
  std::size_t count;
  const char* datatype;
  void* stream;
  bool captured;
};

struct CollectiveEvent {
  std::uint64_t sequence;
  const char* function;
  const void* input;
  void* output;
  std::size_t count;
  int root;
  const char* datatype;
  std::uint8_t channels;
  std::uint8_t warps;
  const char* algorithm;
  const char* protocol;
  void* group;  ///< From v5.
};

struct PointToPointEvent {
  const char* function;
  void* buffer;
  const char* datatype;
  std::size_t count;
  int peer;
  std::uint8_t channels;
  void* group;  ///< From v5.
};

struct ProxyOperationEvent {
  int pid;
  std::uint8_t channel;
  int peer;
  int steps;
  int chunk_bytes;
  int is_send;
};

struct KernelChannelEvent {
  std::uint8_t channel;
  std::uint64_t gpu_ns;
};

struct NetPluginEvent {
  std::int64_t id;
  void* data;
};

/// NCCL's union is longer than this one in some versions, so read one only through a pointer.
template <typename Type>
struct Event {
  Type type;
  void* parent;
  int rank;
  union {
    CollectiveEvent collective;
    CollectiveCallEvent collective_call;
    PointToPointCallEvent point_to_point_call;
    PointToPointEvent point_to_point;
    ProxyOperationEvent proxy_operation;
    int step;
    KernelChannelEvent kernel_channel;
    NetPluginEvent net_plugin;
  };
};

using EventV4 = Event<std::uint8_t>;
using EventV5 = Event<std::uint64_t>;  ///< Also v6.

template <typename Description>
struct EventCalls {
  Result (*start)(void* context, void** event, Description* description);
  Result (*stop)(void* event);
  Result (*record_state)(void* event, int state, StateArguments* arguments);
  Result (*finalize)(void* context);
};

struct ProfilerV4 {
  const char* name;
  Result (*init)(void** context, int* mask, const char* communicator_name,
                 std::uint64_t communicator, int hosts, int ranks, int rank, Logger logger);
  EventCalls<EventV4> events;
};

/// Also v6.
struct ProfilerV5 {
  const char* name;
  Result (*init)(void** context, std::uint64_t communicator, int* mask,
                 const char* communicator_name, int hosts, int ranks, int rank, Logger logger);
  EventCalls<EventV5> events;
};

static_assert(offsetof(EventV4, collective) == 24 && offsetof(EventV5, collective) == 24);
static_assert(offsetof(CollectiveEvent, protocol) == 72 && sizeof(ProfilerV5) == 48);

}  // namespace fabscope::abi
