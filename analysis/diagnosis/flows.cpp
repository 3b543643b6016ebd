#include "analysis/diagnosis/flows.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/render/format.h"

namespace fabscope::causes {
namespace {

/// A flow is slow if its ports idle this much of its time. Where they are held to each other's
/// rate and not to a line rate, it takes more.
constexpr double min_idle_share = 0.03;
constexpr double min_idle_share_among_peers = 0.3;
/// And if that is at least this much of the worst flow's share.
constexpr double min_of_worst = 0.4;
constexpr double min_bytes_in_a_row = 16 << 10;
/// Of its ideal time, the most that a healthy step loses.
constexpr double max_usual_loss = 0.2;
constexpr int max_findings = 8;
constexpr double min_retransmissions = 5;
constexpr double min_retransmissions_per_packet = 5e-4;

std::vector<Flow> flows_of(const Context& context) {
  std::map<std::array<int, 4>, Flow> flows;
  for (const MatchedTransfer& matched : context.matches) {
    Flow& flow = flows
                     .try_emplace({matched.from, matched.to, matched.tx, matched.rx},
                                  Flow{matched.from, matched.to, matched.tx, matched.rx})
                     .first->second;
    flow.matches.push_back(&matched);
    flow.bytes += matched.bytes;
    flow.busy_ns += static_cast<double>(matched.busy_ns);
    flow.deficit_ns += deficit_ns(matched, context);
    flow.unread_ns += static_cast<double>(matched.unread_ns);
  }
  std::vector<Flow> all;
  all.reserve(flows.size());
  for (auto& entry : flows) all.push_back(std::move(entry.second));
  return all;
}

/// Small messages are all latency and its jitter. So are larger ones that find no queue and take
/// less than a round trip: however closely they follow each other, they do not fill the port.
bool shows_a_rate(const Flow& flow, const Context& context) {
  double stretches = 0;
  double on_ports = 0;
  double in_flight_ns = 0;
  for (const MatchedTransfer* matched : flow.matches) {
    stretches += matched->stretches;
    in_flight_ns += matched->bytes * matched->in_flight_ns;
    on_ports += std::max(matched->tx_bytes, matched->rx_bytes);
  }
  // A window holds little of each of a thousand flows that share a port, however long they run.
  const double bytes = (context.share_examined < 1 ? on_ports : flow.bytes) / stretches;
  return bytes >= min_bytes_in_a_row &&
         in_flight_ns / flow.bytes >= static_cast<double>(flow.matches.front()->round_trip_ns);
}

/// Marks and returns those that are as slow as the worst one that is not yet explained.
Flows mark_slow(std::vector<Flow>& flows, const FlowContext& context) {
  const Places& places = context.places;
  const Flow& worst = *std::ranges::max_element(
      flows, {}, [](const Flow& flow) { return flow.is_explained ? 0 : flow.deficit_ns; });
  const double minimum =
      std::max(min_of_worst * worst.idle_share(),
               places.has_line_rate() ? min_idle_share : min_idle_share_among_peers);
  Flows slow;
  for (Flow& flow : flows) {
    flow.is_slow = !flow.is_explained && flow.idle_share() >= minimum &&
                   (shows_a_rate(flow, context) || retransmissions_matter(context, {&flow}));
    if (flow.is_slow) slow.push_back(&flow);
  }
  return slow;
}

Signals senders_signals(const FlowContext& context, const Flows& flows) {
  std::set<int> ports;
  for (const Flow* flow : flows) ports.insert(flow->tx);
  Signals sum;
  for (const int port : ports) {
    sum.retransmissions += context.signals[port].retransmissions;
    sum.timeouts += context.signals[port].timeouts;
    sum.packets_sent += context.signals[port].packets_sent;
  }
  return sum;
}

/// A CTS that is lost or queued holds up a send just as lost or queued data does.
double delay_ns(const MatchedTransfer& matched, const Context& context) {
  return std::max(deficit_ns(matched, context), 0.0) +
         static_cast<double>(matched.cts_in_flight_ns);
}

/// A window shows only a part of a matched transfer. In that part the healthy end may be full with
/// its other flows, which hides a slow port at this end. So in a sample, flows that have one port
/// in common are held to that alone. Returns it, or `none`.
int port_to_hold_to(const Flows& flows, const Context& context) {
  if (context.share_examined == 1 || flows.empty()) return none;
  const auto is_common = [&](int port) {
    return std::ranges::all_of(
        flows, [&](const Flow* flow) { return flow->tx == port || flow->rx == port; });
  };
  const Flow& first = *flows.front();
  if (is_common(first.tx) == is_common(first.rx)) return none;
  return is_common(first.tx) ? first.tx : first.rx;
}

/// The matched transfer, as if its other port had no load.
MatchedTransfer held_to(int port, MatchedTransfer matched) {
  if (matched.tx == port) matched.rx_bytes = 0;
  if (matched.rx == port) matched.tx_bytes = 0;
  return matched;
}

/// A fault hides the small losses that any run has. If it came and went, the steps that it spared
/// show them, and they are left in.
void leave_usual_losses(CriticalPathModel::Times& claims, double rate_fraction,
                        const Context& context) {
  const std::vector<Step>& steps = context.phase.steps;
  const CriticalPathModel& model = context.model;
  const double max_spared = std::min((1 / rate_fraction - 1) / 4, max_usual_loss);
  std::map<std::int64_t, std::pair<double, double>> spared;  // By bytes: their excess, and count.
  for (std::size_t i = 0; i < claims.size(); ++i) {
    if (claims[i] <= 0 || model.excess_ns(i) > model.ideal_ns(i) * max_spared) continue;
    spared[steps[i].bytes].first += model.excess_ns(i);
    ++spared[steps[i].bytes].second;
  }
  for (std::size_t i = 0; i < claims.size(); ++i) {
    if (const auto usual = spared.find(steps[i].bytes); usual != spared.end())
      claims[i] =
          std::min(claims[i], model.excess_ns(i) - usual->second.first / usual->second.second);
  }
}

Seconds take_out(const Candidate& candidate, const FlowContext& context) {
  std::set<std::pair<int, int>> ports;
  for (const Flow* flow : candidate.flows) ports.emplace(flow->tx, flow->rx);
  const auto spread =
      candidate.stalls ? CriticalPathModel::Spread::sum : CriticalPathModel::Spread::maximum;
  const int port = port_to_hold_to(candidate.flows, context);
  auto claims = context.model.claims(context.matches, spread, [&](const MatchedTransfer& matched) {
    const bool is_involved = ports.contains({matched.tx, matched.rx}) ||
                             matched.from == candidate.finding.rank ||
                             matched.to == candidate.finding.rank;
    return is_involved ? delay_ns(held_to(port, matched), context) + 1 : 0;
  });
  for (std::size_t i = 0; i < claims.size(); ++i) {
    if (claims[i] > context.model.burst_ns(i)) claims[i] += context.model.burst_ns(i);
  }
  if (!candidate.stalls)
    leave_usual_losses(claims, context.rate_fraction(candidate.flows), context);
  return context.model.shorten({}, claims, context.minimum);
}

}  // namespace

double deficit_ns(const MatchedTransfer& matched, const Context& context) {
  if (!context.places.has_rates() || !context.places.has_links()) return 0;
  const std::vector<Port>& ports = context.places.ports();
  return static_cast<double>(matched.busy_ns) -
         std::max(ports[matched.tx].wire_ns(matched.tx_bytes),
                  ports[matched.rx].wire_ns(matched.rx_bytes));
}

double sum_of(const Flows& flows, double Flow::*what) {
  double sum = 0;
  for (const Flow* flow : flows) sum += flow->*what;
  return sum;
}

std::string name_flows(const Flows& flows) {
  std::vector<std::string> names;
  names.reserve(flows.size());
  for (const Flow* flow : flows) names.push_back(fmt::format("{} to {}", flow->from, flow->to));
  return some_of(names, 4);
}

bool hosts_kept_up(const Flows& flows) {
  return sum_of(flows, &Flow::unread_ns) < sum_of(flows, &Flow::deficit_ns) / 2;
}

bool retransmissions_matter(const FlowContext& context, const Flows& flows) {
  const Signals sum = senders_signals(context, flows);
  return sum.retransmissions >=
         std::max(min_retransmissions, min_retransmissions_per_packet * sum.packets_sent);
}

std::string describe_retransmissions(const FlowContext& context, const Flows& flows) {
  const Signals sum = senders_signals(context, flows);
  return fmt::format(
      "Their senders' counters show {:.0f} retransmissions{}, and {:.0f} timeouts.",
      sum.retransmissions,
      sum.packets_sent > 0
          ? fmt::format(", or {:.2f}% of the packets", 100 * sum.retransmissions / sum.packets_sent)
          : "",
      sum.timeouts);
}

Finding FlowContext::finding_at(Cause cause, int port, const Flows& flows) const {
  // Of the ranks that share the port, one whose traffic it held up.
  int rank = places.ports()[port].ranks.front();
  for (const Flow* flow : flows) {
    if (flow->tx == port || flow->rx == port) rank = flow->tx == port ? flow->from : flow->to;
  }
  return places.finding_at(cause, rank, port);
}

double FlowContext::rate_fraction(const Flows& flows) const {
  // A fault may come and go, so matched transfers that are better than the flows' mean are left
  // out.
  const double mean = idle_share(flows);
  const int port = port_to_hold_to(flows, *this);
  double busy_ns = 0;
  double idle_ns = 0;
  for (const Flow* flow : flows) {
    for (const MatchedTransfer* matched : flow->matches) {
      const double deficit = deficit_ns(*matched, *this);
      if (deficit < mean / 2 * static_cast<double>(matched->busy_ns)) continue;
      busy_ns += static_cast<double>(matched->busy_ns);
      idle_ns += deficit_ns(held_to(port, *matched), *this);
    }
  }
  return busy_ns > 0 ? 1 - idle_ns / busy_ns : 1;
}

std::string FlowContext::pace(const Flows& flows) const {
  return fmt::format("{:.0f}% of {}", 100 * rate_fraction(flows),
                     places.has_line_rate() ? "line rate" : "its peers' rate");
}

std::vector<Finding> find_link_downs(const Context& context) {
  const std::vector<Signals> signals =
      signals_of(context.report, context.places, context.phase.name);
  std::vector<Finding> findings;
  for (int port = 0; port < std::ssize(signals); ++port) {
    if (signals[port].link_downs == 0) continue;
    const int rank = context.places.ports()[port].ranks.front();
    Finding& finding =
        findings.emplace_back(context.places.finding_at(Cause::link_down, rank, port));
    double longest_ns = 0;
    finding.lost = context.model.shorten(
        {}, context.model.claims(context.matches, CriticalPathModel::Spread::sum,
                                 [&](const MatchedTransfer& matched) {
                                   if (matched.tx != port && matched.rx != port) return 0.0;
                                   longest_ns = std::max(longest_ns, delay_ns(matched, context));
                                   return delay_ns(matched, context);
                                 }));
    context.model.date(finding);
    finding.direction = "both";
    finding.summary = link_of(finding) + " going down";
    finding.evidence =
        fmt::format("The port counted that {}. One operation's data was held up for as long as {}.",
                    counted(static_cast<std::int64_t>(signals[port].link_downs), "time"),
                    to_text(Seconds{longest_ns / 1e9}));
    if (!signals[port].is_software) finding.observation_point = "endpoint and nic";
    finding.next_check = link_down_check;
  }
  return findings;
}

std::vector<Finding> find_slow_flows(const Context& phase_context) {
  std::vector<Flow> flows = flows_of(phase_context);
  FlowContext context{phase_context, {}, {}, {}};
  context.signals = signals_of(context.report, context.places, context.phase.name);
  for (Flow& flow : flows) {
    flow.is_explained =
        context.signals[flow.tx].link_downs + context.signals[flow.rx].link_downs > 0;
    context.all.push_back(&flow);
  }
  std::vector<Finding> findings;
  for (int round = 0; round < max_findings && !flows.empty(); ++round) {
    context.slow = mark_slow(flows, context);
    const auto matters = [&](const Flow* flow) {
      return flow->deficit_ns >= context.minimum.count() * 1e9 * context.share_examined;
    };
    if (std::ranges::none_of(context.slow, matters)) break;
    std::optional<Candidate> candidate;
    for (const auto search :
         {pause_candidate, queue_pair_candidate, port_candidate, fabric_candidate}) {
      if (!candidate) candidate = search(context);
    }
    if (!candidate) break;
    Finding& finding = candidate->finding;
    finding.lost = take_out(*candidate, context);
    if (finding.lost < context.minimum) break;
    context.model.date(finding);
    if (context.places.has_line_rate())
      finding.rate_fraction = context.rate_fraction(candidate->flows);
    if (candidate->flows.front()->matches.front()->nic_stamped &&
        finding.observation_point == "endpoint") {
      finding.observation_point = "endpoint and nic";
    }
    // Its other flows suffer too, since their acknowledgements take the same link.
    for (Flow& flow : flows)
      flow.is_explained |= flow.from == finding.rank || flow.to == finding.rank;
    for (const Flow* flow : candidate->flows) flows[flow - flows.data()].is_explained = true;
    findings.push_back(std::move(finding));
  }
  return findings;
}

}  // namespace fabscope::causes
