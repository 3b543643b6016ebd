// What recording adds to a transfer: the same posts and tests over a transport that does nothing,
// with the recorder and without. It includes the clock, the profiler's events and attribution.
#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <deque>
#include <fstream>
#include <thread>

#include "analysis/trace/rank_trace.h"
#include "analysis/trace/seal.h"
#include "emulator/stolen_time.h"
#include "plugin/attribution.h"
#include "plugin/comm.h"
#include "plugin/os/clock.h"
#include "plugin/process.h"
#include "plugin/profiler/profiler.h"
#include "plugin/wrap/wrap.h"
#include "tests/bench/bench.h"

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

const abi::ProfilerV5& profiler = plugin::own_profiler_v5();

void* raise(int type, void* parent, abi::NetPluginEvent detail = {}) {
  static abi::EventV5 event{};  // Filling this in is NCCL's work, and is not counted.
  event.type = type;
  event.parent = parent;
  event.net_plugin = detail;
  void* handle = nullptr;
  profiler.events.start(nullptr, &handle, &event);
  return handle;
}

abi::Result on_net_event(void** event, abi::NetEvent /*what*/, void* step, std::int64_t id,
                         void* data) {
  *event = raise(abi::event::net_plugin, step, {id, data});
  return abi::Result::success;
}

std::int64_t other_threads_ns() {
  return read_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

/// `transfer` posts one, with its step, and tests it.
template <typename Transfer>
void measure(benchmark::State& state, bool is_recorded, Transfer&& transfer) {
  auto* const operation = std::bit_cast<void*>(spool::Attribution{0, 0}.bits());
  while (state.KeepRunningBatch(burst)) {
    for (int j = 0; j < burst; ++j) {
      void* step = is_recorded ? raise(abi::event::proxy_step, operation) : nullptr;
      transfer(step);
      if (!is_recorded) continue;
      // NCCL reports three states of each step.
      for (const int reached : {8, 20, 9}) profiler.events.record_state(step, reached, nullptr);
      profiler.events.stop(step);
    }
    // The drain then sees the rate of a 400G link.
    state.PauseTiming();
    if (is_recorded) std::this_thread::sleep_for(burst * link_ns_per_64_kib * 1ns);
    state.ResumeTiming();
  }
}

void measure_own(benchmark::State& state, plugin::Recorder* recorder) {
  plugin::SendComm comm{std::make_unique<InstantSender>(), recorder};
  const std::int64_t before_ns = other_threads_ns();
  measure(state, recorder != nullptr, [&](void* step) {
    comm.test(*comm.send({nullptr, 64 << 10, 0, nullptr, step}), nullptr);
  });
  if (recorder)
    state.counters["drain"] = {static_cast<double>(other_threads_ns() - before_ns),
                               benchmark::Counter::kAvgIterations};
}

/// A net plugin that gives its own address for every comm and request, and is always done.
const abi::NetV12& instant_plugin() {
  static abi::NetV12 table{"instant"};
  constexpr auto ok = abi::Result::success;
  table.properties = [](int, abi::PropertiesV12*) { return ok; };
  table.listen = [](void*, int, void*, void** listener) { return *listener = &table, ok; };
  table.connect = [](void*, int, void*, void** comm, void**) { return *comm = &table, ok; };
  table.setup.accept = [](void*, void** comm, void**) { return *comm = &table, ok; };
  table.post.isend = [](void*, void*, std::size_t, int, void*, void*, void** request) {
    return *request = &table, ok;
  };
  table.post.irecv = [](void*, int, void**, std::size_t*, int*, void**, void**, void** request) {
    return *request = &table, ok;
  };
  table.finish.test = [](void*, int* done, int* size) { return *done = *size = 1, ok; };
  table.finish.close_send = table.finish.close_recv =
      table.finish.close_listen = [](void*) { return ok; };
  return table;
}

void measure_through(benchmark::State& state, const abi::NetV12& net, bool is_recorded,
                     bool sends) {
  std::array<std::byte, abi::handle_bytes> handle{};
  void *listener = nullptr, *comm = nullptr, *none = nullptr;
  net.listen(nullptr, 0, handle.data(), &listener);
  sends ? net.connect(nullptr, 0, handle.data(), &comm, &none)
        : net.setup.accept(listener, &comm, &none);
  measure(state, is_recorded, [&](void* step) {
    std::size_t bytes = 64 << 10;
    int tag = 0, done = 0, size = 0;
    void* request = nullptr;
    sends ? net.post.isend(comm, nullptr, bytes, tag, nullptr, step, &request)
          : net.post.irecv(comm, 1, &none, &bytes, &tag, &none, &step, &request);
    net.finish.test(request, &done, &size);
  });
  (sends ? net.finish.close_send : net.finish.close_recv)(comm);
  net.finish.close_listen(listener);
}

struct Sustained {
  double millions_per_s, lost, grown_mib;
};

double resident_mib() {
  double pages = 0;
  std::ifstream{"/proc/self/statm"} >> pages >> pages;
  return pages * ::getpagesize() / (1 << 20);
}

/// For twice as many transfers as are kept singly. An operation has 64, on four connections.
Sustained sustain() {
  constexpr std::int64_t transfers = 36'000'000, ns_each = 198, per_operation = 64;
  const ScratchFolder folder;
  plugin::Recorder recorder{{.folder = folder.path()}};
  std::deque<plugin::SendComm> comms;
  for (int i = 0; i < 4; ++i) comms.emplace_back(std::make_unique<InstantSender>(), &recorder);
  double early_mib = 0;
  const std::int64_t start_ns = monotonic_ns();
  for (std::int64_t done = 0; done < transfers; done += per_operation) {
    auto* const step = std::bit_cast<void*>(spool::Attribution{0, done / per_operation}.bits());
    for (int i = 0; i < per_operation; ++i) {
      plugin::SendComm& comm = comms[i % comms.size()];
      comm.test(*comm.send({nullptr, 64 << 10, 0, nullptr, step}), nullptr);
    }
    // By then the first transfers have been folded.
    if (early_mib == 0 && done > transfers * 2 / 3) early_mib = resident_mib();
    while (monotonic_ns() < start_ns + done * ns_each) continue;
  }
  const auto took_ns = static_cast<double>(monotonic_ns() - start_ns);
  const double grown_mib = resident_mib() - early_mib;
  recorder.finish(true);
  double lost = transfers;
  for (const int index : {1, 2}) {  // The ring of transfers, and its spare.
    spool::RingHeader ring{};
    std::ifstream{recorder.folder() / fmt::format("{}{}", spool::ring_prefix, index)}.read(
        reinterpret_cast<char*>(&ring), sizeof ring);
    lost -= static_cast<double>(ring.tail);
  }
  return {transfers * 1e3 / took_ns, lost, grown_mib};
}

void answer_attribution() {
  plugin::set_profiler_callback(on_net_event, 12);
  plugin::enable_attribution();
}

}  // namespace

void bench_sustained(int rounds, Results& results) {
  answer_attribution();
  Samples rate, lost, grown;
  for (int round = 0; round < rounds; ++round) {
    const StolenTime before = StolenTime::now();
    const Sustained run = sustain();
    rate.push_back(run.millions_per_s);
    lost.push_back(run.lost);
    grown.push_back(run.grown_mib);
    fmt::print(stderr, "{} lost, with a CPU stopped for {}\n", run.lost,
               to_text(from_ns(StolenTime::now().max_ns_since(before))));
  }
  results.add("sustained recording, million transfers a second", rate, 2, 5);
  results.add("  transfers lost in the worst round", {std::ranges::max(lost)}, 0, std::nullopt, 0);
  results.add("  growth of resident memory in the last third, MiB", grown, 1);
}

void bench_recorder(int rounds, Results& results) {
  const ScratchFolder folder;
  plugin::start_recording({.folder = folder.path(), .rank = 0, .ranks = 1});
  answer_attribution();
  plugin::Recorder& recorder = plugin::recording()->recorder;

  const abi::NetV12& inner = instant_plugin();
  const auto& outer = *static_cast<abi::NetV12*>(plugin::wrapping_net_table(12, &inner));
  const auto add = [](const char* name, auto body, auto... arguments) {
    benchmark::RegisterBenchmark(name, body, arguments...)
        ->Iterations(std::int64_t{burst} * bursts);
  };
  add("recorded", measure_own, &recorder);
  add("plain", measure_own, nullptr);
  add("recorded send", measure_through, std::cref(outer), true, true);
  add("plain send", measure_through, std::cref(inner), false, true);
  add("recorded receive", measure_through, std::cref(outer), true, false);
  add("plain receive", measure_through, std::cref(inner), false, false);
  const auto times_ns = run_microbenchmarks(rounds);
  const auto added = [&](const std::string& what) {
    Samples samples = times_ns.at("recorded" + what);
    std::ranges::transform(samples, times_ns.at("plain" + what), samples.begin(), std::minus{});
    return samples;
  };
  plugin::recording()->finish(true);
  trace::seal(recorder.folder());
  const auto trace = trace::read_rank_trace(folder.path() / trace::rank_file_name(0));
  if (trace.integer("lost_records") > 0) {
    throw std::runtime_error{"the disk stalled and records were lost. Try TMPDIR=/dev/shm."};
  }

  results.add("recording, ns per transfer", added(""), 1, std::nullopt, 50);
  results.add("  the drain thread's CPU, ns per transfer", times_ns.at("drain"), 1);
  results.add("wrap with recording, ns per send", added(" send"), 1, std::nullopt, 150);
  results.add("wrap with recording, ns per receive", added(" receive"), 1, std::nullopt, 150);
}

}  // namespace fabscope::bench
