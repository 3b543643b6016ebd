// What recording adds to a transfer: the same posts and tests over a transport that does nothing,
// with the recorder and without. It includes the clock, the profiler's events and attribution.
#include <fmt/format.h>

#include <thread>

#include "analysis/trace/rank_trace.h"
#include "analysis/trace/seal.h"
#include "plugin/abi/profiler.h"
#include "plugin/attribution.h"
#include "plugin/clock.h"
#include "plugin/comm.h"
#include "plugin/process.h"
#include "tests/bench/bench.h"

extern "C" fabscope::abi::ProfilerV5 ncclProfiler_v6;

namespace fabscope::bench {
namespace {

using namespace std::chrono_literals;

/// A quarter of a ring, so that none is dropped, which would be cheaper.
constexpr int burst = 1 << 15;
constexpr int bursts = 20;
/// That makes 763,000 transfers a second, about the most that a 400G link sees.
constexpr double link_ns_per_64_kib = (64 << 10) * 8 / 400.0;

class InstantSender final : public plugin::Sender {
 public:
  InstantSender() : Sender{{}} {}
  std::unique_ptr<plugin::Memory> register_memory(const plugin::MemoryRange& /*range*/) override {
    return nullptr;
  }
  bool try_send(const plugin::Message& message, plugin::Completion& completion) override {
    completion.finish(0, {message.bytes});
    return true;
  }
  void progress(plugin::Completion& /*wanted*/) override {}
};

void* raise(int type, void* parent, abi::NetPluginEvent detail = {}) {
  static abi::EventV5 event{};  // Filling this in is NCCL's work, and is not counted.
  event.type = type;
  event.parent = parent;
  event.net_plugin = detail;
  void* handle = nullptr;
  ncclProfiler_v6.events.start(nullptr, &handle, &event);
  return handle;
}

abi::Result on_net_event(void** event, abi::NetEvent /*what*/, void* step, std::int64_t id,
                         void* data) {
  *event = raise(abi::event::net_plugin, step, {id, data});
  return abi::Result::success;
}

struct Cost {
  double data_path_ns;
  double drain_ns;
};

Cost measure(plugin::Recorder* recorder) {
  plugin::SendComm comm{std::make_unique<InstantSender>(), recorder};
  auto* const operation = std::bit_cast<void*>(spool::Attribution{0, 0}.bits());
  const auto others_ns = [] {
    return read_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
  };
  const std::int64_t drain_before_ns = others_ns();
  std::int64_t elapsed_ns = 0;
  for (int i = 0; i < bursts; ++i) {
    const std::int64_t start_ns = monotonic_ns();
    for (int j = 0; j < burst; ++j) {
      void* step = recorder ? raise(abi::event::proxy_step, operation) : nullptr;
      comm.test(*comm.send({nullptr, 64 << 10, 0, nullptr}, step), nullptr);
      if (!recorder) continue;
      // NCCL reports three states of each step.
      for (const int state : {8, 20, 9}) ncclProfiler_v6.events.record_state(step, state, nullptr);
      ncclProfiler_v6.events.stop(step);
    }
    elapsed_ns += monotonic_ns() - start_ns;
    if (recorder) std::this_thread::sleep_for(20ms);
  }
  constexpr double count = burst * bursts;
  return {static_cast<double>(elapsed_ns) / count,
          static_cast<double>(others_ns() - drain_before_ns) / count};
}

}  // namespace

void bench_recorder(int rounds, Results& results) {
  const ScratchFolder folder;
  plugin::start_recording({.folder = folder.path(), .rank = 0, .ranks = 1});
  plugin::set_profiler_callback(on_net_event);
  plugin::enable_attribution();
  plugin::Recorder& recorder = plugin::recording()->recorder;

  Samples added, share, drain;
  for (int round = 0; round < rounds; ++round) {
    const Cost with = measure(&recorder);
    added.push_back(with.data_path_ns - measure(nullptr).data_path_ns);
    share.push_back(100 * added.back() / link_ns_per_64_kib);
    drain.push_back(with.drain_ns);
  }
  recorder.finish(true);
  trace::seal(recorder.folder());
  const auto trace = trace::read_rank_trace(folder.path() / trace::rank_file_name(0));
  if (trace.integer("lost_records") > 0) throw std::runtime_error{"the recorder lost records"};

  results.add("recording, ns per transfer", added, 1, std::nullopt, 100);
  results.add("  as % of a 64 KiB transfer's time at 400G", share, 1);
  results.add("  the drain thread's CPU, ns per transfer", drain, 1);
}

}  // namespace fabscope::bench
