// Causes that lie between the switches. The traces do not say how those are wired, so this goes
// by which flows were slow.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/diagnosis/flows.h"
#include "analysis/render/format.h"

namespace fabscope::causes {
namespace {

/// One of a connection's queue pairs is on a worse path if it takes this many times as long.
constexpr double min_qp_ratio = 1.5;
/// Hosts and transports lose a little by themselves, so it takes this much to blame the fabric.
constexpr double min_idle_share_of_some = 0.15;
constexpr double min_idle_share_of_all = 0.25;

constexpr double max_rate_when_balanced = 0.85;

/// JFI is over the rates. A flow's time for a byte goes with the load of its path's busiest link,
/// so MMR is over those times.
void set_balance(Finding& finding, const std::vector<double>& rates) {
  double times = 0;
  for (const double rate : rates) times += 1 / rate;
  const auto count = static_cast<double>(rates.size());
  finding.jfi = jain_fairness(rates);
  finding.mmr = count / (std::ranges::min(rates) * times);
  finding.evidence += fmt::format(" Over all {}, JFI is {:.2f} and MMR {:.2f}.", rates.size(),
                                  *finding.jfi, *finding.mmr);
}

double rate_of(const QueuePair& qp) {
  return static_cast<double>(qp.bytes) / static_cast<double>(qp.busy_ns);
}

Finding imbalance(const FlowContext& context, const Flows& flows) {
  Finding finding{Cause::path_imbalance};
  finding.summary = fmt::format("{} with ECMP collisions, which ran at {}",
                                counted(std::ssize(flows), "flow"), context.pace(flows));
  finding.next_check =
      "Compare the loads of the leaves' uplinks. Try more queue pairs to a connection, or adaptive "
      "routing.";
  return finding;
}

/// The sets of ranks that fast flows hold together, which may be those of one leaf.
std::map<int, std::vector<int>> islands_of(const Flows& flows) {
  std::map<int, int> parents;
  const auto root = [&](int rank) {
    while (parents.try_emplace(rank, rank).first->second != rank)
      rank = parents[rank] = parents[parents[rank]];
    return rank;
  };
  std::map<int, int> on_port;
  for (const Flow* flow : flows) {
    for (const auto& [port, rank] :
         {std::pair{flow->tx, flow->from}, std::pair{flow->rx, flow->to}})
      parents[root(rank)] = root(on_port.try_emplace(port, rank).first->second);
    if (!flow->is_slow && !flow->is_explained) parents[root(flow->from)] = root(flow->to);
  }
  std::map<int, std::vector<int>> islands;
  for (const auto& entry : parents) islands[root(entry.first)].push_back(entry.first);
  return islands;
}

std::string name_islands(const std::map<int, std::vector<int>>& islands) {
  constexpr std::size_t maximum = 4;
  std::vector<std::string> names;
  for (const auto& [root, ranks] : islands) {
    if (names.size() == maximum) break;
    names.push_back(ranks.size() > maximum ? fmt::format("{} to {}", ranks.front(), ranks.back())
                                           : fmt::format("{}", fmt::join(ranks, " ")));
  }
  return fmt::format("({}){}", fmt::join(names, "), ("),
                     islands.size() > maximum ? " and more" : "");
}

Finding oversubscription(const FlowContext& context,
                         const std::map<int, std::vector<int>>& islands) {
  Finding finding{Cause::oversubscription};
  finding.summary = fmt::format("the links between the switches, over which ports ran at {}",
                                context.pace(context.slow));
  finding.next_check =
      "Compare each leaf's uplinks with its ranks' links, and check that all are up. Place ranks "
      "that talk most on one leaf.";
  if (context.slow.size() == context.all.size()) {
    finding.evidence = fmt::format("All {} were slow, though their receivers kept up.",
                                   counted(std::ssize(context.all), "flow"));
    finding.alternative = {
        Cause::slow_link, std::nullopt,
        "a limit that every host has, such as PCIe, or a wrong line rate",
        "Run `sendrecv` on two of the hosts alone: full uplinks then have room."};
    return finding;
  }
  finding.evidence = fmt::format(
      "The ranks fall into {} sets of one size: {}. Every flow between two sets was slow, and "
      "those inside one were not.",
      islands.size(), name_islands(islands));
  finding.alternative = {Cause::path_imbalance, std::nullopt,
                         "flows that hash onto the same uplink",
                         "Run it again with more queue pairs or sockets to a connection: "
                         "collisions then even out, and a lack of capacity stays."};
  return finding;
}

/// A connection's queue pairs have the same two ports, so only their paths can differ. Those in
/// which they do must have `min_cover` of the slow flows' lost time.
std::optional<Candidate> uneven_queue_pairs(const FlowContext& context, double min_cover) {
  using Ends = std::pair<const QueuePair*, const QueuePair*>;
  std::map<std::uint64_t, Ends> connections;
  std::vector<double> rates;
  for (const QueuePair& qp : context.queue_pairs) {
    if (qp.bytes == 0) continue;
    auto& [slowest, fastest] = connections.try_emplace(qp.pair, &qp, &qp).first->second;
    if (rate_of(qp) < rate_of(*slowest)) slowest = &qp;
    if (rate_of(qp) > rate_of(*fastest)) fastest = &qp;
    rates.push_back(rate_of(qp));
  }
  const auto ratio = [](const Ends& ends) { return rate_of(*ends.second) / rate_of(*ends.first); };
  std::map<std::pair<int, int>, Ends> uneven;
  for (const auto& [pair, ends] : connections) {
    if (ratio(ends) >= min_qp_ratio) uneven[{ends.first->from, ends.first->to}] = ends;
  }
  Flows flows = context.slow;
  std::erase_if(flows, [&](const Flow* flow) { return !uneven.contains({flow->from, flow->to}); });
  if (flows.empty() || retransmissions_matter(context, flows) ||
      sum_of(flows, &Flow::deficit_ns) < min_cover * sum_of(context.slow, &Flow::deficit_ns)) {
    return std::nullopt;
  }
  const Flow& worst = *std::ranges::max(flows, {}, &Flow::deficit_ns);
  const auto [slowest, fastest] = uneven.at({worst.from, worst.to});
  Finding finding = imbalance(context, context.slow);
  finding.evidence = fmt::format(
      "The queue pairs of one connection differ, on the flows from rank {}. From {} to {}, the "
      "receiver's queue pair (on TCP, the port) {} ran at {} and {} at {}.",
      name_flows(flows), worst.from, worst.to, slowest->number,
      to_text(BitRate{8e9 * rate_of(*slowest)}), fastest->number,
      to_text(BitRate{8e9 * rate_of(*fastest)}));
  set_balance(finding, rates);
  finding.alternative = {
      Cause::slow_link, std::nullopt, "one slow link between the switches",
      "Run it again with switch counters: a link with collisions is full at its own "
      "rate, and a slow one below it."};
  // An even spread would gain the MMR at most.
  if (const double even = context.rate_fraction(context.slow) * *finding.mmr;
      even < max_rate_when_balanced) {
    finding.evidence += fmt::format(
        " Spread evenly, the ports would still run at {:.0f}% at most, so balancing wins back only "
        "part of this time.",
        100 * even);
    finding.alternative = {
        Cause::oversubscription, std::nullopt,
        "too little capacity between the switches, by design or through a slow link",
        "Analyze it with --topology: if the spray's bound is near this JCT, the uplinks are too "
        "few."};
  }
  return Candidate{std::move(finding), context.slow};
}

}  // namespace

std::optional<Candidate> queue_pair_candidate(const FlowContext& context) {
  return uneven_queue_pairs(context, 0.5);
}

std::optional<Candidate> fabric_candidate(const FlowContext& context) {
  // No port is the cause, so a few are enough: the others have all their queue pairs in ECMP
  // collisions.
  if (auto candidate = uneven_queue_pairs(context, 0.1)) return candidate;
  const bool is_all = context.slow.size() == context.all.size();
  const bool is_lossy = retransmissions_matter(context, context.slow);
  if (1 - context.rate_fraction(context.slow) <
          (is_all ? min_idle_share_of_all : min_idle_share_of_some) ||
      (!is_lossy && !hosts_kept_up(context.slow))) {
    return std::nullopt;
  }
  if (is_lossy) {
    Finding finding{Cause::packet_loss};
    finding.summary = fmt::format("packets lost between the switches, so that ports ran at {}",
                                  context.pace(context.slow));
    finding.evidence =
        fmt::format("The slow flows, from rank {}, have no port in common. {}",
                    name_flows(context.slow), describe_retransmissions(context, context.slow));
    finding.next_check = "Check the drop, CRC and FEC counters of the links between the switches.";
    finding.alternative = {
        Cause::oversubscription, std::nullopt, "queues that overflow on full uplinks",
        "Run `sendrecv` on two of these ranks alone: only a bad link still loses."};
    return Candidate{std::move(finding), context.slow, true};
  }
  const auto islands = islands_of(context.all);
  const auto has_first_size = [&](const auto& island) {
    return island.second.size() == islands.begin()->second.size();
  };
  if (is_all || (islands.size() > 1 && std::ranges::all_of(islands, has_first_size)))
    return Candidate{oversubscription(context, islands), context.slow};

  Finding finding = imbalance(context, context.slow);
  finding.evidence = fmt::format(
      "The flows from rank {} were slow. They have no port in common, and others were not.",
      name_flows(context.slow));
  std::vector<double> rates;
  for (const Flow* flow : context.all) {
    if (flow->bytes == 0) continue;
    // A short message can pass within the lab's burst, or a stamp's error.
    const double line_rate = context.places.ports()[flow->tx].bytes_per_ns;
    rates.push_back(std::min(flow->bytes / flow->busy_ns, line_rate));
  }
  if (!rates.empty()) set_balance(finding, rates);
  finding.alternative = {Cause::slow_link, std::nullopt, "slow links on those flows' paths",
                         "Run it again: new connections hash anew, so collisions move and a slow "
                         "port does not."};
  return Candidate{std::move(finding), context.slow};
}

}  // namespace fabscope::causes
