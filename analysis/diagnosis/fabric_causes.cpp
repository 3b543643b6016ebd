// Causes that are no one link's fault, or that lie on links whose traffic is not known.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/diagnosis/network_causes.h"
#include "analysis/render/format.h"

namespace fabscope::causes {
namespace {

constexpr const char* alone_check =
    "Run `sendrecv` on two of these ranks alone, with several queue pairs or sockets so that it "
    "takes every path: congestion then vanishes, and a bad link stays slow.";

/// Disjoint sets.
struct Groups {
  int root(int member) {
    while (parents.try_emplace(member, member).first->second != member)
      member = parents[member] = parents[parents[member]];
    return member;
  }
  void join(int one, int other) {
    const int joined = root(other);
    parents[root(one)] = joined;
  }

  std::map<int, int> parents;
};

/// The sets of ranks that fast flows hold together, which may be those of one leaf.
std::vector<std::vector<int>> islands_of(const Samples& slow, const Context& context) {
  Groups groups;
  std::map<std::pair<int, int>, std::pair<double, double>> times;
  for (const MatchedTransfer& each : context.matches) {
    auto& [idle_ns, busy_ns] = times[std::minmax(each.from, each.to)];
    idle_ns += deficit_ns(each, context);
    busy_ns += static_cast<double>(each.busy_ns);
  }
  const double max_idle = (1 - rate_fraction(slow)) / thresholds.link_outlier;
  for (const auto& [ranks, own] : times) {
    groups.root(ranks.first);
    groups.join(ranks.second, own.first < max_idle * own.second ? ranks.first : ranks.second);
  }
  std::map<int, std::vector<int>> by_root;
  for (const auto& entry : groups.parents) by_root[groups.root(entry.first)].push_back(entry.first);
  std::vector<std::vector<int>> islands;
  islands.reserve(by_root.size());
  for (auto& entry : by_root) islands.push_back(std::move(entry.second));
  std::ranges::sort(islands);
  return islands;
}

bool fills_an_uplink_alone(const Sample& sample) {
  return !sample.is_slow && std::ranges::all_of(sample.matched->crossings, [&](const auto& each) {
    return each.bytes < thresholds.flow_outlier * sample.matched->bytes;
  });
}

class FabricCause {
 public:
  explicit FabricCause(Inference& inference)
      : inference_{inference},
        context_{inference.context},
        fit_{.samples = inference.left(), .span = {0, INT64_MAX}} {
    // Those that lost far less than the worst are its noise, and tell nothing of the cause.
    std::map<std::pair<int, int>, double> lost_ns;
    double worst_ns = 0;
    for (const Sample* each : fit_.samples)
      worst_ns = std::max(worst_ns, lost_ns[each->ports()] += each->deficit_ns);
    std::ranges::copy_if(fit_.samples, std::back_inserter(slow_), [&](const Sample* each) {
      return lost_ns[each->ports()] >= thresholds.min_of_deepest * worst_ns;
    });
    fit_.capacity = rate_fraction(slow());
  }

  std::optional<Candidate> find(bool is_first) {
    const bool is_lossy = mostly(slow(), &Sample::is_lossy);
    const double unread_ns =
        sum_of(slow(), [](const Sample& each) { return each.matched->unread_ns; });
    // Receivers that did not keep up, or their CPUs, may as well be the limit, unless an uplink was
    // full.
    if (1 - fit_.capacity < thresholds.min_idle_of_fabric ||
        (!is_lossy && mostly(slow(), &Sample::is_slow) &&
         unread_ns > thresholds.min_fit * sum_of(slow(), &Sample::deficit_ns)))
      return std::nullopt;
    // From the surest sign to the least sure.
    const bool is_found =
        deadlock(is_first) || (is_lossy && total(&LinkSignals::drops) > 0 && loss()) ||
        slow_uplink(is_first) || congestion_control(false) || incast() || (is_lossy && loss()) ||
        uplinks() || (is_first && congestion_control(true));
    if (!is_found) return std::nullopt;
    add_flows(finding_, slow(), inference_);
    if (!finding_.link.empty()) add_switches(finding_);
    const Cause cause = finding_.cause;
    Candidate candidate = candidate_of(std::move(finding_), fit_, context_);
    if (cause == Cause::oversubscription || cause == Cause::path_imbalance ||
        cause == Cause::incast)
      candidate.delays = Candidate::Delays::by_design;
    return candidate;
  }

 private:
  [[nodiscard]] const Samples& slow() const { return slow_; }
  [[nodiscard]] double total(double LinkSignals::*what) const {
    double sum = 0;
    for (const LinkSignals& each : inference_.links) sum += each.*what;
    return sum;
  }
  /// The link that counted most of it.
  [[nodiscard]] int top(double LinkSignals::*what) const {
    return static_cast<int>(std::ranges::max_element(inference_.links, {}, what) -
                            inference_.links.begin());
  }
  [[nodiscard]] bool are_held() const {
    return total(&LinkSignals::held_ns) > 0 && mostly(slow(), &Sample::is_held);
  }
  bool say(Cause cause, std::string summary, const char* next_check) {
    finding_.cause = cause;
    finding_.summary = std::move(summary);
    finding_.next_check = next_check;
    return true;
  }

  /// Like "between leaf0 and leaf1", or by the ranks that seem to share a switch.
  [[nodiscard]] std::string between() const {
    std::set<std::string> leaves;
    for (const Sample* each : slow())
      leaves.insert(
          {context_.graph.leaf_of(each->matched->tx), context_.graph.leaf_of(each->matched->rx)});
    std::vector<std::string> names{leaves.begin(), leaves.end()};
    if (!leaves.contains(""))
      return leaves.size() > 1 ? "between " + some_of(names, 4) : "in " + names[0];
    names.clear();
    for (const std::vector<int>& ranks : islands_of(slow(), context_)) {
      if (ranks.size() < 2) return "between the switches";
      names.push_back(fmt::format(
          "({}{})", fmt::join(std::span{ranks}.first(std::min<std::size_t>(ranks.size(), 4)), " "),
          ranks.size() > 4 ? " ..." : ""));
    }
    return names.size() < 2 ? "between the switches"
                            : "between the switches of ranks " + some_of(names, 4);
  }

  bool deadlock(bool is_first) {
    const double trips = total(&LinkSignals::watchdog_trips);
    const bool stood_still = fit_.capacity <= thresholds.min_idle &&
                             std::ranges::any_of(inference_.ports, &Signals::timeouts);
    // Once a watchdog has dropped their packets, senders wait for timeouts and are no longer held.
    const bool shows_it =
        trips > 0 ? are_held() || (is_first && stood_still) : are_held() && stood_still;
    if (!shows_it) return false;
    if (trips > 0) finding_.data.push_back({"watchdog_trips", trips});
    finding_.alternatives = {
        {Cause::pause_spreading, std::nullopt, "a pause storm from a NIC outside this job",
         "Follow the pause counters from switch to switch: a deadlock leads round in a cycle."}};
    return say(Cause::hang, "a PFC deadlock among the switches, which came to an end",
               "Look for a cycle of paused queues among the switches, as after a reroute.");
  }

  /// Where paths are not known: an uplink that had a queue, though it carried no more than the
  /// rest.
  bool slow_uplink(bool is_first) {
    const std::vector<Link>& links = context_.graph.links();
    // A receiver that holds its switch back leaves queues all over.
    for (std::size_t port = 0; port < inference_.ports.size(); ++port) {
      if (inference_.links[2 * port + 1].held_ns > 0) return false;
    }
    std::map<std::pair<std::string, int>, std::vector<int>> siblings;
    for (int link = 2 * static_cast<int>(inference_.ports.size()); link < std::ssize(links);
         ++link) {
      if (inference_.on(link).empty()) siblings[{links[link & ~1].from, link % 2}].push_back(link);
    }
    const double lost_ns = (1 - fit_.capacity) * static_cast<double>(context_.phase.length_ns);
    const double full = is_first ? thresholds.full_port : thresholds.full_uplink;
    std::pair<double, int> least{1.1, none};
    for (const auto& [lower, own] : siblings) {
      double sum = 0;
      for (const int link : own) sum += inference_.links[link].bytes;
      std::vector<int> queued = own;
      std::erase_if(queued, [&](int link) { return inference_.had_queue(link, lost_ns) != true; });
      for (const int link : own.size() > 1 ? queued : std::vector<int>{}) {
        const double bytes = inference_.links[link].bytes;
        const double share = bytes * static_cast<double>(own.size() - 1) / (sum - bytes);
        const bool is_deepest =
            link ==
            top(total(&LinkSignals::marks) > 0 ? &LinkSignals::marks : &LinkSignals::queue_bytes);
        if (sum > bytes && (share < full || (queued.size() == 1 && is_deepest)))
          least = std::min(least, {share, link});
      }
    }
    if (least.second == none) return false;
    finding_ = context_.graph.finding_at(Cause::slow_link, {least.second});
    finding_.data = {{"share_of_other_uplinks_fraction", least.first}};
    finding_.alternatives = {{Cause::path_imbalance, std::nullopt,
                              "flows that met on it at the same time", alone_check}};
    return say(Cause::slow_link, link_of(finding_) + ", which ran slow",
               "Check the speed, FEC and any rate limit at both ends of the cable.");
  }

  /// Marks grow few once they have slowed everybody. So with `is_last`, nothing else has to show
  /// them.
  bool congestion_control(bool is_last) {
    double marks = 0, packets = 0;
    for (const Signals& nic : inference_.whole_run) {
      if (!nic.has_ecn) return false;
      marks += nic.marks;
      packets += nic.packets_received;
    }
    std::set<int> throttled;
    for (const Sample* each : slow()) {
      if (each->is_throttled) throttled.insert(each->matched->tx);
    }
    const bool is_missing = marks == 0 && are_held();
    const bool has_hot_ports = !hot_ports(context_).empty();
    const bool shows_it =
        marks > thresholds.max_marked * packets
            ? !has_hot_ports || fit_.capacity < thresholds.min_congested
            : is_last && !has_hot_ports && 2 * throttled.size() > inference_.ports.size();
    const bool is_excessive = shows_it && !are_held() &&
                              (is_last || context_.graph.is_oversubscribed() != true) &&
                              mostly(slow(), &Sample::is_slow);
    if (packets == 0 || !(is_missing || is_excessive)) return false;
    finding_.data.push_back({"marked_fraction", marks / packets});
    finding_.alternatives = {{Cause::path_imbalance, std::nullopt,
                              "congestion that would cost as much anyway",
                              "Change the switches' ECN thresholds, and run it again."}};
    return is_missing
               ? say(Cause::ecn_missing,
                     "pauses spreading from congestion that no switch marks with ECN",
                     "Turn on ECN for the traffic's class on every switch, with thresholds below "
                     "those of PFC.")
               : say(Cause::ecn_excessive,
                     "senders slowed down by ECN marks while their links had room",
                     "Raise the switches' ECN thresholds, or check the NICs' DCQCN settings.");
  }

  bool incast() {
    const std::set<int> hot = hot_ports(context_);
    if (hot.empty() ||
        (context_.graph.is_oversubscribed() == true && fit_.capacity < thresholds.min_congested))
      return false;
    const int port = std::ranges::max(
        hot, {}, [&](int each) { return context_.places.ports()[each].job_bytes[1]; });
    std::set<int> senders;
    for (const Sample* each : inference_.on(2 * port + 1)) senders.insert(each->matched->tx);
    // Its pauses can slow any flow, but not one that fills an uplink.
    if (!(are_held() && mostly(slow(), &Sample::is_slow)) &&
        !mostly(slow(), [&](const Sample& each) { return hot.contains(each.matched->rx); }))
      return false;
    finding_ = context_.graph.finding_at(Cause::incast, {2 * port + 1});
    finding_.alternatives = {{Cause::slow_link, finding_.rank, "a slow or lossy link to that rank",
                              "Run `sendrecv`, in which it has one sender: incast then vanishes."}};
    return say(Cause::incast,
               fmt::format("{} converging on rank {}", counted(std::ssize(senders), "sender"),
                           *finding_.rank),
               "Check the drops, ECN marks and buffer of the switch port that leads to it, or "
               "stagger the senders.");
  }

  bool loss() {
    const bool is_lossless = std::ranges::any_of(inference_.ports, &Signals::is_lossless);
    if (const int link = top(&LinkSignals::drops); inference_.links[link].drops > 0) {
      const Link& wire = context_.graph.links()[link];
      finding_.data = {{"switch_drops", total(&LinkSignals::drops)},
                       {"most_drops_at", wire.from.empty() ? wire.to
                                         : wire.to.empty() ? wire.from
                                                           : wire.from + " to " + wire.to}};
      return say(Cause::packet_loss,
                 is_lossless
                     ? "packets that the switches dropped, in a class that should be lossless"
                     : "packets that the switches' queues dropped",
                 "Check the switches' buffers and PFC headroom, and that they put the traffic in "
                 "the lossless class.");
    }
    finding_.alternatives = {
        {Cause::oversubscription, std::nullopt,
         is_lossless ? "drops in the lossless class, for want of headroom" : "queues that overflow",
         alone_check}};
    return say(Cause::packet_loss, "packets lost " + between(),
               "Check the drop, CRC and FEC counters of the links between the switches.");
  }

  /// Each path's time for a byte, which goes with its load: that of the uplinks where paths are
  /// known, or else of the queue pairs, or of the flows.
  std::vector<double> path_loads() {
    std::map<std::pair<std::uint64_t, int>, std::pair<double, double>> sums;
    const std::vector<Link>& links = context_.graph.links();
    std::set<std::string> leaves;
    for (const Sample* each : slow()) leaves.insert(context_.graph.leaf_of(each->matched->tx));
    for (int link = 2 * static_cast<int>(inference_.ports.size()); link < std::ssize(links);
         link += 2) {
      if (leaves.contains(links[link].from)) sums[{0, link}] = {inference_.links[link].bytes, 1};
    }
    for (const MatchedTransfer& each : context_.matches) {
      for (const auto& [link, share] : context_.graph.path(each.tx, each.rx)) {
        if (sums.contains({0, link}) && !inference_.links[link].is_of_switch)
          sums[{0, link}].first += share * each.bytes;
      }
    }
    if (std::ranges::none_of(sums, [](const auto& entry) { return entry.second.first > 0; })) {
      sums.clear();
      for (const QueuePair& qp : context_.queue_pairs)
        sums[{qp.pair, qp.number}] = {qp.busy_ns, qp.bytes};
    }
    for (const MatchedTransfer& each :
         sums.empty() ? std::span{context_.matches} : std::span<const MatchedTransfer>{}) {
      auto& [busy_ns, bytes] = sums[{each.from, each.to}];
      busy_ns += static_cast<double>(each.busy_ns);
      bytes += each.bytes;
    }
    std::vector<double> loads;
    for (const auto& [key, own] : sums) {
      if (own.second > 0) loads.push_back(own.first / own.second);
    }
    return loads;
  }

  /// Whether the slow flows part the ranks into equal sets, on all their queue pairs alike.
  [[nodiscard]] bool are_evenly_cut() const {
    const auto islands = islands_of(slow(), context_);
    std::map<std::uint64_t, std::pair<double, double>> ranges;  // Of each connection's queue pairs.
    bool are_even = islands.size() > 1;
    for (const std::vector<int>& each : islands) are_even &= each.size() == islands[0].size();
    for (const QueuePair& qp : context_.queue_pairs) {
      const double rate = static_cast<double>(qp.bytes) / static_cast<double>(qp.busy_ns);
      auto& [low, high] = ranges.try_emplace(qp.pair, rate, rate).first->second;
      std::tie(low, high) = std::pair{std::min(low, rate), std::max(high, rate)};
      are_even &= high < thresholds.flow_outlier * low;
    }
    return are_even;
  }

  bool uplinks() {
    const Graph& graph = context_.graph;
    if (!mostly(slow(), [&](const Sample& each) {
          const auto [tx, rx] = each.ports();
          return graph.hides_links(tx, rx) ||
                 (!graph.path(tx, rx).empty() &&
                  (!each.is_slow || each.is_held || each.is_throttled));
        }))
      return false;
    const bool are_hidden = mostly(slow(), [&](const Sample& each) {
      return graph.hides_links(each.matched->tx, each.matched->rx);
    });
    const std::vector<double> loads = path_loads();
    std::vector<double> rates;
    double sum = 0;
    for (const double load : loads) {
      sum += load;
      if (load > 0) rates.push_back(1 / load);
    }
    const double mmr =
        sum > 0 ? std::ranges::max(loads) * static_cast<double>(loads.size()) / sum : 1;
    const bool are_even = are_evenly_cut();
    // An even spread would gain the MMR at most.
    const bool lacks_capacity =
        graph.is_oversubscribed()
            ? *graph.is_oversubscribed() && (mmr * fit_.capacity * thresholds.full_port < 1 ||
                                             mostly(slow(), fills_an_uplink_alone))
            : are_even || mmr * thresholds.full_port < 1;
    if (are_hidden && are_held() && !are_even && !graph.is_oversubscribed()) {
      finding_.alternatives = {{Cause::oversubscription, std::nullopt,
                                "full links between the switches, which these flows all cross",
                                alone_check}};
      return say(Cause::pause_spreading, "flow control spreading from a switch or another job",
                 "Follow the pause or wait counters from switch to switch, to the port that is "
                 "full and not held back.");
    }
    if (!lacks_capacity && mmr * thresholds.full_port < 1) return false;
    if (are_hidden) {
      finding_.alternatives = {
          {Cause::slow_link, std::nullopt,
           "slow links on those flows' paths, a limit that every host has, or a wrong line rate",
           alone_check}};
    }
    if (graph.is_oversubscribed() != false) {
      finding_.alternatives.push_back(
          {lacks_capacity ? Cause::path_imbalance : Cause::oversubscription, std::nullopt,
           lacks_capacity ? "flows that hash onto the same uplink"
                          : "too little capacity between the switches",
           "Run it again with more queue pairs or sockets to a connection: collisions then even "
           "out, and a lack of capacity stays."});
    }
    const std::string how =
        fmt::format("{}, so that ports ran at {}", between(), pace(fit_.capacity, context_));
    if (lacks_capacity) {
      return say(Cause::oversubscription, "too little capacity " + how,
                 "Compare each leaf's uplinks with its ranks' links, and check that all are up. "
                 "Place ranks that talk most on one leaf.");
    }
    finding_.mmr = mmr;
    finding_.jfi = jain_fairness(rates);
    finding_.data.push_back({"mmr", mmr});
    if (graph.is_adaptive()) {
      return say(Cause::path_imbalance, "uneven loads " + how,
                 "Mend any other finding first. Then compare the loads of the leaves' uplinks.");
    }
    return say(Cause::path_imbalance, "ECMP collisions " + how,
               "Compare the loads of the leaves' uplinks. Try more queue pairs to a connection, or "
               "adaptive routing.");
  }

  Inference& inference_;
  const Context& context_;
  Fit fit_;
  Samples slow_;
  Finding finding_{Cause::path_imbalance};
};

}  // namespace

std::set<int> hot_ports(const Context& context) {
  const std::vector<Port>& ports = context.places.ports();
  std::vector<double> received(ports.size());
  std::ranges::transform(ports, received.begin(),
                         [](const Port& each) { return each.job_bytes[1]; });
  const double usual = median(received);
  std::map<int, std::set<int>> senders;
  std::set<int> hot;
  for (const MatchedTransfer& each : context.matches) {
    if (received[each.rx] <= thresholds.link_outlier * usual) continue;
    senders[each.rx].insert(each.tx);
    if (senders[each.rx].size() > 2) hot.insert(each.rx);
  }
  return hot;
}

bool is_congestion(const Fit& fit, const Inference& inference) {
  const int link = fit.links[0];
  const LinkSignals& own = inference.links[link];
  const bool is_lossy = mostly(fit.samples, &Sample::is_lossy);
  if (is_lossy &&
      std::ranges::any_of(inference.links, [](const LinkSignals& each) { return each.drops > 0; }))
    return true;
  return link % 2 == 1 && !inference.slow_drain(link) &&
         (is_lossy || (own.marks > 0 && fit.capacity >= thresholds.min_congested)) &&
         hot_ports(inference.context).contains(link / 2);
}

std::optional<Candidate> fabric_cause(Inference& inference, bool is_first) {
  return FabricCause{inference}.find(is_first);
}

}  // namespace fabscope::causes
