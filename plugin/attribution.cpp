#include "plugin/attribution.h"

#include <atomic>

namespace fabscope::plugin {
namespace {

std::atomic<abi::ProfilerCallback> profiler_callback{nullptr};
std::atomic<bool> enabled{false};
/// In NCCL 2.27, of grouped messages that share a channel only the first gets events, and the
/// callback crashes on the others. Their step's first member, the event's handle, is then null.
std::atomic<bool> has_steps_without_events{false};

}  // namespace

void set_profiler_callback(abi::ProfilerCallback callback, int net_version) noexcept {
  profiler_callback = callback;
  has_steps_without_events = net_version == 10;
}

void enable_attribution() noexcept { enabled = true; }

spool::Attribution attribute(void* step) noexcept {
  const abi::ProfilerCallback callback = profiler_callback.load(std::memory_order_relaxed);
  spool::Attribution found;
  // NCCL's callback crashes on a null step.
  if (!step || !callback || !enabled.load(std::memory_order_relaxed)) return found;
  if (has_steps_without_events.load(std::memory_order_relaxed) && !*static_cast<void**>(step))
    return found;
  void* event = nullptr;
  callback(&event, abi::NetEvent::start, step, net_event_id, &found);
  if (event) callback(&event, abi::NetEvent::stop, nullptr, net_event_id, nullptr);
  return found;
}

}  // namespace fabscope::plugin
