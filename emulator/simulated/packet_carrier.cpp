#include "emulator/simulated/packet_carrier.h"

#include <fmt/format.h>

namespace fabscope::simulated {
namespace {

/// As in the lab, how long a job that has stopped is watched.
constexpr Seconds usual_timeout{10};

}  // namespace

PacketCarrier::PacketCarrier(const Job& job, const Scenario& scenario, Faults& faults,
                             const Effort& effort, const std::filesystem::path& folder)
    : connections{scenario, job.cluster, static_cast<int>(job.queue_pairs.value_or(1)),
                  events_,  faults,      folder},
      counters{scenario, connections.nics, folder, effort.length},
      job_{job},
      faults_{faults},
      expected_packets_{effort.packets},
      inside_hosts_{job.cluster},
      timeout_{job.has_default_timeout ? std::nullopt : job.timeout} {}

void PacketCarrier::enter(const std::shared_ptr<CollectiveInstance>& instance, int member,
                          const Started& operation) {
  std::shared_ptr<CollectiveFlows>& flows = collectives_[instance.get()];
  if (!flows) flows = std::make_shared<CollectiveFlows>(instance, connections, agenda);
  flows->enter(member, operation);
  if (instance->awaited == 0) collectives_.erase(instance.get());
}

/// Null if nothing crosses the fabric.
std::shared_ptr<Flow> PacketCarrier::flow_of(const MatchedMessage& message) {
  const auto& [group, from, to, size, sender, receiver, hosts] = message;
  if (size.count == 0 || job_.cluster.hosts()[from] == job_.cluster.hosts()[to]) return nullptr;
  auto flow = std::make_shared<Flow>(Flow{connections.connection(group, from, to), count_of(size)});
  if (receiver) flow->receiver = {receiver->ticket.operation, to_time(receiver->start)};
  if (!sender) return flow;
  flow->sender = {sender->ticket.operation, to_time(sender->start)};
  flow->ready.assign(flow->transfers(), flow->sender->since);
  return flow;
}

void PacketCarrier::carry(const MatchedMessage& message) {
  const auto finish_ends = [this, sender = message.sender, receiver = message.receiver](
                               Seconds sent, Seconds received) {
    agenda.finish_part(*sender, sent);
    agenda.finish_part(*receiver, received);
  };
  const std::shared_ptr<Flow> flow = flow_of(message);
  if (!flow) {
    const Seconds end = inside_hosts_.pass_on_nvlink(message, agenda.now());
    return finish_ends(end, end);
  }
  flow->on_transfer = [finish_ends, own = flow.get()](Time at_sender, Time at_receiver) {
    if (own->arrived == own->transfers())
      finish_ends(to_seconds(at_sender), to_seconds(at_receiver));
  };
  connections.add(flow);
}

void PacketCarrier::abandon(const MatchedMessage& message) {
  if (auto flow = flow_of(message)) connections.add(std::move(flow));
}

std::optional<std::int64_t> PacketCarrier::losses(int rank) const {
  const Nics::Counters& own = connections.nics.counters(rank);
  return static_cast<std::int64_t>(own.naks + own.timeouts);
}

/// Or until something on the agenda is due.
void PacketCarrier::run_packets(Time until) {
  constexpr std::uint64_t events_between_looks = 1 << 20;
  Nics& nics = connections.nics;
  std::optional<Seconds> due;
  Time deadline = until;
  for (Event event{}; !nics.failure();) {
    if (agenda.next() != due) {
      due = agenda.next();
      deadline = std::min(until, to_time(*due));
    }
    if (!events_.take(deadline, event)) return;
    nics.handle(event);
    if (++handled_ % events_between_looks == 0) show_progress();
  }
}

bool PacketCarrier::advance() {
  while (!connections.nics.failure() && (agenda.next() || !events_.is_empty())) {
    if (!connections.are_busy()) idle_until_ = never;
    const Time before = events_.now();
    run_packets(std::min({counters.next_reading(), faults_.next_change()}));
    const Time now = events_.now();
    if (now >= faults_.next_change()) faults_.apply(connections.nics.switches, now);
    if (now >= counters.next_reading()) counters.read(now);
    if (agenda.next() && to_time(*agenda.next()) <= now) return true;
    if (connections.are_busy()) idle_until_ = std::min(idle_until_, before);
    if (timeout_ && now - std::max(idle_until_, connections.last_arrival()) > to_time(*timeout_))
      break;
  }
  return false;
}

void PacketCarrier::show_progress() {
  const auto now = std::chrono::steady_clock::now();
  if (now - last_shown_ < std::chrono::seconds{2}) return;
  last_shown_ = now;
  double packets = 0;
  for (int rank = 0; rank < job_.cluster.ranks(); ++rank)
    packets += static_cast<double>(
        connections.nics.switches.links()[Topology::nic_link(rank)].counters.sent_packets);
  fmt::print(stderr, "fabscope: simulated {}, about {:.0f}% of the packets\n",
             to_text(to_seconds(events_.now())),
             std::min(99.0, 100 * packets / std::max(expected_packets_, 1.0)));
}

Time PacketCarrier::finish(bool has_ended) {
  const Time stopped = connections.last_arrival() + to_time(timeout_.value_or(usual_timeout));
  const Time end = has_ended ? events_.now() : std::max(events_.now(), stopped);
  connections.close();
  counters.finish(end);
  return end;
}

std::string PacketCarrier::failure() const {
  if (const auto& ranks = connections.nics.failure()) {
    return fmt::format("rank {}'s NIC gave up on rank {}: its retries are exceeded.", ranks->first,
                       ranks->second);
  }
  return fmt::format("timed out: no transfer has finished for {}.",
                     to_text(timeout_.value_or(usual_timeout)));
}

}  // namespace fabscope::simulated
