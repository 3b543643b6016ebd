#include "workloads/planner.h"

#include <fmt/format.h>

#include <memory>
#include <queue>
#include <stdexcept>

#include "workloads/input_error.h"
#include "workloads/stream_queues.h"

namespace fabscope {
namespace {

constexpr std::size_t max_operations = 10'000'000;

class PlannedRank;

/// An operation that has started, and is waiting for other ranks.
struct Started {
  PlannedRank* rank;
  Ticket ticket;
  std::size_t unmatched = 0;  ///< Messages.
  Seconds end{0};
};

/// Virtual time, and what lies between the ranks.
class Fabric {
 public:
  Fabric(std::size_t ranks, std::optional<BitRate> rate)
      : rate_{rate}, egress_free_(ranks), ingress_free_(ranks) {}

  [[nodiscard]] Seconds now() const { return now_; }
  /// At `time`, finishes `ticket` if there is one, and lets the rank go on.
  void schedule(Seconds time, PlannedRank* rank, std::optional<Ticket> ticket = std::nullopt) {
    events_.push({time, serial_++, rank, ticket});
  }
  void run();

  void join_collective(std::uint64_t group, int ranks, const CollectiveCall& call, Started member);
  void post_message(std::uint64_t group, int from, int to, bool is_send, Bytes size,
                    const std::shared_ptr<Started>& owner);
  void enter_barrier();
  [[nodiscard]] bool has_unmatched_messages() const { return !posted_.empty(); }

  /// Throws when a plan would outgrow a workstation's memory.
  void count_operation() {
    if (++operations_ <= max_operations) return;
    throw InputError{fmt::format(
        "this plan has over {} operations. Plan fewer iterations or sizes; times scale with -n.",
        max_operations)};
  }

  std::vector<std::unique_ptr<PlannedRank>> ranks;

 private:
  struct Event {
    Seconds time;
    std::uint64_t serial;
    PlannedRank* rank;
    std::optional<Ticket> ticket;

    bool operator>(const Event& other) const {
      return std::tie(time, serial) > std::tie(other.time, other.serial);
    }
  };
  struct Gathering {
    CollectiveCall call;
    std::vector<Started> members;
  };
  struct Posted {
    bool is_send;
    Bytes size;
    std::shared_ptr<Started> owner;
  };

  [[nodiscard]] Seconds wire_time(Bytes size) const { return rate_ ? size / *rate_ : Seconds{0}; }

  std::optional<BitRate> rate_;
  Seconds now_{0};
  std::uint64_t serial_ = 0;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  std::map<std::uint64_t, Gathering> gatherings_;
  std::map<std::tuple<std::uint64_t, int, int>, std::deque<Posted>> posted_;
  std::vector<Seconds> egress_free_;
  std::vector<Seconds> ingress_free_;
  std::size_t in_barrier_ = 0;
  std::size_t operations_ = 0;
};

class PlannedRank final : public Rank {
 public:
  PlannedRank(Fabric& fabric, int id, std::span<const int> hosts)
      : Rank{id, hosts}, fabric_{fabric} {}
  ~PlannedRank() override { abandon(); }

  using Rank::on_barrier_passed;

  [[nodiscard]] bool has_data() const override { return false; }
  [[nodiscard]] Seconds now() const override { return fabric_.now(); }

  void post_note(int world_rank, std::vector<std::int64_t> values) override {
    PlannedRank& peer = *fabric_.ranks.at(world_rank);
    peer.on_note({world().index, std::move(values)});
    fabric_.schedule(now(), &peer);
  }

  void finish(Ticket ticket) {
    plan.operations[ticket.operation].end = now();
    queues_.finish(ticket);
    on_finished(ticket);
  }

  void go_on() {
    if (!has_ended() && is_runnable()) {
      resume();
      if (alarm() && !has_ended()) fabric_.schedule(*alarm(), this);
    }
    while (const StreamQueues::Entry* entry = queues_.start_next(*this)) begin(*entry);
  }

  RankPlan plan;

 private:
  void open_allocation(int /*id*/, Bytes /*size*/) override {}
  void close_allocation(int /*id*/) noexcept override {}
  void enter_barrier() override { fabric_.enter_barrier(); }

  void begin_phase(const std::string& name, std::int64_t iteration, PhaseKind kind,
                   int section) override {
    open_phases_.push_back(static_cast<int>(plan.phases.size()));
    plan.phases.push_back({name, iteration, kind, section});
  }
  void end_phase() noexcept override { open_phases_.pop_back(); }

  std::int64_t enqueue(Operation operation) override {
    fabric_.count_operation();
    const OperationSummary summary = summarize(operation);
    const auto* call = std::get_if<CollectiveCall>(&operation.work);
    const auto after = operation.on.after;
    plan.operations.push_back({
        .phase = open_phases_.empty() ? -1 : open_phases_.back(),
        .kind = std::string{summary.kind},
        .group = operation.group ? members(*operation.group).name : "",
        .stream = name_of(operation.on.stream),
        .datatype = std::string{summary.datatype},
        .reduction = std::string{summary.reduction},
        .ranks = operation.group ? operation.group->size : 0,
        .root = summary.root,
        .after = after ? std::optional{after->operation} : std::nullopt,
        .size = summary.size,
        .compute = summary.compute,
        .traffic =
            call ? flat_traffic(*call, *operation.group) : Traffic{summary.sent, summary.received},
    });
    const Ticket ticket{operation.on.stream.id, std::ssize(plan.operations) - 1};
    queues_.add(ticket, std::move(operation));
    return ticket.operation;
  }

  void begin(const StreamQueues::Entry& entry) {
    const Operation& operation = entry.operation;
    PlannedOperation& planned = plan.operations[entry.ticket.operation];
    planned.start = now();
    const auto* exchange = std::get_if<Exchange>(&operation.work);
    if (const auto* call = std::get_if<CollectiveCall>(&operation.work)) {
      fabric_.join_collective(members(*operation.group).key, operation.group->size, *call,
                              {this, entry.ticket});
    } else if (exchange && !(exchange->sends.empty() && exchange->receives.empty())) {
      post(*exchange, members(*operation.group), entry.ticket);
    } else {
      fabric_.schedule(now() + planned.compute, this, entry.ticket);
    }
  }

  void post(const Exchange& exchange, const GroupMembers& group, Ticket ticket) {
    const auto owner = std::make_shared<Started>(
        Started{this, ticket, exchange.sends.size() + exchange.receives.size()});
    const int self = world().index;
    for (const auto& [peer, buffer] : exchange.sends) {
      fabric_.post_message(group.key, self, group.world_rank(peer), true, {buffer.bytes}, owner);
    }
    for (const auto& [peer, buffer] : exchange.receives) {
      fabric_.post_message(group.key, group.world_rank(peer), self, false, {buffer.bytes}, owner);
    }
  }

  Fabric& fabric_;
  StreamQueues queues_;
  std::vector<int> open_phases_;
};

void Fabric::run() {
  while (!events_.empty()) {
    const Event event = events_.top();
    events_.pop();
    now_ = event.time;
    if (event.ticket) event.rank->finish(*event.ticket);
    event.rank->go_on();
  }
}

void Fabric::join_collective(std::uint64_t group, int ranks, const CollectiveCall& call,
                             Started member) {
  Gathering& gathering = gatherings_.try_emplace(group, Gathering{call, {}}).first->second;
  const auto identity = [](const CollectiveCall& each) {
    return std::tuple{each.kind, each.datatype, each.reduction, each.root, size_of(each).count};
  };
  if (identity(gathering.call) != identity(call)) {
    throw std::logic_error{"the members of a group call different collectives"};
  }
  gathering.members.push_back(member);
  if (std::ssize(gathering.members) < ranks) return;
  const Seconds end = now_ + algo_factor(call.kind, ranks) * wire_time(size_of(call));
  for (const Started& each : gathering.members) schedule(end, each.rank, each.ticket);
  gatherings_.erase(group);
}

void Fabric::post_message(std::uint64_t group, int from, int to, bool is_send, Bytes size,
                          const std::shared_ptr<Started>& owner) {
  std::deque<Posted>& waiting = posted_[{group, from, to}];
  if (waiting.empty() || waiting.front().is_send == is_send) {
    waiting.push_back({is_send, size, owner});
    return;
  }
  const Posted other = waiting.front();
  waiting.pop_front();
  if (waiting.empty()) posted_.erase({group, from, to});
  if (other.size.count != size.count) {
    throw std::logic_error{
        fmt::format("a message from rank {} to {} has two sizes at its two ends", from, to)};
  }

  // Each port carries its messages one after the other; a message ends when both have.
  Seconds end = now_;
  if (from != to) {
    for (Seconds* free : {&egress_free_[from], &ingress_free_[to]}) {
      *free = std::max(*free, now_) + wire_time(size);
      end = std::max(end, *free);
    }
  }
  for (Started* side : {owner.get(), other.owner.get()}) {
    side->end = std::max(side->end, end);
    if (--side->unmatched == 0) schedule(side->end, side->rank, side->ticket);
  }
}

void Fabric::enter_barrier() {
  if (++in_barrier_ < ranks.size()) return;
  in_barrier_ = 0;
  for (const auto& rank : ranks) {
    rank->on_barrier_passed();
    schedule(now_, rank.get());
  }
}

}  // namespace

std::vector<RankPlan> plan(const std::function<Task(Rank&)>& workload, std::span<const int> hosts,
                           std::optional<BitRate> line_rate) {
  Fabric fabric{hosts.size(), line_rate};
  for (int id = 0; id < std::ssize(hosts); ++id) {
    PlannedRank& rank =
        *fabric.ranks.emplace_back(std::make_unique<PlannedRank>(fabric, id, hosts));
    rank.start(workload(rank));
    fabric.schedule(Seconds{0}, &rank);
  }
  fabric.run();

  std::vector<RankPlan> plans;
  for (const auto& rank : fabric.ranks) {
    if (!rank->has_ended()) {
      throw std::logic_error{
          fmt::format("the workload deadlocks: rank {} never ends", rank->world().index)};
    }
    plans.push_back(std::move(rank->plan));
  }
  if (fabric.has_unmatched_messages()) throw std::logic_error{"a send or receive has no partner"};
  return plans;
}

}  // namespace fabscope
