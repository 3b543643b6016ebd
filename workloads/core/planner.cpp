#include "workloads/core/planner.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <queue>
#include <stdexcept>

#include "workloads/core/stream_queues.h"
#include "workloads/input/input_error.h"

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

/// A group, as all of its members see it.
struct SharedGroup {
  struct Posted {
    bool is_send;
    Bytes size;
    std::shared_ptr<Started> owner;
  };
  /// The ends that wait for their other end, from `first` on.
  struct Queue {
    std::vector<Posted> posted;
    std::size_t first = 0;
  };

  std::ptrdiff_t running = 0;  ///< Members that the plan runs.
  CollectiveCall call{};
  std::vector<Started> gathered;
  std::unordered_map<std::int64_t, Queue> queues;  ///< By sender and receiver.
};

/// Virtual time, and what lies between the ranks.
class Fabric {
 public:
  Fabric(std::size_t ranks, std::optional<BitRate> rate, PlanDetail detail)
      : detail{std::move(detail)},
        ranks(ranks),
        rate_{rate},
        egress_free_(ranks),
        ingress_free_(ranks) {}

  [[nodiscard]] Seconds now() const { return now_; }
  /// At `time`, finishes `ticket` if there is one, and lets the rank go on.
  void schedule(Seconds time, PlannedRank* rank, std::optional<Ticket> ticket = std::nullopt) {
    events_.push({time, serial_++, rank, ticket});
  }
  void run();

  /// No `members` means the world.
  SharedGroup& group(std::uint64_t key, const std::vector<int>& members);
  void join_collective(SharedGroup& group, int ranks, const CollectiveCall& call, Started member);
  void post_message(SharedGroup& group, int from, int to, SharedGroup::Posted own);
  void enter_barrier();
  [[nodiscard]] bool has_unmatched_messages() const { return unmatched_ > 0; }

  std::string_view keep(std::string_view name) {
    const auto known = names->find(name);
    return known != names->end() ? *known : *names->emplace(name).first;
  }

  /// Throws when a plan would outgrow a workstation's memory.
  void count_operation() {
    if (++operations_ <= max_operations) return;
    throw InputError{fmt::format(
        "this plan has over {} operations. Plan fewer iterations or sizes; times scale with -n.",
        max_operations)};
  }

  PlanDetail detail;
  decltype(RankPlan::names) names = std::make_shared<decltype(names)::element_type>();
  std::vector<std::unique_ptr<PlannedRank>> ranks;  ///< Null where one does not run.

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

  [[nodiscard]] Seconds wire_time(Bytes size) const { return rate_ ? size / *rate_ : Seconds{0}; }

  std::optional<BitRate> rate_;
  Seconds now_{0};
  std::uint64_t serial_ = 0;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  std::map<std::uint64_t, SharedGroup> groups_;
  std::size_t unmatched_ = 0;
  std::vector<Seconds> egress_free_;
  std::vector<Seconds> ingress_free_;
  std::size_t in_barrier_ = 0;
  std::size_t operations_ = 0;
};

class PlannedRank final : public Rank {
 public:
  PlannedRank(Fabric& fabric, int id, std::span<const int> hosts)
      : Rank{id, hosts}, plan{.rank = id, .names = fabric.names}, fabric_{fabric} {
    open_group(world());
  }
  ~PlannedRank() override { abandon(); }

  using Rank::on_barrier_passed;

  [[nodiscard]] bool has_data() const override { return false; }
  [[nodiscard]] bool is_outline() const override { return fabric_.detail.is_outline; }
  [[nodiscard]] Seconds now() const override { return fabric_.now(); }

  void mark(const Mark& mark) override {
    plan.marks.emplace_back(open_phase(), mark).second.name = fabric_.keep(mark.name);
  }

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
  [[nodiscard]] int open_phase() const { return open_phases_.empty() ? -1 : open_phases_.back(); }

  void open_group(Group group) override {
    const GroupMembers& own = members(group);
    plan.groups.push_back({fabric_.keep(own.name), own.key, group.size, group.index, own.ranks});
    shared_groups_.push_back(&fabric_.group(own.key, own.ranks));
  }
  void open_stream(Stream stream) override {
    stream_names_.push_back(fabric_.keep(name_of(stream)));
  }
  void open_allocation(int /*id*/, Bytes /*size*/) override {}
  void close_allocation(int /*id*/) noexcept override {}
  void enter_barrier() override { fabric_.enter_barrier(); }

  void begin_phase(const std::string& name, std::int64_t iteration, PhaseKind kind,
                   int section) override {
    open_phases_.push_back(static_cast<int>(plan.phases.size()));
    plan.phases.push_back({fabric_.keep(name), iteration, kind, section});
  }
  void end_phase() noexcept override { open_phases_.pop_back(); }

  std::int64_t enqueue(Operation operation) override {
    fabric_.count_operation();
    const OperationSummary summary = summarize(operation);
    const auto* call = std::get_if<CollectiveCall>(&operation.work);
    const auto after = operation.on.after;
    plan.operations.push_back({
        .phase = open_phase(),
        .group = operation.group ? operation.group->id : -1,
        .kind = fabric_.keep(summary.kind),
        .stream = stream_names_[operation.on.stream.id],
        .datatype = summary.datatype,
        .reduction = summary.reduction,
        .root = summary.root,
        .after = after ? std::optional{after->operation} : std::nullopt,
        .size = summary.size,
        .compute = summary.compute,
        .traffic =
            call ? flat_traffic(*call, *operation.group) : Traffic{summary.sent, summary.received},
    });
    if (operation.group) add_traffic(operation, plan.operations.back());
    const Ticket ticket{operation.on.stream.id, std::ssize(plan.operations) - 1};
    queues_.add(ticket, std::move(operation));
    return ticket.operation;
  }

  void add_traffic(const Operation& operation, const PlannedOperation& planned) {
    if (planned.phase < 0 || plan.phases[planned.phase].kind != PhaseKind::measured) return;
    const Group group = *operation.group;
    PlannedTraffic& sum = plan.traffic[{plan.phases[planned.phase].name, planned.kind, group.id}];
    sum.total.sent.count += planned.traffic.sent.count;
    sum.total.received.count += planned.traffic.received.count;
    if (const auto* exchange = std::get_if<Exchange>(&operation.work)) {
      for (const auto& [peer, buffer] : exchange->sends) {
        if (peer == group.index) continue;
        sum.by_distance[(peer - group.index + group.size) % group.size] += buffer.bytes;
      }
    } else if (std::get<CollectiveCall>(operation.work).kind == Collective::alltoall) {
      sum.to_each.count += planned.size.count / group.size;
    } else {
      sum.by_distance[1] += planned.traffic.sent.count;
    }
  }

  void begin(const StreamQueues::Entry& entry) {
    const Operation& operation = entry.operation;
    PlannedOperation& planned = plan.operations[entry.ticket.operation];
    planned.start = now();
    const auto* exchange = std::get_if<Exchange>(&operation.work);
    if (const auto* call = std::get_if<CollectiveCall>(&operation.work)) {
      fabric_.join_collective(*shared_groups_[operation.group->id], operation.group->size, *call,
                              {this, entry.ticket});
    } else if (exchange && !is_outline() &&
               !(exchange->sends.empty() && exchange->receives.empty())) {
      post(*exchange, *operation.group, entry.ticket);
    } else {
      fabric_.schedule(now() + planned.compute, this, entry.ticket);
    }
  }

  void post(const Exchange& exchange, Group group, Ticket ticket) {
    const auto owner = std::make_shared<Started>(
        Started{this, ticket, exchange.sends.size() + exchange.receives.size()});
    const int self = world().index;
    SharedGroup& shared = *shared_groups_[group.id];
    const GroupMembers& others = members(group);
    for (const auto& [peer, buffer] : exchange.sends) {
      fabric_.post_message(shared, self, others.world_rank(peer), {true, {buffer.bytes}, owner});
    }
    for (const auto& [peer, buffer] : exchange.receives) {
      fabric_.post_message(shared, others.world_rank(peer), self, {false, {buffer.bytes}, owner});
    }
  }

  Fabric& fabric_;
  StreamQueues queues_;
  std::vector<int> open_phases_;
  std::vector<SharedGroup*> shared_groups_;
  std::vector<std::string_view> stream_names_;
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

SharedGroup& Fabric::group(std::uint64_t key, const std::vector<int>& members) {
  const auto [entry, is_new] = groups_.try_emplace(key);
  if (!is_new) return entry->second;
  const auto runs = [&](int rank) { return std::ranges::binary_search(detail.ranks, rank); };
  entry->second.running =
      members.empty() ? std::ssize(detail.ranks) : std::ranges::count_if(members, runs);
  return entry->second;
}

void Fabric::join_collective(SharedGroup& group, int ranks, const CollectiveCall& call,
                             Started member) {
  const auto identity = [](const CollectiveCall& each) {
    return std::tuple{each.kind, each.datatype, each.reduction, each.root, size_of(each).count};
  };
  if (group.gathered.empty()) group.call = call;
  if (identity(group.call) != identity(call)) {
    throw std::logic_error{"the members of a group call different collectives"};
  }
  group.gathered.push_back(member);
  if (std::ssize(group.gathered) < group.running) return;
  const Seconds end = now_ + algo_factor(call.kind, ranks) * wire_time(size_of(call));
  for (const Started& each : group.gathered) schedule(end, each.rank, each.ticket);
  group.gathered.clear();
}

void Fabric::post_message(SharedGroup& group, int from, int to, SharedGroup::Posted own) {
  auto& [posted, first] = group.queues[from * std::ssize(ranks) + to];
  if (posted.empty() || posted[first].is_send == own.is_send) {
    posted.push_back(std::move(own));
    ++unmatched_;
    return;
  }
  const SharedGroup::Posted other = std::move(posted[first]);
  --unmatched_;
  if (++first == posted.size()) {
    posted.clear();
    first = 0;
  }
  if (other.size.count != own.size.count) {
    throw std::logic_error{
        fmt::format("a message from rank {} to {} has two sizes at its two ends", from, to)};
  }

  // Each port carries its messages one after the other; a message ends when both have.
  Seconds end = now_;
  if (from != to) {
    for (Seconds* free : {&egress_free_[from], &ingress_free_[to]}) {
      *free = std::max(*free, now_) + wire_time(own.size);
      end = std::max(end, *free);
    }
  }
  for (Started* side : {own.owner.get(), other.owner.get()}) {
    side->end = std::max(side->end, end);
    if (--side->unmatched == 0) schedule(side->end, side->rank, side->ticket);
  }
}

void Fabric::enter_barrier() {
  if (++in_barrier_ < detail.ranks.size()) return;
  in_barrier_ = 0;
  for (const int id : detail.ranks) {
    ranks[id]->on_barrier_passed();
    schedule(now_, ranks[id].get());
  }
}

}  // namespace

std::vector<RankPlan> plan(const std::function<Task(Rank&)>& workload, std::span<const int> hosts,
                           std::optional<BitRate> line_rate, PlanDetail detail) {
  if (detail.ranks.empty()) {
    detail.ranks.resize(hosts.size());
    std::iota(detail.ranks.begin(), detail.ranks.end(), 0);
  }
  Fabric fabric{hosts.size(), line_rate, std::move(detail)};
  for (const int id : fabric.detail.ranks) {
    PlannedRank& rank = *(fabric.ranks[id] = std::make_unique<PlannedRank>(fabric, id, hosts));
    rank.start(workload(rank));
    fabric.schedule(Seconds{0}, &rank);
  }
  fabric.run();

  std::vector<RankPlan> plans;
  for (const int id : fabric.detail.ranks) {
    if (!fabric.ranks[id]->has_ended()) {
      throw std::logic_error{fmt::format("the workload deadlocks: rank {} never ends", id)};
    }
    plans.push_back(std::move(fabric.ranks[id]->plan));
  }
  if (fabric.has_unmatched_messages()) throw std::logic_error{"a send or receive has no partner"};
  return plans;
}

}  // namespace fabscope
