#include "emulator/nccl/event_clock.h"

#include <cmath>
#include <limits>

#include "plugin/os/clock.h"

namespace fabscope::gpu {

EventClock::Event EventClock::make_event() {
  cudaEvent_t event = nullptr;
  if (spare_.empty()) {
    require(cudaEventCreateWithFlags(&event, cudaEventDefault), "create an event");
  } else {
    event = spare_.back().release();
    spare_.pop_back();
  }
  return {event, [this](cudaEvent_t unused) { spare_.emplace_back(unused); }};
}

EventClock::Anchor EventClock::synchronize() {
  Anchor best;
  std::int64_t shortest_ns = std::numeric_limits<std::int64_t>::max();
  for (int attempt = 0; attempt < 3; ++attempt) {
    const Event event = make_event();
    const std::int64_t before_ns = monotonic_ns();
    require(cudaEventRecord(event.get(), stream_.get()), "record an event");
    require(cudaEventSynchronize(event.get()), "wait for an event");
    const std::int64_t took_ns = monotonic_ns() - before_ns;
    if (took_ns >= shortest_ns) continue;
    shortest_ns = took_ns;
    best = {event, before_ns + took_ns / 2};
  }
  return best;
}

bool EventClock::has_happened(const Event& event) {
  const cudaError_t status = cudaEventQuery(event.get());
  if (status == cudaErrorNotReady) return false;
  require(status, "run a kernel");
  return true;
}

std::int64_t EventClock::elapsed_ns(const Event& earlier, const Event& later) {
  float milliseconds = 0;
  require(cudaEventElapsedTime(&milliseconds, earlier.get(), later.get()), "time two events");
  return std::llround(static_cast<double>(milliseconds) * 1e6);
}

}  // namespace fabscope::gpu
