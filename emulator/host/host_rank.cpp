#include "emulator/host/host_rank.h"

#include <algorithm>
#include <limits>
#include <set>

#include "emulator/host/communication.h"
#include "emulator/host/shared_link.h"
#include "plugin/os/clock.h"
#include "workloads/core/collective.h"
#include "workloads/core/stream_queues.h"

namespace fabscope {
namespace {

using host::Communication;
/// An operation's, one for each ring.
using Channels = std::vector<Communication>;

/// Connections are made outside the timing, so a request to relay may wait this long.
constexpr std::int64_t relay_mail_ns = 1'000'000;

class HostRank final : public EmulatedRank {
 public:
  HostRank(const RankSetup& setup, host::Net& net, host::MemorySpace& space)
      : EmulatedRank{setup},
        cluster_{setup.cluster},
        net_{net},
        handles_{mpi_},
        memory_{space},
        may_relay_{cluster_.host_count() > 1 && cluster_.ranks() > cluster_.host_count()} {
    plugin_.attribute("library", "fabscope host collectives");
    plugin_.attribute("library_version", FABSCOPE_VERSION);
    open_group(world());
  }
  ~HostRank() override { abandon(); }

 private:
  struct GroupState {
    GroupState(const LoadedPlugin& plugin, const GroupMembers& members, Group group, int hosts,
               host::Rings rings)
        : profiler{plugin, members.name, members.key, hosts, group.size, group.index},
          rings{std::move(rings)} {}

    host::Profiler profiler;
    host::Rings rings;
    std::map<host::LinkId, std::unique_ptr<host::Link>> links;
    std::optional<Buffer> staging;
  };

  /// What an operation that has not started needs beyond its description.
  struct Waiting {
    Channels channels;
    RankFaults::Hold hold;
    /// For compute that waits only for its stream: when it was enqueued, and when it began.
    std::optional<std::int64_t> free_since_ns{}, began_ns{};
  };

  struct Running {
    Ticket ticket;
    std::int64_t start_ns;
    /// When compute ends, or a communication that is held up starts; else 0.
    std::int64_t busy_until_ns = 0;
    Channels channels{};  ///< None for compute.
  };

  void open_group(Group group) override {
    std::vector<int> ranks(group.size);
    std::set<int> group_hosts;
    for (int i = 0; i < group.size; ++i) {
      ranks[i] = members(group).world_rank(i);
      group_hosts.insert(hosts()[ranks[i]]);
    }
    groups_.emplace_back(plugin_, members(group), group, static_cast<int>(group_hosts.size()),
                         cluster_.rings(ranks));
  }

  void open_stream(Stream /*stream*/) override { streams_.emplace_back(); }

  void open_allocation(int id, Bytes size) override { memory_.allocate(id, size); }

  void close_allocation(int id) noexcept override {
    for (GroupState& group : groups_) {
      for (auto& entry : group.links) entry.second->forget(id);
    }
    memory_.release(id);
  }

  void accept(Ticket ticket, Operation operation) override {
    Waiting& waiting =
        streams_[ticket.stream].emplace_back(Waiting{{}, faults_.hold_of(operation)});
    if (operation.group) {
      waiting.channels = prepare(operation, *operation.group);
    } else if (std::holds_alternative<Compute>(operation.work) && !operation.on.after) {
      waiting.free_since_ns = monotonic_ns();
    }
    queues_.add(ticket, std::move(operation));
  }

  /// On a GPU, compute follows compute at once. So it does here, however late this thread, which
  /// also moves the data, notices the first one's end.
  void end_compute(const Running& running) {
    const Ticket ticket = running.ticket;
    queues_.finish(ticket);
    std::deque<Waiting>& next = streams_[ticket.stream];
    const bool is_followed = !next.empty() && next.front().free_since_ns &&
                             *next.front().free_since_ns <= running.busy_until_ns;
    if (is_followed) next.front().began_ns = running.busy_until_ns;
    finish(ticket, running.start_ns, is_followed ? running.busy_until_ns : monotonic_ns());
  }

  Buffer staging_of(GroupState& group) {
    if (!group.staging)
      group.staging = memory_.allocate({group.rings.size() * host::staging_size.count});
    return *group.staging;
  }

  host::LinkContext context_of(GroupState& group) {
    return {net_, handles_, memory_, group.profiler, faults_};
  }

  std::unique_ptr<host::Link> open_link(GroupState& group, const host::LinkId& link) {
    const host::LinkContext context = context_of(group);
    const bool sends = link.sender == mpi_.rank();
    if (cluster_.is_within_host(link.sender, link.receiver)) {
      return sends ? make_shared_sender(context, link) : make_shared_receiver(context, link);
    }
    const auto [rank, rail] = cluster_.egress(link.sender, link.receiver);
    if (!sends) return make_net_receiver(context, link, rank);
    if (rank != link.sender) return make_shared_sender(context, link);
    return make_net_sender(context, link, rail < std::ssize(net_.ports) ? rail : net_.device);
  }

  host::Link& link_for(Group group, int channel, const host::Flow& flow) {
    const int own = mpi_.rank();
    const int peer = members(group).world_rank(flow.peer);
    const host::LinkId id{members(group).key, channel, flow.sends ? own : peer,
                          flow.sends ? peer : own};
    std::unique_ptr<host::Link>& link = groups_[group.id].links[id];
    if (!link) link = open_link(groups_[group.id], id);
    return *link;
  }

  Channels prepare(const Operation& operation, Group group) {
    GroupState& state = groups_[group.id];
    const auto* call = std::get_if<CollectiveCall>(&operation.work);
    std::vector<host::Schedule> schedules;
    if (call) {
      schedules =
          host::make_schedules(*call, group, state.rings,
                               reduces(call->kind) ? staging_of(state) : Buffer{}, algorithm_);
    } else {
      schedules.push_back(host::make_schedule(std::get<Exchange>(operation.work), group));
    }
    const char* const algorithm = schedules.front().algorithm;
    void* collective =
        algorithm ? state.profiler.enqueue_collective(std::string{fabscope::name_of(call->kind)},
                                                      algorithm, call->input.bytes, call->root,
                                                      static_cast<int>(schedules.size()))
                  : nullptr;
    Channels channels;
    channels.reserve(schedules.size());
    for (host::Schedule& schedule : schedules) {
      std::vector<Communication::Route> routes;
      routes.reserve(schedule.flows.size());
      for (const host::Flow& flow : schedule.flows) {
        std::size_t bytes = 0;
        for (const host::Hop& hop : flow.hops) bytes += hop.buffer.bytes;
        routes.push_back({&link_for(group, schedule.channel, flow),
                          algorithm
                              ? collective
                              : state.profiler.enqueue_message(flow.sends, bytes, flow.peer)});
      }
      channels.emplace_back(std::move(schedule), routes, group.size, memory_, state.profiler);
    }
    return channels;
  }

  bool relay() {
    if (const std::int64_t now_ns = monotonic_ns(); now_ns - last_request_ns_ > relay_mail_ns) {
      last_request_ns_ = now_ns;
      for (const host::LinkId& link : handles_.take_requests_to_relay()) {
        relays_.emplace_back(context_of(groups_.front()), link);
      }
    }
    bool moved = false;
    for (host::Relay& each : relays_) moved |= each.progress();
    return moved;
  }

  bool progress() override {
    bool moved = start_what_can();
    bool ended = false;
    for (Running& running : running_) {
      if (running.channels.empty()) continue;
      if (running.busy_until_ns > 0) {
        running.start_ns = monotonic_ns();
        if (running.start_ns < running.busy_until_ns) continue;
        running.busy_until_ns = 0;
      }
      for (Communication& channel : running.channels) moved |= channel.progress();
    }
    if (may_relay_) moved |= relay();
    std::erase_if(running_, [&](const Running& running) {
      const bool is_compute = running.channels.empty();
      const bool is_done = is_compute
                               ? monotonic_ns() >= running.busy_until_ns
                               : running.busy_until_ns == 0 &&
                                     std::ranges::all_of(running.channels, &Communication::is_done);
      if (is_done) is_compute ? end_compute(running) : end(running.ticket, running.start_ns);
      ended |= is_done;
      return is_done;
    });
    // At once, so that the time that the workload takes to enqueue more is not a gap.
    if (ended) start_what_can();
    return moved || ended;
  }

  void disconnect() override {
    for (GroupState& group : groups_) group.links.clear();
    relays_.clear();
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
    std::deque<Waiting>& queue = streams_[ticket.stream];
    auto [channels, hold, free_since_ns, began_ns] = std::move(queue.front());
    queue.pop_front();
    const std::int64_t start_ns = began_ns ? *began_ns : monotonic_ns();
    const std::int64_t release_ns = hold ? faults_.release_ns(hold, start_ns) : start_ns;
    if (const auto* compute = std::get_if<Compute>(&operation.work)) {
      running_.push_back({ticket, start_ns, release_ns + to_ns(compute->duration)});
    } else if (const auto* fill = std::get_if<Fill>(&operation.work)) {
      memory_.space.fill(memory_.at(fill->buffer), fill->pattern);
      end(ticket, start_ns);
    } else if (const auto* check = std::get_if<Check>(&operation.work)) {
      end(ticket, start_ns, memory_.space.count_wrong(memory_.at(check->buffer), check->pattern));
    } else if (const auto* upload = std::get_if<Upload>(&operation.work)) {
      memory_.space.copy(memory_.at(upload->buffer).first(upload->data.size()),
                         upload->data.data());
      end(ticket, start_ns);
    } else if (const auto* move = std::get_if<MoveTokens>(&operation.work)) {
      memory_.space.move_tokens(move->kernel, move->shape, move->addresses([&](Buffer buffer) {
        return memory_.at(buffer).data();
      }));
      end(ticket, start_ns);
    } else {
      running_.push_back({ticket, start_ns, hold ? release_ns : 0, std::move(channels)});
    }
  }

  void end(Ticket ticket, std::int64_t start_ns, std::optional<std::int64_t> wrong = std::nullopt) {
    finish(ticket, start_ns, monotonic_ns(), wrong);
    queues_.finish(ticket);
  }

  [[nodiscard]] std::optional<std::int64_t> quiet_until_ns() const override {
    if (!relays_.empty()) return std::nullopt;
    std::int64_t until = std::numeric_limits<std::int64_t>::max();
    for (const Running& running : running_) {
      if (running.busy_until_ns == 0) return std::nullopt;
      until = std::min(until, running.busy_until_ns);
    }
    return until;
  }

  const Cluster& cluster_;
  host::Net& net_;
  host::Handles handles_;
  host::Memory memory_;
  bool may_relay_;
  std::int64_t last_request_ns_ = 0;
  const host::SmallAllReduce algorithm_ = host::chosen_algorithm();
  std::deque<GroupState> groups_;
  std::deque<host::Relay> relays_;
  StreamQueues queues_;
  std::deque<std::deque<Waiting>> streams_;
  std::vector<Running> running_;
};

}  // namespace

std::unique_ptr<EmulatedRank> make_host_rank(const RankSetup& setup, host::Net& net,
                                             host::MemorySpace& space) {
  return std::make_unique<HostRank>(setup, net, space);
}

}  // namespace fabscope
