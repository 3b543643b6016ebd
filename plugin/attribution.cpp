#include "plugin/attribution.h"

namespace fabscope::plugin {
namespace {

// Either may be set first, on any thread. Each setter then looks at the other.
std::atomic<abi::ProfilerCallback> profiler_callback{nullptr};
std::atomic<bool> enabled{false};

}  // namespace

void set_profiler_callback(abi::ProfilerCallback callback, int net_version) noexcept {
  attribution_detail::has_steps_without_events = net_version == 10;
  profiler_callback = callback;
  if (enabled) attribution_detail::callback = callback;
}

void enable_attribution() noexcept {
  enabled = true;
  if (const abi::ProfilerCallback callback = profiler_callback) {
    attribution_detail::callback = callback;
  }
}

}  // namespace fabscope::plugin
