#pragma once

#include <vector>

#include "emulator/nccl/cuda_handles.h"

namespace fabscope::gpu {

/// CUDA events, reused, and their times on the host's clock.
class EventClock {
 public:
  using Event = std::shared_ptr<CUevent_st>;

  /// An event whose time is known.
  struct Anchor {
    Event event;
    std::int64_t time_ns;
  };

  /// CUDA gives the time between two events as a float of milliseconds, which is good to 60 ns
  /// over this span. An older anchor should be replaced.
  static constexpr std::int64_t anchor_life_ns = 1'000'000'000;

  /// The clock outlives its events.
  Event make_event();

  /// Records an event on an idle GPU and watches it happen, which is good to a few microseconds.
  Anchor synchronize();

  static bool has_happened(const Event& event);
  static std::int64_t elapsed_ns(const Event& earlier, const Event& later);

 private:
  StreamHandle stream_ = create_stream();
  std::vector<EventHandle> spare_;
};

}  // namespace fabscope::gpu
