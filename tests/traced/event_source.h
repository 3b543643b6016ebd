#pragma once

#include <algorithm>

#include "plugin/abi/profiler.h"
#include "tests/support/net_driver.h"

namespace fabscope::testing {

inline constexpr std::size_t floats_in_a_megabyte = 250'000;

/// Raises a communicator's profiler events in the built plugin, with one channel.
class EventSource {
 public:
  explicit EventSource(int version, int rank = 0, int ranks = 8, std::uint64_t id = 7)
      : version_{version} {
    void* table = plugin_symbol("ncclProfiler_v" + std::to_string(version));
    int mask = 0;
    if (version == 4) {
      static_cast<abi::ProfilerV4*>(table)->init(&context_, &mask, "tp", id, 1, ranks, rank,
                                                 keep_warning);
    } else {
      static_cast<abi::ProfilerV5*>(table)->init(&context_, id, &mask, "tp", 1, ranks, rank,
                                                 keep_warning);
    }
    // The two differ only in the width of an event's type.
    calls_ = static_cast<abi::ProfilerV5*>(table)->events;
  }
  EventSource(const EventSource&) = delete;
  EventSource& operator=(const EventSource&) = delete;
  ~EventSource() { calls_.finalize(context_); }

  /// What symmetric memory and the copy engines raise: a group of calls, and nothing more.
  std::vector<void*> call(const char* function, const std::vector<std::size_t>& megabytes) {
    std::vector<void*> handles(megabytes.size());
    if (version_ == 4) return handles;
    void* group = start({.type = abi::event::group_call});
    std::ranges::transform(megabytes, handles.begin(), [&](std::size_t size) {
      return start({.type = abi::event::collective_call,
                    .parent = group,
                    .collective_call = {function, size * floats_in_a_megabyte, "ncclFloat32"}});
    });
    return handles;
  }

  /// A group of AllReduces, which all get their kernel's times. With an end of 0 they never end.
  void launch(const std::vector<std::size_t>& megabytes, std::uint64_t start_ms,
              std::uint64_t end_ms) {
    const std::vector<void*> calls = call("AllReduce", megabytes);
    start({.type = abi::event::group});
    for (std::size_t i = 0; i < calls.size(); ++i) {
      void* task = start({.type = abi::event::collective,
                          .parent = calls[i],
                          .collective = {.sequence = sequence_++,
                                         .function = "AllReduce",
                                         .count = megabytes[i] * floats_in_a_megabyte,
                                         .datatype = "ncclFloat32",
                                         .channels = 1,
                                         .algorithm = "RING",
                                         .protocol = "SIMPLE"}});
      void* kernel = start({.type = abi::event::kernel_channel,
                            .parent = task,
                            .kernel_channel = {0, start_ms * 1'000'000}});
      abi::StateArguments end{.gpu_ns = end_ms * 1'000'000};
      if (kernel && end_ms > 0) calls_.record_state(kernel, abi::state::kernel_stopped, &end);
    }
  }

 private:
  void* start(abi::EventV5 event) {
    void* handle = nullptr;
    calls_.start(context_, &handle, &event);
    return handle;
  }

  int version_;
  abi::EventCalls<abi::EventV5> calls_{};
  void* context_ = nullptr;
  std::uint64_t sequence_ = 0;
};

}  // namespace fabscope::testing
