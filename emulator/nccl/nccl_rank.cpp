#include "emulator/nccl/nccl_rank.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <limits>
#include <thread>

#include "emulator/nccl/communicator.h"
#include "emulator/nccl/event_clock.h"
#include "emulator/nccl/kernels.h"
#include "plugin/os/clock.h"

namespace fabscope {
namespace {

using gpu::EventClock;
using gpu::require;
using Event = EventClock::Event;
using WrongCount = unsigned long long;

/// Checks in flight.
constexpr std::size_t check_slots = 1024;
/// Half of the iterations that a sweep has in flight, so that the GPU has the other half to run.
constexpr std::size_t max_timed_together = 8;

class NcclRank final : public EmulatedRank {
 public:
  explicit NcclRank(const RankSetup& setup)
      : EmulatedRank{setup},
        needs_only_means_{setup.needs_only_means},
        anchor_{clock_.synchronize()} {
    plugin_.attribute("library", "NCCL");
    plugin_.attribute("library_version", gpu::nccl().version_text());
    void* counts = nullptr;
    require(cudaHostAlloc(&counts, check_slots * sizeof(WrongCount), cudaHostAllocDefault),
            "allocate pinned memory");
    host_counts_.reset(counts);
    open_group(world());
  }
  ~NcclRank() override { abandon(); }

  void launch(Graph graph, const std::function<void()>& enqueue) override {
    StreamState& stream = streams_[graph.stream.id];
    if (!stream.pending.empty()) throw std::logic_error{"a graph is launched on a busy stream"};
    if (monotonic_ns() - stream.anchor.time_ns > EventClock::anchor_life_ns) {
      stream.anchor = clock_.synchronize();
    }
    GraphState& state = graphs_[graph.id];
    launching_ = {&state, graph.stream, clock_.make_event()};
    if (state.launcher) {
      enqueue();
    } else {
      capture(state, stream.handle.get(), enqueue);
    }
    if (stream.pending.size() != state.nodes.size()) throw graph_has_changed();
    require(cudaGraphLaunch(state.launcher.get(), stream.handle.get()), "launch a graph");
    require(cudaEventRecord(launching_->end.get(), stream.handle.get()), "record an event");
    launching_.reset();
  }

 private:
  struct Pending {
    Ticket ticket;
    Event start;
    Event end;  ///< Null until `end_batch`, if it is timed together with those that follow.
    /// Says that it has finished: `end`, or for a graph's node, whose events are from the launch
    /// before until it runs, the end of the launch.
    Event gate;
    std::optional<std::size_t> check_slot;
  };

  struct StreamState {
    gpu::StreamHandle handle;
    EventClock::Anchor anchor;
    std::deque<Pending> pending;
    std::int64_t last_end_ns = 0;
    std::size_t in_batch = 0;  ///< The last ones, which have no end yet.
  };

  struct GraphState {
    std::vector<Pending> nodes;  ///< As captured.
    gpu::GraphLauncher launcher;
  };

  struct Launch {
    GraphState* graph;
    Stream stream;
    Event end;
  };

  struct HoldUp {
    const RankFaults* faults = nullptr;
    RankFaults::Hold hold;
  };

  static std::logic_error graph_has_changed() {
    return std::logic_error{"a graph must hold the same operations, on its own stream, every time"};
  }

  void open_group(Group group) override {
    std::vector<int> ranks;
    ranks.reserve(group.size);
    for (int i = 0; i < group.size; ++i) ranks.push_back(members(group).world_rank(i));
    communicators_.emplace_back(mpi_, ranks, group, [this](Buffer part) { return address(part); });
  }

  void open_stream(Stream /*stream*/) override {
    streams_.push_back({gpu::create_stream(), anchor_, {}});
  }

  void open_allocation(int id, Bytes size) override {
    void* data = (memory_[id] = gpu::allocate_on_device(size.count)).get();
    require(cudaMemsetAsync(data, 0, size.count, nullptr), "clear a buffer");
    require(cudaStreamSynchronize(nullptr), "clear a buffer");
  }

  void close_allocation(int id) noexcept override {
    // Freeing waits for every kernel, and after a failure NCCL's may never end.
    if (std::uncaught_exceptions() > 0) return;
    graphs_.clear();  // They may point into it.
    memory_.erase(id);
  }

  void enter_barrier() override {
    anchor_ = clock_.synchronize();
    for (StreamState& stream : streams_) stream.anchor = anchor_;
    EmulatedRank::enter_barrier();
  }

  [[nodiscard]] void* address(Buffer buffer) const {
    return static_cast<std::byte*>(memory_.at(buffer.allocation).get()) + buffer.offset;
  }

  void capture(GraphState& state, cudaStream_t stream, const std::function<void()>& enqueue) {
    if (gpu::nccl().version < NCCL_VERSION(2, 28, 0)) {
      throw std::runtime_error{
          "-G and --mode low-latency need NCCL 2.28 or later, to tie a replay's transfers to it."};
    }
    require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a capture");
    enqueue();
    end_batch(streams_[launching_->stream.id]);
    cudaGraph_t captured = nullptr;
    require(cudaStreamEndCapture(stream, &captured), "capture a graph");
    const gpu::GraphHandle graph{captured};
    cudaGraphExec_t launcher = nullptr;
    require(cudaGraphInstantiateWithFlags(&launcher, captured, 0), "instantiate a graph");
    state.launcher.reset(launcher);
  }

  void accept(Ticket ticket, Operation operation) override {
    StreamState& stream = streams_[ticket.stream];
    if (!launching_) {
      stream.pending.push_back(issue(ticket, operation, stream));
      if (stream.in_batch == max_timed_together) end_batch(stream);
      return;
    }

    std::vector<Pending>& nodes = launching_->graph->nodes;
    const std::size_t place = stream.pending.size();
    if (!launching_->graph->launcher) nodes.push_back(issue(ticket, operation, stream));
    if (ticket.stream != launching_->stream.id || place >= nodes.size() ||
        std::holds_alternative<Check>(operation.work)) {
      throw graph_has_changed();
    }
    plugin_.driver().replay(nodes[place].ticket.operation, ticket.operation);
    stream.pending.push_back({ticket, nodes[place].start, nodes[place].end, launching_->end});
  }

  /// A timed event keeps the GPU from the next kernel for microseconds. So an operation that
  /// follows another directly starts at that one's end, and where only means are wanted, a batch of
  /// collectives has no events inside.
  Pending issue(Ticket ticket, const Operation& operation, StreamState& state) {
    cudaStream_t stream = state.handle.get();
    const auto after = operation.on.after;
    const bool waits = after && after->stream != ticket.stream && !test(*after);
    // Held up after its start, compute overruns; held up before it, anything else is late.
    const RankFaults::Hold hold = faults_.hold_of(operation);
    const bool joins_batch = needs_only_means_ && operation.group && !waits && !hold;
    if (!joins_batch) end_batch(state);
    if (waits) {
      end_batch(streams_[after->stream]);
      const auto& others = streams_[after->stream].pending;
      const auto found = std::ranges::lower_bound(
          others, after->operation, {}, [](const Pending& each) { return each.ticket.operation; });
      require(cudaStreamWaitEvent(stream, found->gate.get(), 0), "order two streams");
    }
    if (hold && operation.group) hold_up(hold, stream);
    Pending pending{ticket, waits || hold ? record(stream) : next_start(state)};
    if (hold && !operation.group) hold_up(hold, stream);
    const auto communicate = [&](const auto& work) {
      communicators_[operation.group->id].enqueue(work, stream);
    };
    std::visit(
        Overloaded{
            [&](const Compute& compute) {
              require(gpu::launch_compute(to_ns(compute.duration), stream), "compute");
            },
            [&](const Fill& fill) {
              require(
                  gpu::launch_fill(address(fill.buffer), fill.buffer.bytes, fill.pattern, stream),
                  "fill a buffer");
            },
            [&](const Check& check) { pending.check_slot = issue_check(check, stream); },
            [&](const Upload& upload) {
              require(cudaMemcpyAsync(address(upload.buffer), upload.data.data(),
                                      upload.data.size(), cudaMemcpyHostToDevice, stream),
                      "copy a table");
            },
            [&](const MoveTokens& move) {
              const auto buffers = move.addresses([&](Buffer buffer) { return address(buffer); });
              require(gpu::launch_tokens(move.kernel, move.shape, buffers, stream), "move tokens");
            },
            communicate},
        operation.work);
    if (joins_batch) {
      ++state.in_batch;
    } else {
      pending.gate = pending.end = record(stream);
    }
    return pending;
  }

  Event next_start(StreamState& stream) {
    if (stream.in_batch > 0) return stream.pending.back().start;
    if (!stream.pending.empty()) {
      const Event& end = stream.pending.back().end;
      if (launching_ || !EventClock::has_happened(end)) return end;
    }
    return record(stream.handle.get());
  }

  void end_batch(StreamState& stream) {
    if (stream.in_batch == 0) return;
    const Event end = record(stream.handle.get());
    const std::size_t first = stream.pending.size() - std::exchange(stream.in_batch, 0);
    for (std::size_t i = first; i < stream.pending.size(); ++i) {
      stream.pending[i].end = end;
      if (launching_) {
        launching_->graph->nodes[i].end = end;
      } else {
        stream.pending[i].gate = end;
      }
    }
  }

  /// A host function, since only when the stream gets there is it known for how long.
  void hold_up(RankFaults::Hold hold, cudaStream_t stream) {
    const auto sleep = [](void* data) {
      const auto& [faults, what] = *static_cast<const HoldUp*>(data);
      const std::int64_t release_ns = faults->release_ns(what, monotonic_ns());
      while (monotonic_ns() < release_ns) {
        std::this_thread::sleep_for(std::chrono::nanoseconds{release_ns - monotonic_ns()});
      }
    };
    HoldUp& data = hold_ups_[{hold.straggles, hold.may_hang}];
    if (!data.faults) data = {&faults_, hold};
    require(cudaLaunchHostFunc(stream, sleep, &data), "hold a stream up");
  }

  Event record(cudaStream_t stream) {
    Event event = clock_.make_event();
    // In a capture, only an external event is really recorded on each launch.
    const unsigned flags = launching_ ? cudaEventRecordExternal : cudaEventRecordDefault;
    require(cudaEventRecordWithFlags(event.get(), stream, flags), "record an event");
    return event;
  }

  std::size_t issue_check(const Check& check, cudaStream_t stream) {
    const std::size_t slot = checks_issued_++ % check_slots;
    while (slot_is_busy_[slot]) {
      if (!progress()) ::sched_yield();
    }
    slot_is_busy_[slot] = true;
    WrongCount* count = static_cast<WrongCount*>(device_counts_.get()) + slot;
    require(cudaMemsetAsync(count, 0, sizeof *count, stream), "clear a counter");
    require(
        gpu::launch_check(address(check.buffer), check.buffer.bytes, check.pattern, count, stream),
        "check a buffer");
    require(cudaMemcpyAsync(static_cast<WrongCount*>(host_counts_.get()) + slot, count,
                            sizeof *count, cudaMemcpyDeviceToHost, stream),
            "read a counter");
    return slot;
  }

  bool progress() override {
    if (launching_) return false;  // The launch's events are not recorded yet.
    bool moved = false;
    for (StreamState& stream : streams_) {
      end_batch(stream);
      while (!stream.pending.empty() && EventClock::has_happened(stream.pending.front().gate)) {
        harvest(stream);
        moved = true;
      }
    }
    if (!moved) std::ranges::for_each(communicators_, &gpu::Communicator::require_health);
    return moved;
  }

  /// Finishes the first operation, or the first batch, whose operations share its time evenly.
  void harvest(StreamState& stream) {
    const Pending done = stream.pending.front();
    EventClock::Anchor& anchor = stream.anchor;
    // CUDA's times are rounded, and must not put a start before the end that is the same event.
    const std::int64_t start_ns = std::max(
        stream.last_end_ns, anchor.time_ns + EventClock::elapsed_ns(anchor.event, done.start));
    const std::int64_t end_ns = start_ns + EventClock::elapsed_ns(done.start, done.end);
    stream.last_end_ns = end_ns;
    if (end_ns - anchor.time_ns > EventClock::anchor_life_ns && done.gate == done.end) {
      anchor = {done.end, end_ns};
    }
    std::optional<std::int64_t> wrong;
    if (done.check_slot) {
      wrong = static_cast<WrongCount*>(host_counts_.get())[*done.check_slot];
      slot_is_busy_[*done.check_slot] = false;
    }
    const auto is_later = [&](const Pending& each) { return each.end != done.end; };
    const std::int64_t count =
        std::ranges::find_if(stream.pending, is_later) - stream.pending.begin();
    const auto boundary_ns = [&](std::int64_t i) {
      return start_ns + (end_ns - start_ns) * i / count;
    };
    for (std::int64_t i = 0; i < count; ++i) {
      finish(stream.pending.front().ticket, boundary_ns(i), boundary_ns(i + 1), wrong);
      stream.pending.pop_front();
    }
  }

  [[nodiscard]] std::optional<std::int64_t> quiet_until_ns() const override {
    const auto is_idle = [](const StreamState& stream) { return stream.pending.empty(); };
    if (!std::ranges::all_of(streams_, is_idle)) return std::nullopt;
    return std::numeric_limits<std::int64_t>::max();
  }

  bool needs_only_means_;
  EventClock clock_;
  EventClock::Anchor anchor_;
  gpu::DeviceMemory device_counts_ = gpu::allocate_on_device(check_slots * sizeof(WrongCount));
  gpu::PinnedMemory host_counts_;
  std::array<bool, check_slots> slot_is_busy_{};
  std::size_t checks_issued_ = 0;
  std::map<std::pair<bool, bool>, HoldUp> hold_ups_;
  std::map<int, gpu::DeviceMemory> memory_;
  std::deque<StreamState> streams_;
  std::deque<gpu::Communicator> communicators_;
  /// After the communicators, since NCCL waits for their graphs to be destroyed.
  std::map<int, GraphState> graphs_;
  std::optional<Launch> launching_;
};

}  // namespace

std::unique_ptr<EmulatedRank> make_nccl_rank(const RankSetup& setup) {
  return std::make_unique<NcclRank>(setup);
}

}  // namespace fabscope
