#include "emulator/simulated/faults.h"

#include <fmt/format.h>

namespace fabscope::simulated {
namespace {

using FaultKind = Fault::Kind;

bool is_of_a_switch(const Fault& fault) {
  return fault.kind == FaultKind::ecn_off || fault.kind == FaultKind::low_headroom ||
         fault.kind == FaultKind::wrong_priority;
}

/// Empty if nothing is wrong with it.
std::string misfit(const Fault& fault, const Scenario& scenario) {
  const Topology& topology = scenario.topology;
  if (fault.kind == FaultKind::swap)
    return "only the lab has this. Give the topology a leaf-of-rank.";
  const bool is_of_an_uplink =
      fault.leaf && fault.spine && fault.kind != FaultKind::cyclic_dependency;
  const int spines =
      topology.spines * (is_of_a_switch(fault) || is_of_an_uplink ? topology.pods() : 1);
  if (fault.leaf >= topology.leaves || fault.spine >= spines) {
    return fmt::format("the leaves are 0 to {} and the spines 0 to {}. Name one of those.",
                       topology.leaves - 1, spines - 1);
  }
  if (is_of_an_uplink && *fault.spine / topology.spines != topology.pod_of(*fault.leaf)) {
    const int first = topology.pod_of(*fault.leaf) * topology.spines;
    return fmt::format("that leaf has links to spines {} to {}. Name one of those.", first,
                       first + topology.spines - 1);
  }
  if (is_of_a_switch(fault) && scenario.queueing.is_infiniband)
    return "InfiniBand has credits, and neither PFC nor ECN. Use a RoCE topology.";
  if (fault.kind == FaultKind::path_imbalance &&
      (topology.spines < 2 || scenario.balancing != PathChoice::ecmp))
    return "it takes ECMP over two spines or more. Change the topology.";
  if (fault.kind == FaultKind::cyclic_dependency) {
    const int leaf = fault.leaf.value_or(0);
    if (std::min(topology.leaves, topology.leaves_per_pod) < 3 || topology.spines < 2)
      return "it takes three leaves and two spines in a pod. Change the topology.";
    if (leaf + 1 >= topology.leaves || topology.pod_of(leaf + 1) != topology.pod_of(leaf))
      return "it takes this leaf and the next of its pod. Name an earlier one.";
  }
  const BitRate healthy{topology.line_rate->bits_per_s * topology.capacity[fault.rank ? 0 : 1]};
  if (fault.kind == FaultKind::slow_link && fault.rate->bits_per_s >= healthy.bits_per_s)
    return fmt::format("the healthy link runs at {}. Give a lower rate.", to_text(healthy));
  return "";
}

}  // namespace

Faults::Faults(const std::vector<std::string>& specs, const Scenario& scenario)
    : topology_{scenario.topology}, specs_{specs} {
  for (const std::string& spec : specs) {
    const std::string problem =
        misfit(faults_.emplace_back(parse_fault(spec, topology_.ranks)), scenario);
    if (!problem.empty()) throw InputError{fmt::format("--fault {}: {}", spec, problem)};
  }
}

bool Faults::holds(const Fault& fault, Time now) const {
  if (!start_ || now < *start_) return !fault.from;
  const Time time = now - *start_ - to_time(fault.from.value_or(Seconds{0}));
  if (time < 0 || (fault.until && now - *start_ >= to_time(*fault.until))) return false;
  return fault.kind != FaultKind::flap || time % to_time(fault.period) < to_time(fault.delay);
}

Time Faults::change_after(const Fault& fault, Time now) const {
  if (!start_) return never;
  const Time from = *start_ + to_time(fault.from.value_or(Seconds{0}));
  const Time until = fault.until ? std::min(never, *start_ + to_time(*fault.until)) : never;
  if (now < from) return from;
  if (now >= until) return never;
  if (fault.kind != FaultKind::flap) return until;
  const Time into = (now - from) % to_time(fault.period);
  return std::min(until,
                  now - into + to_time(into < to_time(fault.delay) ? fault.delay : fault.period));
}

std::optional<Seconds> Faults::release(const Turn& turn, Seconds now) {
  const bool is_measured = turn.kind == PhaseKind::measured;
  if (is_measured && !start_) next_change_ = *(start_ = to_time(now));
  if (faults_.empty() || (!is_measured && turn.kind != PhaseKind::warmup)) return now;
  const std::tuple iteration{turn.kind, turn.section, turn.iteration};
  const auto [last, is_new] = iterations_.try_emplace(turn.rank, iteration);
  const bool is_first =
      is_new || std::pair{turn.section, turn.iteration} >
                    std::pair{std::get<1>(last->second), std::get<2>(last->second)};
  if (is_first) last->second = iteration;
  Seconds release = now;
  for (const Fault& fault : faults_) {
    if (fault.rank != turn.rank || !holds(fault, to_time(now))) continue;
    if (fault.kind == FaultKind::straggler && is_first) release += fault.delay;
    if (fault.kind != FaultKind::hang || !turn.communicates || !is_measured ||
        turn.iteration < fault.iteration)
      continue;
    if (!fault.until) return std::nullopt;
    release = std::max(release, to_seconds(*start_) + *fault.until);
  }
  return release;
}

Time Faults::pause_after_receive(int rank, std::int64_t bytes, Time now) const {
  Seconds pause{0};
  for (const Fault& fault : faults_) {
    if (fault.kind != FaultKind::slow_receiver || fault.rank != rank || !holds(fault, now))
      continue;
    pause += fault.delay + (fault.rate ? bytes * (Bytes{1} / *fault.rate) : Seconds{0});
  }
  return to_time(pause);
}

std::int64_t Faults::skew_ns(int rank, std::int64_t time_ns) const {
  std::int64_t sum = 0;
  for (const Fault& fault : faults_) {
    if (fault.kind == FaultKind::clock_skew && fault.rank == rank && holds(fault, 1000 * time_ns))
      sum += to_ns(fault.offset);
  }
  return sum;
}

void Faults::add_to_links(const Fault& fault, bool is_on, const Switches& switches,
                          std::map<int, LinkHealth>& links) const {
  const auto change = [&](int link) {
    LinkHealth& health = links.try_emplace(link, switches.healthy(link)).first->second;
    if (!is_on) return;
    if (fault.rate || fault.kind == FaultKind::stalled_receiver)
      health.bits_per_s = std::min(health.bits_per_s, fault.rate.value_or(BitRate{0}).bits_per_s);
    health.loss += (1 - health.loss) * fault.percent / 100;
    health.is_down |= fault.kind == FaultKind::link_down || fault.kind == FaultKind::flap;
  };
  if (fault.kind == FaultKind::stalled_receiver) return change(switches.drain_of(*fault.rank));
  const auto up = static_cast<int>(
      fault.rank ? Topology::nic_link(*fault.rank)
                 : topology_.leaf_link(*fault.leaf, *fault.spine % topology_.spines));
  if (fault.tx) change(up);
  if (fault.rx) change(up + 1);
}

void Faults::add_to_switches(const Fault& fault, bool is_on, const Switches& switches,
                             std::map<int, SwitchHealth>& nodes) const {
  if (fault.kind == FaultKind::cyclic_dependency) {
    // Each of two spines reaches the other leaves through one of two leaves, and the other spine.
    const int leaf = fault.leaf.value_or(0);
    const std::array spines{*fault.spine, (*fault.spine + 1) % topology_.spines};
    for (const int i : {0, 1}) {
      SwitchHealth& health =
          nodes[switches.spine_node(topology_.pod_of(leaf) * topology_.spines + spines[i])];
      if (is_on) health.detour = {leaf + 1 - i, leaf + i, spines[1 - i]};
    }
    return;
  }
  const bool is_of_leaves = fault.kind == FaultKind::path_imbalance;
  int first = switches.leaf_node(0);
  int end = is_of_leaves ? switches.spine_node(0) : switches.nodes();
  if (fault.leaf || (fault.spine && !is_of_leaves)) {
    first = fault.leaf ? switches.leaf_node(*fault.leaf) : switches.spine_node(*fault.spine);
    end = first + 1;
  }
  for (int node = first; node < end; ++node) {
    SwitchHealth& health = nodes[node];
    if (!is_on) continue;
    health.marks &= fault.kind != FaultKind::ecn_off;
    health.is_lossless &= fault.kind != FaultKind::wrong_priority;
    if (fault.kind == FaultKind::low_headroom) health.headroom = fault.headroom;
    if (is_of_leaves) health.favours = {*fault.spine, fault.percent / 100};
  }
}

void Faults::apply(Switches& switches, Time now) {
  std::map<int, LinkHealth> links;
  std::map<int, SwitchHealth> nodes;
  next_change_ = never;
  for (const Fault& fault : faults_) {
    if (is_of_a_switch(fault) || fault.kind == FaultKind::path_imbalance ||
        fault.kind == FaultKind::cyclic_dependency) {
      add_to_switches(fault, holds(fault, now), switches, nodes);
    } else if (fault.is_in_network() || fault.needs_simulator()) {
      add_to_links(fault, holds(fault, now), switches, links);
    }
    next_change_ = std::min(next_change_, change_after(fault, now));
  }
  for (const auto& [node, health] : nodes) switches.set_health(node, health);
  for (const auto& [link, health] : links) switches.set_health(link, health);
}

std::vector<std::string> Faults::idle(Time end) const {
  std::vector<std::string> specs;
  for (std::size_t i = 0; i < faults_.size(); ++i) {
    if (faults_[i].from && (!start_ || *start_ + to_time(*faults_[i].from) >= end))
      specs.push_back(specs_[i]);
  }
  return specs;
}

}  // namespace fabscope::simulated
