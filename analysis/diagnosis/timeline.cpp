#include "analysis/diagnosis/timeline.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "analysis/analyzers/common/operation_bytes.h"
#include "workloads/core/collective.h"

namespace fabscope::causes {
namespace {

using trace::OperationRow;
using trace::Text;
using trace::unknown;

/// Of a sample: how many it has, and the iterations or calls in each.
constexpr std::int64_t max_blocks = 32, min_block = 4;

constexpr std::int64_t max_clock_error_ns = 100'000;

/// Whether no member can finish before all have begun.
bool needs_all(Text kind) {
  const auto collective = find_collective(kind);
  return collective && collective != Collective::broadcast;
}

/// The transfers that follow each other, the receiver's first CTS included.
std::uint16_t hops_of(const OperationRow& operation) {
  const auto ranks = static_cast<unsigned>(operation.ranks);
  unsigned hops = 1;
  if (operation.algorithm == "RING") hops = (ranks - 1) * (operation.kind == "allreduce" ? 2 : 1);
  if (operation.algorithm == "TREE") hops = 2 * std::bit_width(ranks - 1);
  return static_cast<std::uint16_t>(std::min(hops + 1, 0xffffU));
}

std::int64_t ready_ns(const Phase& phase, const Step& step, std::int64_t section_start_ns) {
  std::int64_t ready = section_start_ns;
  for (const std::int32_t before : {step.previous, step.after, step.woken_by}) {
    if (before != none) ready = std::max(ready, phase.steps[before].end_ns);
  }
  return ready;
}

std::int64_t last_start_ns(const Phase& phase, const std::vector<std::int32_t>& members) {
  std::int64_t last = 0;
  for (const std::int32_t member : members) last = std::max(last, phase.steps[member].start_ns);
  return last;
}

void order_events(Phase& phase) {
  phase.events.resize(2 * phase.steps.size());
  std::iota(phase.events.begin(), phase.events.end(), 0U);
  std::ranges::stable_sort(phase.events, {}, [&](std::uint32_t event) {
    return event % 2 ? phase.steps[event / 2].end_ns : phase.steps[event / 2].start_ns;
  });
}

/// A host that enqueues a step only when its stream is idle has waited for a ticket. The trace does
/// not name it, so the rank's last step that ended stands in.
void find_wakers(Phase& phase) {
  std::map<std::int32_t, std::vector<std::int32_t>> ended;
  for (const std::uint32_t event : phase.events) {
    const auto index = static_cast<std::int32_t>(event / 2);
    Step& step = phase.steps[index];
    std::vector<std::int32_t>& own = ended[step.rank];
    if (event % 2) {
      own.push_back(index);
    } else if (step.due_ns > ready_ns(phase, step, 0)) {
      const auto next = std::ranges::upper_bound(
          own, step.due_ns, {}, [&](std::int32_t other) { return phase.steps[other].end_ns; });
      if (next != own.begin() && phase.steps[*std::prev(next)].section == step.section)
        step.woken_by = *std::prev(next);
    }
  }
}

void time_emulated(Phase& phase) {
  order_events(phase);
  find_wakers(phase);
  std::map<std::int32_t, std::pair<std::int64_t, std::int64_t>> sections;
  for (const Step& step : phase.steps) {
    auto& [start, end] = sections.try_emplace(step.section, step.start_ns, 0).first->second;
    start = std::min(start, step.start_ns);
    end = std::max(end, step.end_ns);
  }
  for (const auto& [number, span] : sections) phase.length_ns += span.second - span.first;
  std::vector<std::int64_t> met_ns;
  met_ns.reserve(phase.instances.size());
  for (const auto& members : phase.instances) met_ns.push_back(last_start_ns(phase, members));

  for (Step& step : phase.steps) {
    step.gap_ns = step.start_ns - ready_ns(phase, step, sections[step.section].first);
    // An open loop's host waits for requests, which is no delay.
    if (!phase.is_closed)
      step.gap_ns = std::clamp<std::int64_t>(step.start_ns - step.due_ns, 0, step.gap_ns);
    std::int64_t from_ns = step.start_ns;
    if (step.waits_for_members && met_ns[step.instance] >= step.end_ns) {
      step.waits_for_members = false;
      step.seems_early = met_ns[step.instance] - step.end_ns < max_clock_error_ns;
    }
    if (step.waits_for_members) from_ns = met_ns[step.instance];
    if (step.late_peer != none) from_ns = std::max(from_ns, phase.steps[step.late_peer].start_ns);
    step.work_ns = step.seems_early ? 0 : step.end_ns - from_ns;
  }
}

/// The hosts' clocks are not aligned. But a collective's members end together, so the one that
/// took least came last.
void time_traced(Phase& phase) {
  std::map<std::int32_t, std::pair<std::int64_t, std::int64_t>> spans;
  for (Step& step : phase.steps) {
    step.work_ns = step.end_ns - step.start_ns;
    auto& [start, end] = spans.try_emplace(step.rank, step.start_ns, 0).first->second;
    start = std::min(start, step.start_ns);
    end = std::max(end, step.end_ns);
    phase.length_ns = std::max(phase.length_ns, end - start);
  }
  for (const std::vector<std::int32_t>& members : phase.instances) {
    std::vector<std::int64_t> times;
    for (const std::int32_t member : members) {
      if (phase.steps[member].waits_for_members) times.push_back(phase.steps[member].work_ns);
    }
    if (times.size() < members.size()) continue;
    std::ranges::sort(times);
    for (const std::int32_t member : members) {
      Step& step = phase.steps[member];
      step.gap_ns = std::max<std::int64_t>(times[times.size() / 2] - step.work_ns, 0);
    }
  }
}

}  // namespace

class Timeline::RankPass {
 public:
  RankPass(Timeline& owner, int rank, const trace::RankTrace& trace)
      : owner_{owner},
        rank_{rank},
        trace_{trace},
        bytes_{port_bytes(rank, trace, owner.survey_)},
        ids_(trace.operations.size()),
        shares_host_{owner.survey_.network.hosts() > 1 &&
                     owner.survey_.network.hosts() < trace.integer("ranks")} {
    for (const trace::PhaseRow& phase : trace.phases) {
      // A server numbers its requests and its decoding steps apart.
      std::int64_t& last = last_iterations_[phase.section];
      if (!phase.warmup) last = std::max<std::int64_t>(last, phase.iteration);
    }
  }

  std::vector<StepId> run() {
    for (std::int64_t id = 0; id < std::ssize(trace_.operations); ++id) {
      const OperationRow& operation = trace_.operations[id];
      const auto own = std::ranges::equal_range(bytes_, id, {}, &PortBytes::operation);
      const std::span<const PortBytes> parts{own.begin(), own.end()};
      owner_.survey_.run.is_traced() ? add_traced(id, operation, parts)
                                     : add_emulated(id, operation, parts);
    }
    if (!owner_.survey_.run.is_traced()) join_peers();
    return std::move(ids_);
  }

 private:
  Step& step_of(StepId id) { return owner_.phases_[id.phase].steps[id.step]; }

  /// A sample is the start of each of these.
  [[nodiscard]] std::int64_t block_length(std::int64_t last) const {
    const auto kept = static_cast<std::int64_t>(*owner_.share_ * static_cast<double>(last + 1));
    const std::int64_t blocks =
        *owner_.share_ < 1 ? std::clamp<std::int64_t>(kept / min_block, 1, max_blocks) : 1;
    return std::max<std::int64_t>(last, 0) / blocks + 1;
  }

  bool keeps(std::int64_t place, std::int64_t last) {
    const std::int64_t length = block_length(last);
    const bool is_kept =
        static_cast<double>(place % length) <= *owner_.share_ * static_cast<double>(length - 1);
    ++owner_.offered_;
    owner_.kept_ += is_kept;
    return is_kept;
  }

  Step& add(std::int64_t id, Text phase_name, Step step, std::span<const PortBytes> parts) {
    const OperationRow& operation = trace_.operations[id];
    const std::int32_t index = owner_.phase_named(phase_name);
    Phase& phase = owner_.phases_[index];
    ids_[id] = {index, static_cast<std::int32_t>(phase.steps.size())};
    moved_ = {};
    add_bytes(step, parts);
    step.rank = rank_;
    step.communicates = operation.ranks > 0;
    step.is_kernel = !step.communicates && operation.kind != "compute";
    if (step.communicates) {
      step.hops = hops_of(operation);
      const auto [parts, whole] = payload_share(operation.protocol);
      step.flags = static_cast<float>(whole) / static_cast<float>(parts);
      step.instance = instance_of(operation, ids_[id]);
      step.waits_for_members = step.instance != none && needs_all(operation.kind);
    }
    return phase.steps.emplace_back(step);
  }

  void add_bytes(Step& step, std::span<const PortBytes> parts) {
    for (const PortBytes& part : parts) {
      if (!part.forwarded) moved_[part.sent] += static_cast<std::int64_t>(part.bytes);
    }
    step.bytes = std::max(moved_[0], moved_[1]);
  }

  std::int32_t instance_of(const OperationRow& operation, StepId id) {
    if (operation.sequence == unknown || operation.is_message()) return none;
    // Without kernel times, a graph's replays all have one sequence number.
    auto& [sequence, repeats] =
        latest_.try_emplace({operation.communicator, operation.member, operation.kind}, unknown, 0)
            .first->second;
    repeats = std::exchange(sequence, operation.sequence) == operation.sequence ? repeats + 1 : 0;
    auto& instances = owner_.phases_[id.phase].instances;
    const auto [entry, is_new] = owner_.instances_.try_emplace(
        {operation.communicator, std::string{operation.kind}, sequence, repeats},
        StepId{id.phase, static_cast<std::int32_t>(instances.size())});
    if (is_new) instances.emplace_back();
    if (entry->second.phase != id.phase) return none;
    instances[entry->second.step].push_back(id.step);
    return entry->second.step;
  }

  void add_emulated(std::int64_t id, const OperationRow& operation,
                    std::span<const PortBytes> parts) {
    if (operation.phase == unknown || !operation.is_emulated() || operation.end_ns == unknown)
      return;
    // What it follows need not be kept.
    const std::int64_t due_ns = std::max(
        {operation.enqueued_ns, std::exchange(stream_ends_ns_[operation.stream], operation.end_ns),
         operation.after == unknown ? unknown : trace_.operations[operation.after].end_ns});
    const trace::PhaseRow& phase = trace_.phases[operation.phase];
    if (phase.warmup || Position{phase.section, phase.iteration} >= owner_.survey_.cutoff ||
        !keeps(phase.iteration, last_iterations_[phase.section])) {
      return;
    }
    Step step{operation.start_ns, operation.end_ns, due_ns, operation.compute_ns};
    // Each block of a sample stands on its own, as if after a barrier.
    step.section =
        static_cast<std::int32_t>(phase.section * max_blocks +
                                  phase.iteration / block_length(last_iterations_[phase.section]));
    const auto follow = [&](StepId before) {
      if (before.step == none || step_of(before).section != step.section) return none;
      // A GPU's events can be out of order by a tick.
      step.start_ns = std::max(step.start_ns, step_of(before).end_ns);
      step.end_ns = std::max(step.end_ns, step.start_ns);
      return before.step;
    };
    StepId& on_stream = streams_[operation.stream];
    step.previous = follow(on_stream);
    if (operation.after != unknown) step.after = follow(ids_[operation.after]);
    if (operation.ranks > 0) {
      step.inside_ns = intra_node_ns(operation, parts).value_or(0);
      // A group's operations run in order too, whatever their streams.
      const StepId in_group = groups_[operation.group];
      if (in_group.step != none && step_of(in_group).end_ns <= step.start_ns &&
          (step.previous == none || step_of(in_group).end_ns > step_of(on_stream).end_ns) &&
          (step.after == none ||
           step_of(in_group).end_ns > step_of(ids_[operation.after]).end_ns)) {
        if (const std::int32_t before = follow(in_group); before != none) step.woken_by = before;
      }
    }
    add(id, section_names_.try_emplace(phase.section, phase.name).first->second, step, parts);
    on_stream = ids_[id];
    const bool shows_its_peer =
        std::min(operation.sent_bytes, operation.received_bytes) == 0 &&
        step_of(ids_[id]).bytes >=
            std::max<std::int64_t>({operation.sent_bytes, operation.received_bytes, 1});
    if (operation.ranks > 2 && step_of(ids_[id]).instance == none &&
        (!owner_.survey_.forwarded.empty() || (shares_host_ && !shows_its_peer))) {
      ExchangeKey key{operation.communicator, operation.kind, phase.section, phase.iteration, 0};
      const int earlier = exchanges_[key]++;
      std::get<4>(key) = earlier;
      owner_.exchanges_[key].push_back(ids_[id]);
    }
    if (operation.ranks > 0) groups_[operation.group] = ids_[id];
  }

  void add_traced(std::int64_t id, const OperationRow& operation,
                  std::span<const PortBytes> parts) {
    if (operation.ranks < 1 || operation.is_to_itself()) return;
    Step step{operation.start_ns, operation.end_ns, unknown};
    bool has_start = operation.end_ns != unknown;
    if (!has_start) {
      if (parts.empty()) return;
      step.start_ns = std::ranges::min(parts, {}, &PortBytes::first_ns).first_ns;
      step.end_ns = std::ranges::max(parts, {}, &PortBytes::last_completed_ns).last_completed_ns;
      has_start = std::ranges::any_of(parts, &PortBytes::sent);
    }
    if (step.start_ns == unknown || !keeps(id, std::ssize(trace_.operations))) return;
    const bool is_batched = operation.is_message() && operation.batch != unknown;
    if (is_batched && operation.batch == batch_.first) {
      Step& launch = step_of(ids_[id] = batch_.second);
      launch.start_ns = std::min(launch.start_ns, step.start_ns);
      launch.end_ns = std::max(launch.end_ns, step.end_ns);
      add_bytes(launch, parts);
      return;
    }
    const Text phase = operation.phase == unknown ? "" : trace_.phases[operation.phase].name;
    add(id, phase, step, parts).waits_for_members &= has_start;
    batch_ = {is_batched ? operation.batch : unknown, ids_[id]};
  }

  void join_peers() {
    std::vector<std::vector<const trace::TotalRow*>> by_connection(trace_.connections.size());
    for (const trace::TotalRow& total : trace_.totals) {
      if (total.connection == unknown) continue;
      auto& totals = by_connection[total.connection];
      if (totals.empty()) totals.reserve(trace_.totals.size() / by_connection.size());
      totals.push_back(&total);
    }
    std::vector<Turn> turns;
    for (std::size_t connection = 0; connection < by_connection.size(); ++connection) {
      std::vector<const trace::TotalRow*>& totals = by_connection[connection];
      const std::uint64_t pair = trace_.connections[connection].pair;
      if (pair == 0 || totals.empty()) continue;
      if (!std::ranges::is_sorted(totals, {}, &trace::TotalRow::first_posted_ns))
        std::ranges::stable_sort(totals, {}, &trace::TotalRow::first_posted_ns);
      turns.clear();
      std::int64_t transfers = 0;
      for (const trace::TotalRow* total : totals) {
        const bool is_own =
            total->origin == rank_ && total->operation >= 0 && total->operation < std::ssize(ids_);
        const StepId id = is_own ? ids_[total->operation] : StepId{};
        if (turns.empty() || turns.back().id != id) turns.push_back({0, id});
        turns.back().transfers = transfers += total->transfers;
      }
      const auto [other, is_first] = owner_.half_joined_.try_emplace(pair, turns);
      if (!is_first) owner_.join(owner_.half_joined_.extract(other).mapped(), turns);
    }
  }

  Timeline& owner_;
  int rank_;
  const trace::RankTrace& trace_;
  std::vector<PortBytes> bytes_;
  std::vector<StepId> ids_;
  bool shares_host_;
  std::array<std::int64_t, 2> moved_{};  ///< By the newest step: received and sent.
  std::map<std::int32_t, std::int64_t> last_iterations_;
  std::map<std::int32_t, Text> section_names_;
  std::map<ExchangeKey, int> exchanges_;
  std::map<Text, StepId> streams_, groups_;
  std::map<Text, std::int64_t> stream_ends_ns_;
  std::map<std::tuple<std::uint64_t, std::int32_t, Text>, std::pair<std::int64_t, int>> latest_;
  std::pair<std::int64_t, StepId> batch_{unknown, {}};
};

std::int32_t Timeline::phase_named(Text name) {
  if (const auto found = phase_by_name_.find(name); found != phase_by_name_.end())
    return found->second;
  phases_.push_back({std::string{name}});
  return phase_by_name_.emplace(name, phases_.size() - 1).first->second;
}

void Timeline::join(const std::vector<Turn>& one_end, const std::vector<Turn>& other_end) {
  const auto wait = [&](StepId id, StepId peer) {
    std::vector<Step>& steps = phases_[id.phase].steps;
    Step& step = steps[id.step];
    const std::int64_t start_ns = steps[peer.step].start_ns;
    step.seems_early |=
        start_ns >= step.end_ns &&
        start_ns - step.end_ns < std::min(max_clock_error_ns, (step.end_ns - step.start_ns) / 4);
    if (step.section == steps[peer.step].section && start_ns < step.end_ns &&
        (step.late_peer == none || start_ns > steps[step.late_peer].start_ns)) {
      step.late_peer = peer.step;
    }
  };
  for (auto one = one_end.begin(), other = other_end.begin();
       one != one_end.end() && other != other_end.end();) {
    if (one->id.phase != none && one->id.phase == other->id.phase) {
      wait(one->id, other->id);
      wait(other->id, one->id);
    }
    const std::int64_t done = std::min(one->transfers, other->transfers);
    if (one->transfers == done) ++one;
    if (other->transfers == done) ++other;
  }
}

/// Where ranks forward for each other (PXN), or meet inside a host, no connection shows whom a
/// member waited for. The last of its group to start before it ended stands in.
void Timeline::join_exchange(std::vector<StepId>& members) {
  std::vector<Step>& steps = phases_[members.front().phase].steps;
  std::erase_if(members, [phase = members.front().phase](StepId id) { return id.phase != phase; });
  const auto start_of = [&](StepId id) { return steps[id.step].start_ns; };
  std::ranges::sort(members, {}, start_of);
  const std::int32_t exchange = phases_[members.front().phase].exchanges++;
  for (const StepId id : members) {
    Step& step = steps[id.step];
    step.exchange = exchange;
    const auto next = std::ranges::lower_bound(members, step.end_ns, {}, start_of);
    if (next == members.begin()) continue;
    if (step.late_peer == none || start_of(next[-1]) > steps[step.late_peer].start_ns)
      step.late_peer = next[-1].step;
  }
}

std::vector<StepId> Timeline::add_rank(int rank, const trace::RankTrace& trace) {
  if (!share_) {
    const auto expected = std::ssize(trace.operations) * trace.integer("ranks", 1);
    share_ = static_cast<double>(max_steps_) / static_cast<double>(std::max(expected, max_steps_));
  }
  return RankPass{*this, rank, trace}.run();
}

void Timeline::finish(const std::set<std::string>& open_loops) {
  half_joined_.clear();
  instances_.clear();
  for (auto& entry : exchanges_) join_exchange(entry.second);
  exchanges_.clear();
  for (Phase& phase : phases_) {
    phase.is_closed = !survey_.run.is_traced() && !open_loops.contains(phase.name);
    survey_.run.is_traced() ? time_traced(phase) : time_emulated(phase);
  }
}

}  // namespace fabscope::causes
