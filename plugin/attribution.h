// Ties a transfer to its operation by identity. NCCL passes an event's handle down from the
// collective to the proxy operation and the step; our handle is the operation's id. From inside
// isend and irecv we raise an event below the step, and the profiler hands that id back.
#pragma once

#include <atomic>

#include "plugin/abi/net.h"
#include "plugin/record/spool_format.h"

namespace fabscope::plugin {

/// Marks the net plugin events that are ours. NCCL's own transports use types 1 and 2.
inline constexpr std::int64_t net_event_id = 0x4653'0001;

void set_profiler_callback(abi::ProfilerCallback callback, int net_version) noexcept;

/// Says that our profiler is the one loaded, so that there is someone to answer.
void enable_attribution() noexcept;

namespace attribution_detail {

/// Null unless there is someone to answer.
inline std::atomic<abi::ProfilerCallback> callback{nullptr};
/// In NCCL 2.27, of grouped messages that share a channel only the first gets events, and the
/// callback crashes on the others. Their step's first member, the event's handle, is then null.
inline std::atomic<bool> has_steps_without_events{false};

}  // namespace attribution_detail

/// The operation of the proxy step that NCCL passed with a transfer; none if it is not known.
inline spool::Attribution attribute(void* step) noexcept {
  using attribution_detail::has_steps_without_events;
  const abi::ProfilerCallback callback =
      attribution_detail::callback.load(std::memory_order_relaxed);
  spool::Attribution found;
  // NCCL's callback crashes on a null step.
  if (!step || !callback) return found;
  if (has_steps_without_events.load(std::memory_order_relaxed) && !*static_cast<void**>(step))
    return found;
  void* event = nullptr;
  callback(&event, abi::NetEvent::start, step, net_event_id, &found);
  if (event) callback(&event, abi::NetEvent::stop, nullptr, net_event_id, nullptr);
  return found;
}

}  // namespace fabscope::plugin
