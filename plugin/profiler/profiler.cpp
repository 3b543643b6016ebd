// NCCL's profiler ABI. It ties transfers to operations, times a traced program's operations, and
// records the transfers too where our net plugin does not carry them.
#include "plugin/profiler/profiler.h"

#include "plugin/attribution.h"
#include "plugin/error.h"
#include "plugin/host_program.h"
#include "plugin/profiler/native_steps.h"
#include "plugin/profiler/tasks.h"

namespace fabscope::plugin {
namespace {

using spool::Attribution;

void* start_kernel(Recording& active, Attribution whose, const abi::KernelChannelEvent& event) {
  if (whose.operation() == spool::unknown || whose.is_skipped()) return nullptr;
  start_kernel_channel(active.journal, whose.operation(), event.gpu_ns);
  return EventHandle{EventHandle::kernel, static_cast<std::uint64_t>(whose.operation())}.pointer();
}

void* start_proxy_operation(Recording& active, void* context, Attribution task,
                            const abi::ProxyOperationEvent& event) {
  const Attribution whose = task.on_channel(event.channel);
  if (!active.records_steps) return EventHandle{EventHandle::attribution, whose.bits()}.pointer();
  return start_native_operation(active.recorder, ContextHandle{context}, whose, event);
}

template <typename Event>
void* start(Recording& active, void* context, const Event& event) {
  const EventHandle parent{event.parent};
  switch (static_cast<std::uint64_t>(event.type)) {
    case abi::event::proxy_step: return start_native_step(active.recorder, parent, event.step);
    case abi::event::proxy_operation:
      return start_proxy_operation(active, context, parent.whose(), event.proxy_operation);
    case abi::event::kernel_channel:
      return active.times_kernels() ? start_kernel(active, parent.whose(), event.kernel_channel)
                                    : nullptr;
    case abi::event::group: return start_group();
    case abi::event::group_call: return start_group_call();
    case abi::event::collective_call: return start_call(active, context, event.collective_call);
    case abi::event::point_to_point_call:
      return start_call(active, context, event.point_to_point_call);
    case abi::event::collective: return start_task(active, context, event.parent, event.collective);
    case abi::event::point_to_point:
      return start_task(active, context, event.parent, event.point_to_point);
    default: return nullptr;
  }
}

/// NCCL ignores what an event's call returns.
template <typename Body>
abi::Result if_recording(const char* call, Body&& body) noexcept {
  Recording* active = recording();
  return active ? guarded(call, [&] { body(*active); }) : abi::Result::success;
}

// On our own transports, each transfer's events need no more than their handles. The functions for
// all else stay out of line, so that those calls do not set up their frames.

template <typename Event>
[[gnu::noinline]] abi::Result start_recorded(void* context, void** handle, Event* event) noexcept {
  return if_recording("startEvent",
                      [&](Recording& active) { *handle = start(active, context, *event); });
}

template <typename Event>
abi::Result start_event(void* context, void** handle, Event* event) noexcept {
  const EventHandle parent{event->parent};
  const auto type = static_cast<std::uint64_t>(event->type);
  if (type == abi::event::proxy_step && parent.kind() != EventHandle::native) {
    *handle = event->parent;
    return abi::Result::success;
  }
  *handle = nullptr;
  if (type != abi::event::net_plugin) return start_recorded(context, handle, event);
  if (event->net_plugin.id == net_event_id) {
    *static_cast<Attribution*>(event->net_plugin.data) = parent.whose();
  }
  return abi::Result::success;
}

[[gnu::noinline]] abi::Result stop_recorded(EventHandle event) noexcept {
  return if_recording("stopEvent",
                      [&](Recording& active) { stop_native_event(active.recorder, event); });
}

abi::Result stop_event(void* handle) noexcept {
  const EventHandle event{handle};
  return event.kind() == EventHandle::native ? stop_recorded(event) : abi::Result::success;
}

[[gnu::noinline]] abi::Result note_state(EventHandle event, int state,
                                         abi::StateArguments* arguments) noexcept {
  return if_recording("recordEventState", [&](Recording& active) {
    if (event.kind() == EventHandle::native) {
      note_native_state(active.recorder, event, state, arguments);
    } else if (state == abi::state::kernel_stopped && arguments) {
      stop_kernel_channel(active.journal, static_cast<std::int64_t>(event.value()),
                          arguments->gpu_ns);
    }
  });
}

abi::Result record_state(void* handle, int state, abi::StateArguments* arguments) noexcept {
  const EventHandle event{handle};
  if (event.kind() < EventHandle::native) return abi::Result::success;
  return note_state(event, state, arguments);
}

abi::Result init(void** context, std::uint64_t id, int* mask, const char* name, int hosts,
                 int ranks, int rank, abi::Logger logger) noexcept {
  meet_nccl(logger);
  *context = nullptr;
  int wanted = 0;
  // Also where recording has failed: all ranks must run a group of broadcasts in the same way.
  bool are_apart = false;
  guarded("profiler init", [&] { are_apart = keep_broadcasts_apart(); });
  // A failure here would make NCCL unload us under the other communicators.
  if_recording("profiler init", [&](Recording& active) {
    active.join(ContextHandle{id, 0}.short_id(), rank);
    *context = open_communicator(active, id, name, hosts, ranks, rank);
    active.event_mask = mask;
    // NCCL adds the ancestors of these, the API events among them.
    wanted = abi::event::collective | abi::event::point_to_point;
    // After merged broadcasts NCCL waits for kernel times that never come, and the job cannot end.
    if (active.times_kernels() && are_apart) wanted |= abi::event::kernel_channel;
    if (!active.settings.transfers) return;
    wanted |= abi::event::proxy_operation | abi::event::proxy_step;
    if (!active.records_steps) wanted |= abi::event::net_plugin;
    enable_attribution();
  });
  std::atomic_ref{*mask}.store(wanted, std::memory_order_relaxed);
  return abi::Result::success;
}

abi::Result init_v4(void** context, int* mask, const char* name, std::uint64_t id, int hosts,
                    int ranks, int rank, abi::Logger logger) noexcept {
  init(context, id, mask, name, hosts, ranks, rank, logger);
  if_recording("profiler init",
               [](Recording& active) { active.recorder.attribute("profiler_abi", "4"); });
  return abi::Result::success;
}

abi::Result finalize(void* context) noexcept {
  return if_recording("finalize", [&](Recording& active) {
    if (close_communicator(context)) active.rest();
  });
}

template <typename Event>
constexpr abi::EventCalls<Event> event_calls{start_event<Event>, stop_event, record_state,
                                             finalize};

abi::ProfilerV4 table_v4{"fabscope", init_v4, event_calls<abi::EventV4>};
abi::ProfilerV5 table_v5{"fabscope", init, event_calls<abi::EventV5>};

}  // namespace

abi::ProfilerV4& own_profiler_v4() { return table_v4; }
abi::ProfilerV5& own_profiler_v5() { return table_v5; }

}  // namespace fabscope::plugin
