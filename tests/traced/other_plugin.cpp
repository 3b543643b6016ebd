// Stands for a vendor's plugins. Its profiler has pointers for handles, and checks that each event
// comes with its own parent and context. Its net plugin has v10 alone, fills its table only in
// `init`, and carries data through the library that OTHER_PLUGIN_CARRIER names.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "plugin/abi/net.h"
#include "plugin/abi/profiler.h"
#include "plugin/driver_api.h"

namespace {

namespace abi = fabscope::abi;
namespace event = abi::event;
using abi::Result;

struct Seen {
  std::mutex mutex;
  std::deque<std::uint64_t> events;  ///< Their types. A handle points to one.
  std::set<void*> handles, contexts;
  std::map<std::uint64_t, int> counts;
  int strays = 0, states = 0;
} seen;

Result open(void** context, int* mask) {
  const std::scoped_lock lock{seen.mutex};
  seen.contexts.insert(*context = &seen.events.emplace_back());
  *mask = event::collective | event::point_to_point | event::proxy_step;
  return Result::success;
}

template <typename Event>
Result start(void* context, void** handle, Event* description) {
  const std::scoped_lock lock{seen.mutex};
  const std::uint64_t type = description->type;
  const auto parent_is = [&](std::uint64_t types) {
    return seen.handles.contains(description->parent) &&
           (*static_cast<std::uint64_t*>(description->parent) & types);
  };
  bool is_right =
      seen.contexts.contains(context) && type != event::kernel_channel && type != event::net_plugin;
  if (type == event::collective) is_right &= parent_is(event::collective_call | event::group);
  if (type == event::proxy_step) is_right &= parent_is(event::proxy_operation);
  if (type == event::proxy_operation && description->proxy_operation.pid == ::getpid()) {
    is_right &= parent_is(event::collective | event::point_to_point);
  }
  seen.strays += !is_right;
  ++seen.counts[type];
  seen.handles.insert(*handle = &seen.events.emplace_back(type));
  return Result::success;
}

Result stop(void* handle) {
  const std::scoped_lock lock{seen.mutex};
  seen.strays += !seen.handles.contains(handle);
  return Result::success;
}

Result record_state(void* handle, int /*state*/, abi::StateArguments* /*arguments*/) {
  stop(handle);
  const std::scoped_lock lock{seen.mutex};
  ++seen.states;
  return Result::success;
}

Result finalize(void* context) {
  const std::scoped_lock lock{seen.mutex};
  if (seen.contexts.erase(context) == 0) ++seen.strays;
  if (!seen.contexts.empty()) return Result::success;
  std::printf("other profiler: %d collectives, %s, %d strays\n", seen.counts[event::collective],
              seen.counts[event::proxy_step] > 0 && seen.states > 0 ? "steps" : "no steps",
              seen.strays);
  std::fflush(stdout);
  return Result::success;
}

template <typename Event>
constexpr abi::EventCalls<Event> calls{start<Event>, stop, record_state, finalize};

Result init_net(abi::Logger logger, abi::ProfilerCallback profiler);

}  // namespace

extern "C" {
abi::ProfilerV4 ncclProfiler_v4{
    "other", [](void** context, int* mask, auto...) { return open(context, mask); },
    calls<abi::EventV4>};
abi::ProfilerV5 ncclProfiler_v5{
    "other", [](void** context, std::uint64_t, int* mask, auto...) { return open(context, mask); },
    calls<abi::EventV5>};
abi::NetV10 ncclNetPlugin_v10{"other", init_net};
int ncclCollNetPlugin_v10 = 1;
int ncclTunerPlugin_v7 = 2;
int ncclGinPlugin_v15 = 3;
int ncclRmaPlugin_v17 = 4;
}

namespace {

Result init_net(abi::Logger logger, abi::ProfilerCallback profiler) {
  void* carrier = ::dlopen(std::getenv("OTHER_PLUGIN_CARRIER"), RTLD_NOW);
  static_cast<fabscope::DriverApi*>(::dlsym(carrier, fabscope::driver_api_symbol))->be_wrapped();
  ncclNetPlugin_v10 = *static_cast<abi::NetV10*>(::dlsym(carrier, "ncclNetPlugin_v10"));
  ncclNetPlugin_v10.name = "other";
  return ncclNetPlugin_v10.init(logger, profiler);
}

}  // namespace
