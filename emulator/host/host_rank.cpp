#include "emulator/host/host_rank.h"

#include <algorithm>
#include <limits>
#include <set>

#include "emulator/host/communication.h"
#include "emulator/host/kernels.h"
#include "plugin/clock.h"
#include "workloads/collective.h"
#include "workloads/stream_queues.h"

namespace fabscope {
namespace {

using host::Communication;

class HostRank final : public EmulatedRank {
 public:
  explicit HostRank(const RankSetup& setup) : EmulatedRank{setup}, net_{mpi_, plugin_} {
    plugin_.attribute("library", "fabscope host collectives");
    plugin_.attribute("library_version", FABSCOPE_VERSION);
    open_group(world());
  }
  ~HostRank() override { abandon(); }

 private:
  struct GroupState {
    GroupState(const LoadedPlugin& plugin, const GroupMembers& members, Group group, int hosts)
        : profiler{plugin, members.name, members.key, hosts, group.size, group.index} {}

    host::Profiler profiler;
    std::map<std::pair<int, bool>, host::Link> links;  ///< By peer, and whether it sends.
    std::optional<Buffer> staging;
    std::optional<Ticket> newest;
  };

  /// What an operation that has not started needs beyond its description.
  struct Waiting {
    std::unique_ptr<Communication> communication;
    RankFaults::Hold hold;
    /// For compute that waits only for its stream: when it was enqueued, and when it began.
    std::optional<std::int64_t> free_since_ns{}, began_ns{};
  };

  struct StreamState {
    std::deque<Waiting> waiting;
    std::int64_t newest = -1;
    Communication* newest_communication = nullptr;  ///< Lasts until `newest` has finished.
  };

  struct Running {
    Ticket ticket;
    std::int64_t start_ns;
    /// When compute ends, or a communication that is held up starts; else 0.
    std::int64_t busy_until_ns = 0;
    std::unique_ptr<Communication> communication;
  };

  void open_group(Group group) override {
    std::set<int> group_hosts;
    for (int i = 0; i < group.size; ++i) group_hosts.insert(hosts()[members(group).world_rank(i)]);
    groups_.emplace_back(plugin_, members(group), group, static_cast<int>(group_hosts.size()));
  }

  void open_stream(Stream /*stream*/) override { streams_.emplace_back(); }

  void open_allocation(int id, Bytes size) override { memory_.allocate(id, size); }

  void close_allocation(int id) noexcept override {
    for (GroupState& group : groups_) {
      for (auto& entry : group.links) entry.second.deregister(id);
    }
    memory_.release(id);
  }

  void accept(Ticket ticket, Operation operation) override {
    StreamState& stream = streams_[ticket.stream];
    Waiting& waiting = stream.waiting.emplace_back(Waiting{nullptr, faults_.hold_of(operation)});
    if (operation.group) {
      waiting.communication = prepare(operation, *operation.group);
      const auto before = std::exchange(groups_[operation.group->id].newest, ticket);
      if (before && before->operation == stream.newest && !test(*before) && !operation.on.after &&
          !waiting.hold) {
        stream.newest_communication->precede(*waiting.communication);
      }
    } else if (std::holds_alternative<Compute>(operation.work) && !operation.on.after) {
      waiting.free_since_ns = monotonic_ns();
    }
    stream.newest = ticket.operation;
    stream.newest_communication = waiting.communication.get();
    queues_.add(ticket, std::move(operation));
  }

  /// On a GPU, compute follows compute at once. So it does here, however late this thread, which
  /// also moves the data, notices the first one's end.
  void end_compute(const Running& running) {
    const Ticket ticket = running.ticket;
    queues_.finish(ticket);
    std::deque<Waiting>& next = streams_[ticket.stream].waiting;
    const bool is_followed = !next.empty() && next.front().free_since_ns &&
                             *next.front().free_since_ns <= running.busy_until_ns;
    if (is_followed) next.front().began_ns = running.busy_until_ns;
    finish(ticket, running.start_ns, is_followed ? running.busy_until_ns : monotonic_ns());
  }

  Buffer staging_of(Group group) {
    std::optional<Buffer>& staging = groups_[group.id].staging;
    if (!staging) {
      staging = Buffer{-2 - group.id, 0, host::staging_size.count};  // No workload has this id.
      memory_.allocate(staging->allocation, host::staging_size);
    }
    return *staging;
  }

  std::unique_ptr<Communication> prepare(const Operation& operation, Group group) {
    GroupState& state = groups_[group.id];
    const auto* call = std::get_if<CollectiveCall>(&operation.work);
    host::Schedule schedule =
        call ? host::make_schedule(*call, group, reduces(call->kind) ? staging_of(group) : Buffer{},
                                   algorithm_)
             : host::make_schedule(std::get<Exchange>(operation.work), group);
    void* collective = schedule.algorithm ? state.profiler.enqueue_collective(
                                                std::string{fabscope::name_of(call->kind)},
                                                schedule.algorithm, call->input.bytes, call->root)
                                          : nullptr;
    std::vector<Communication::Route> routes;
    routes.reserve(schedule.flows.size());
    for (const host::Flow& flow : schedule.flows) {
      const host::Link::Ends ends{members(group).key, mpi_.rank(),
                                  members(group).world_rank(flow.peer), flow.sends};
      host::Link& link =
          state.links
              .try_emplace({flow.peer, flow.sends}, net_, memory_, state.profiler, faults_, ends)
              .first->second;
      std::size_t bytes = 0;
      for (const host::Hop& hop : flow.hops) bytes += hop.buffer.bytes;
      routes.push_back({&link, schedule.algorithm
                                   ? collective
                                   : state.profiler.enqueue_message(flow.sends, bytes, flow.peer)});
    }
    return std::make_unique<Communication>(std::move(schedule), routes, group.size, memory_,
                                           landing_, state.profiler);
  }

  bool progress() override {
    bool moved = start_what_can();
    bool ended = false;
    for (Running& running : running_) {
      if (!running.communication) continue;
      if (running.busy_until_ns > 0) {
        running.start_ns = monotonic_ns();
        if (running.start_ns < running.busy_until_ns) continue;
        running.busy_until_ns = 0;
      }
      moved |= running.communication->progress();
    }
    std::erase_if(running_, [&](const Running& running) {
      const bool is_done = running.communication
                               ? running.busy_until_ns == 0 && running.communication->is_done()
                               : monotonic_ns() >= running.busy_until_ns;
      if (is_done && running.communication) end(running.ticket, running.start_ns);
      if (is_done && !running.communication) end_compute(running);
      ended |= is_done;
      return is_done;
    });
    // At once, so that the time that the workload takes to enqueue more is not a gap.
    if (ended) start_what_can();
    return moved || ended;
  }

  bool start_what_can() {
    bool any = false;
    while (const StreamQueues::Entry* entry = queues_.start_next(*this)) {
      start_operation(entry->ticket, entry->operation);
      any = true;
    }
    return any;
  }

  void start_operation(Ticket ticket, const Operation& operation) {
    std::deque<Waiting>& queue = streams_[ticket.stream].waiting;
    auto [communication, hold, free_since_ns, began_ns] = std::move(queue.front());
    queue.pop_front();
    const std::int64_t start_ns = began_ns ? *began_ns : monotonic_ns();
    const std::int64_t release_ns = hold ? faults_.release_ns(hold, start_ns) : start_ns;
    if (const auto* compute = std::get_if<Compute>(&operation.work)) {
      running_.push_back({ticket, start_ns, release_ns + to_ns(compute->duration), nullptr});
    } else if (const auto* fill = std::get_if<Fill>(&operation.work)) {
      host::fill(memory_.at(fill->buffer), fill->pattern);
      end(ticket, start_ns);
    } else if (const auto* check = std::get_if<Check>(&operation.work)) {
      end(ticket, start_ns, host::count_wrong(memory_.at(check->buffer), check->pattern));
    } else if (const auto* upload = std::get_if<Upload>(&operation.work)) {
      std::ranges::copy(upload->data, memory_.at(upload->buffer).begin());
      end(ticket, start_ns);
    } else if (const auto* move = std::get_if<MoveTokens>(&operation.work)) {
      host::move_tokens(move->kernel, move->shape,
                        move->addresses([&](Buffer buffer) { return memory_.at(buffer).data(); }));
      end(ticket, start_ns);
    } else {
      running_.push_back({ticket, start_ns, hold ? release_ns : 0, std::move(communication)});
    }
  }

  void end(Ticket ticket, std::int64_t start_ns, std::optional<std::int64_t> wrong = std::nullopt) {
    finish(ticket, start_ns, monotonic_ns(), wrong);
    queues_.finish(ticket);
  }

  [[nodiscard]] std::optional<std::int64_t> quiet_until_ns() const override {
    std::int64_t until = std::numeric_limits<std::int64_t>::max();
    for (const Running& running : running_) {
      if (running.busy_until_ns == 0) return std::nullopt;
      until = std::min(until, running.busy_until_ns);
    }
    return until;
  }

  host::Net net_;
  host::Memory memory_;
  host::Landing landing_{memory_};
  const host::Algorithm algorithm_ = host::chosen_algorithm();
  std::deque<GroupState> groups_;
  StreamQueues queues_;
  std::deque<StreamState> streams_;
  std::vector<Running> running_;
};

}  // namespace

std::unique_ptr<EmulatedRank> make_host_rank(const RankSetup& setup) {
  return std::make_unique<HostRank>(setup);
}

}  // namespace fabscope
