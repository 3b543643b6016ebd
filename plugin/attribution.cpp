#include "plugin/attribution.h"

#include <atomic>

namespace fabscope::plugin {
namespace {

std::atomic<abi::ProfilerCallback> profiler_callback{nullptr};
std::atomic<bool> enabled{false};

}  // namespace

void set_profiler_callback(abi::ProfilerCallback callback) noexcept {
  profiler_callback = callback;
}

void enable_attribution() noexcept { enabled = true; }

spool::Attribution attribute(void* step) noexcept {
  const abi::ProfilerCallback callback = profiler_callback.load(std::memory_order_relaxed);
  spool::Attribution found;
  // NCCL's callback crashes on a null step.
  if (!step || !callback || !enabled.load(std::memory_order_relaxed)) return found;
  void* event = nullptr;
  callback(&event, abi::NetEvent::start, step, net_event_id, &found);
  if (event) callback(&event, abi::NetEvent::stop, nullptr, net_event_id, nullptr);
  return found;
}

}  // namespace fabscope::plugin
