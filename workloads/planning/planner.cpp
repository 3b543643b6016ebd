#include "workloads/planning/planner.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "workloads/core/stream_queues.h"
#include "workloads/input/input_error.h"
#include "workloads/planning/rendezvous.h"

namespace fabscope {
namespace {

constexpr std::size_t max_operations = 10'000'000;
constexpr std::size_t max_running_ranks = 1 << 15;

class PlannedRank;

/// What the ranks share.
class Stage {
 public:
  Stage(const Cluster& cluster, Carrier& carrier, PlanDetail detail)
      : cluster{cluster},
        carrier{carrier},
        agenda{carrier.agenda},
        detail{std::move(detail)},
        ranks(cluster.ranks()) {}

  void run();
  /// No `members` means the world.
  Rendezvous& group(std::uint64_t key, const std::vector<int>& members);
  void enter_barrier();
  /// Returns whether a message lacks its other end.
  bool abandon_messages();

  std::string_view keep(std::string_view name) {
    const auto known = names->find(name);
    return known != names->end() ? *known : *names->emplace(name).first;
  }

  /// Throws when a plan would outgrow a workstation's memory.
  void count_operation() {
    if (++operations_ <= max_operations) return;
    throw InputError{fmt::format(
        "this job has over {} operations. Give fewer iterations or sizes; times scale with -n.",
        max_operations)};
  }

  const Cluster& cluster;
  Carrier& carrier;
  Agenda& agenda;
  PlanDetail detail;
  decltype(RankPlan::names) names = std::make_shared<decltype(names)::element_type>();
  std::vector<std::unique_ptr<PlannedRank>> ranks;  ///< Null where one does not run.
  std::size_t ended = 0;

 private:
  std::map<std::uint64_t, Rendezvous> groups_;
  std::size_t in_barrier_ = 0;
  std::size_t operations_ = 0;
};

class PlannedRank final : public Rank {
 public:
  PlannedRank(Stage& stage, int id)
      : Rank{id, stage.cluster.hosts()}, plan{.rank = id, .names = stage.names}, stage_{stage} {
    open_group(world());
  }
  ~PlannedRank() override { abandon(); }

  using Rank::on_barrier_passed;

  [[nodiscard]] bool has_data() const override { return false; }
  [[nodiscard]] bool is_outline() const override { return stage_.detail.is_outline; }
  [[nodiscard]] Seconds now() const override { return stage_.agenda.now(); }
  [[nodiscard]] std::optional<std::int64_t> losses() const override {
    return stage_.carrier.losses(plan.rank);
  }
  [[nodiscard]] Seconds predicted_time(Group group, Collective kind, Bytes size) const override {
    return groups_[group.id].shared->prediction(kind, size).time();
  }

  void mark(const Mark& mark) override {
    plan.marks.emplace_back(open_phase(), mark).second.name = stage_.keep(mark.name);
  }

  void post_note(int world_rank, std::vector<std::int64_t> values) override {
    stage_.ranks.at(world_rank)->on_note({world().index, std::move(values)});
    stage_.agenda.add(now(), world_rank);
  }

  void finish(Ticket ticket) {
    plan.operations[ticket.operation].end = now();
    queues_.finish(ticket);
    on_finished(ticket);
  }

  void go_on() {
    if (!has_ended() && is_runnable()) {
      resume();
      plan.has_ended = has_ended();
      stage_.ended += plan.has_ended;
      if (alarm() && !has_ended()) stage_.agenda.add(*alarm(), plan.rank);
    }
    while (const StreamQueues::Entry* entry = queues_.start_next(*this)) take_turn(*entry);
  }

  RankPlan plan;

 private:
  struct Membership {
    Rendezvous* shared;
    std::int64_t collectives = 0;
  };

  [[nodiscard]] int open_phase() const { return open_phases_.empty() ? -1 : open_phases_.back(); }

  void open_group(Group group) override {
    const GroupMembers& own = members(group);
    groups_.push_back({&stage_.group(own.key, own.ranks)});
    plan.groups.push_back({stage_.keep(own.name), own.key, group.size, group.index, own.ranks,
                           groups_.back().shared->layout().shape()});
  }
  void open_stream(Stream stream) override {
    stream_names_.push_back(stage_.keep(name_of(stream)));
  }
  void open_allocation(int /*id*/, Bytes /*size*/) override {}
  void close_allocation(int /*id*/) noexcept override {}
  void enter_barrier() override { stage_.enter_barrier(); }

  void begin_phase(const std::string& name, std::int64_t iteration, PhaseKind kind,
                   int section) override {
    open_phases_.push_back(static_cast<int>(plan.phases.size()));
    plan.phases.push_back({stage_.keep(name), iteration, kind, section, now()});
  }
  void end_phase() noexcept override { open_phases_.pop_back(); }

  std::int64_t enqueue(Operation operation) override {
    stage_.count_operation();
    const OperationSummary summary = summarize(operation);
    const auto after = operation.on.after;
    PlannedOperation& planned = plan.operations.emplace_back(PlannedOperation{
        .phase = open_phase(),
        .group = operation.group ? operation.group->id : -1,
        .kind = stage_.keep(summary.kind),
        .stream = stream_names_[operation.on.stream.id],
        .datatype = summary.datatype,
        .reduction = summary.reduction,
        .root = summary.root,
        .after = after ? std::optional{after->operation} : std::nullopt,
        .size = summary.size,
        .compute = summary.compute,
        .messages = {summary.sent, summary.received},
        .enqueued = now(),
    });
    const Ticket ticket{operation.on.stream.id, std::ssize(plan.operations) - 1};
    if (const auto* call = std::get_if<CollectiveCall>(&operation.work))
      add_traffic(*call, *operation.group, planned);
    if (const auto* exchange = std::get_if<Exchange>(&operation.work))
      add_traffic(*exchange, *operation.group, planned);
    queues_.add(ticket, std::move(operation));
    return ticket.operation;
  }

  /// Null unless it is measured.
  PlannedTraffic* sums_of(const PlannedOperation& planned) {
    if (planned.phase < 0 || plan.phases[planned.phase].kind != PhaseKind::measured) return nullptr;
    return &plan.traffic[{plan.phases[planned.phase].name, planned.kind, planned.group}];
  }

  void add_traffic(const CollectiveCall& call, Group group, PlannedOperation& planned) {
    Rendezvous& shared = *groups_[group.id].shared;
    const Algorithm algorithm = shared.prediction(call.kind, planned.size).algorithm;
    const Contribution own = Contribution::of(call, algorithm, group);
    planned.algorithm = algorithm;
    // One that stands for other members has the bytes of the mean one.
    const Bytes mean = shared.layout().mean_bytes(own);
    planned.fabric = shared.has_all_members()
                         ? shared.layout().traffic(group.index, call, algorithm)
                         : Traffic{mean, mean};
    if (PlannedTraffic* sums = sums_of(planned))
      sums->contributions[{algorithm, own.root}] += own.bytes;
  }

  void add_traffic(const Exchange& exchange, Group group, PlannedOperation& planned) {
    const GroupMembers& all = members(group);
    const auto is_remote = [&](int peer) {
      return hosts()[all.world_rank(peer)] != hosts()[plan.rank];
    };
    for (const auto& [peer, buffer] : exchange.receives)
      planned.fabric.received.count += is_remote(peer) ? buffer.bytes : 0;
    PlannedTraffic* const sums = sums_of(planned);
    const auto first_relayed = std::ssize(plan.relayed);
    for (const auto& [peer, buffer] : exchange.sends) {
      if (sums && peer != group.index)
        sums->by_distance[(peer - group.index + group.size) % group.size] += buffer.bytes;
      if (!is_remote(peer)) continue;
      const int carrier = stage_.cluster.egress(plan.rank, all.world_rank(peer)).rank;
      if (carrier == plan.rank) {
        planned.fabric.sent.count += buffer.bytes;
        continue;
      }
      auto part = std::ranges::find(plan.relayed.begin() + first_relayed, plan.relayed.end(),
                                    carrier, &RelayedBytes::carrier);
      if (part == plan.relayed.end())
        part = plan.relayed.insert(part, {std::ssize(plan.operations) - 1, carrier, {0}});
      part->bytes.count += buffer.bytes;
    }
  }

  void take_turn(const StreamQueues::Entry& entry) {
    PlannedOperation& planned = plan.operations[entry.ticket.operation];
    const bool communicates = entry.operation.group.has_value();
    std::optional<Seconds> release = now();
    if (planned.phase >= 0 && (communicates || planned.kind == "compute")) {
      const PlannedPhase& phase = plan.phases[planned.phase];
      release = stage_.carrier.release(
          {plan.rank, phase.kind, phase.section, phase.iteration, communicates});
    }
    if (!release) return;
    planned.start = communicates ? *release : now();
    if (!communicates) {
      stage_.agenda.add(*release + planned.compute, plan.rank, entry.ticket);
    } else if (*release > now()) {
      stage_.agenda.add(*release, -1, {}, [this, &entry] { communicate(entry); });
    } else {
      communicate(entry);
    }
  }

  void communicate(const StreamQueues::Entry& entry) {
    const PlannedOperation& planned = plan.operations[entry.ticket.operation];
    const Group group = *entry.operation.group;
    Membership& own = groups_[group.id];
    Started started{plan.rank, entry.ticket, now()};
    if (planned.phase >= 0) {
      started.slowdown = slowdown_of(stage_.detail.slowdowns, plan.phases[planned.phase].name,
                                     planned.kind, plan.groups[group.id].name);
    }
    if (const auto* call = std::get_if<CollectiveCall>(&entry.operation.work))
      return own.shared->enter(own.collectives++, group.index, *call, started);

    const auto& exchange = std::get<Exchange>(entry.operation.work);
    started.parts += exchange.sends.size() + exchange.receives.size();
    const auto operation = std::make_shared<Started>(started);
    for (const Message& message : exchange.sends) post(group, message, true, operation);
    for (const Message& message : exchange.receives) post(group, message, false, operation);
    stage_.agenda.finish_part(*operation, now());
  }

  void post(Group group, const Message& message, bool sends,
            const std::shared_ptr<Started>& operation) {
    const int peer = members(group).world_rank(message.peer);
    const auto [from, to] = sends ? std::pair{plan.rank, peer} : std::pair{peer, plan.rank};
    const Bytes size{message.buffer.bytes};
    if (stage_.ranks[peer]) return groups_[group.id].shared->post(from, to, sends, size, operation);
    stage_.carrier.carry({members(group).key, from, to, size, sends ? operation : nullptr,
                          sends ? nullptr : operation, plan.groups[group.id].shape.hosts});
  }

  Stage& stage_;
  StreamQueues queues_;
  std::vector<int> open_phases_;
  std::vector<Membership> groups_;
  std::vector<std::string_view> stream_names_;
};

void Stage::run() {
  while (ended < detail.ranks.size() && carrier.advance()) {
    const Agenda::Event event = agenda.take();
    if (event.action) event.action();
    if (event.finished) ranks[event.rank]->finish(*event.finished);
    if (event.rank >= 0) ranks[event.rank]->go_on();
  }
}

Rendezvous& Stage::group(std::uint64_t key, const std::vector<int>& members) {
  if (const auto known = groups_.find(key); known != groups_.end()) return known->second;
  std::vector<int> all = members;
  if (all.empty()) {
    all.resize(cluster.ranks());
    std::iota(all.begin(), all.end(), 0);
  }
  const auto running = std::ranges::count_if(
      all, [&](int rank) { return std::ranges::binary_search(detail.ranks, rank); });
  return groups_.try_emplace(key, key, cluster, std::move(all), running, carrier).first->second;
}

void Stage::enter_barrier() {
  if (++in_barrier_ < detail.ranks.size()) return;
  in_barrier_ = 0;
  carrier.on_barrier();
  for (const int id : detail.ranks) {
    ranks[id]->on_barrier_passed();
    agenda.add(agenda.now(), id);
  }
}

bool Stage::abandon_messages() {
  bool any = false;
  for (auto& entry : groups_) any |= entry.second.abandon();
  return any;
}

}  // namespace

std::vector<RankPlan> plan(const std::function<Task(Rank&)>& workload, const Cluster& cluster,
                           Carrier& carrier, PlanDetail detail) {
  if (detail.ranks.empty()) {
    detail.ranks.resize(cluster.ranks());
    std::iota(detail.ranks.begin(), detail.ranks.end(), 0);
  }
  if (detail.ranks.size() > max_running_ranks) {
    throw InputError{fmt::format(
        "this job's {} ranks differ, so each must be followed, and the most is {}. Lower --np.",
        detail.ranks.size(), max_running_ranks)};
  }
  Stage stage{cluster, carrier, std::move(detail)};
  for (const int id : stage.detail.ranks) {
    PlannedRank& rank = *(stage.ranks[id] = std::make_unique<PlannedRank>(stage, id));
    rank.start(workload(rank));
    stage.agenda.add(Seconds{0}, id);
  }
  stage.run();

  const bool has_unmatched = stage.abandon_messages();
  std::vector<RankPlan> plans;
  plans.reserve(stage.detail.ranks.size());
  for (const int id : stage.detail.ranks) {
    if (!stage.ranks[id]->has_ended() && !stage.detail.may_stop)
      throw std::logic_error{fmt::format("the workload deadlocks: rank {} never ends", id)};
    plans.push_back(std::move(stage.ranks[id]->plan));
  }
  if (has_unmatched && !stage.detail.may_stop)
    throw std::logic_error{"a send or receive has no partner"};
  return plans;
}

Seconds measured_time(std::span<const RankPlan> plans) {
  std::map<int, std::pair<Seconds, Seconds>> sections;
  for (const RankPlan& plan : plans) {
    for (const PlannedOperation& each : plan.operations) {
      if (each.phase < 0 || plan.phases[each.phase].kind != PhaseKind::measured) continue;
      auto& [start, end] =
          sections.try_emplace(plan.phases[each.phase].section, each.start, each.end).first->second;
      start = std::min(start, each.start);
      end = std::max(end, each.end);
    }
  }
  Seconds sum{0};
  for (const auto& [number, span] : sections) sum += span.second - span.first;
  return sum;
}

}  // namespace fabscope
