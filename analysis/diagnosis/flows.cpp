#include "analysis/diagnosis/flows.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/render/format.h"

namespace fabscope::causes {
namespace {

/// A flow is slow if its ports idle this much of its time. Where they are held to each other's
/// rate and not to a line rate, it takes more.
constexpr double least_idle_share = 0.03;
constexpr double least_idle_share_among_peers = 0.3;
/// And if that is at least this much of the worst flow's share.
constexpr double least_of_worst = 0.4;
constexpr double least_bytes_in_a_row = 16 << 10;
/// Of its ideal time, the most that a healthy step loses.
constexpr double most_usual_loss = 0.2;
constexpr int most_findings = 8;
constexpr double least_resends = 5;
constexpr double least_resends_per_packet = 5e-4;

std::vector<Flow> flows_of(const Inquiry& inquiry) {
  std::map<std::array<int, 4>, Flow> flows;
  for (const Passage& passage : inquiry.passages) {
    Flow& flow = flows
                     .try_emplace({passage.from, passage.to, passage.tx, passage.rx},
                                  Flow{passage.from, passage.to, passage.tx, passage.rx})
                     .first->second;
    flow.passages.push_back(&passage);
    flow.bytes += passage.bytes;
    flow.busy_ns += static_cast<double>(passage.busy_ns);
    flow.deficit_ns += deficit_ns(passage, inquiry);
    flow.unread_ns += static_cast<double>(passage.unread_ns);
  }
  std::vector<Flow> all;
  all.reserve(flows.size());
  for (auto& entry : flows) all.push_back(std::move(entry.second));
  return all;
}

/// Small messages are all latency and its jitter. So are larger ones that find no queue and take
/// less than a round trip: however closely they follow each other, they do not fill the port.
bool shows_a_rate(const Flow& flow, const Inquiry& inquiry) {
  double stretches = 0;
  double on_ports = 0;
  double in_flight_ns = 0;
  for (const Passage* passage : flow.passages) {
    stretches += passage->stretches;
    in_flight_ns += passage->bytes * passage->in_flight_ns;
    on_ports += std::max(passage->tx_bytes, passage->rx_bytes);
  }
  // A window holds little of each of a thousand flows that share a port, however long they run.
  const double bytes = (inquiry.share_examined < 1 ? on_ports : flow.bytes) / stretches;
  return bytes >= least_bytes_in_a_row &&
         in_flight_ns / flow.bytes >= static_cast<double>(flow.passages.front()->round_trip_ns);
}

/// Marks and returns those that are as slow as the worst one that is not yet explained.
Flows mark_slow(std::vector<Flow>& flows, const Scene& scene) {
  const Places& places = scene.inquiry.places;
  const Flow& worst = *std::ranges::max_element(
      flows, {}, [](const Flow& flow) { return flow.is_explained ? 0 : flow.deficit_ns; });
  const double least =
      std::max(least_of_worst * worst.idle_share(),
               places.has_line_rate() ? least_idle_share : least_idle_share_among_peers);
  Flows slow;
  for (Flow& flow : flows) {
    flow.is_slow = !flow.is_explained && flow.idle_share() >= least &&
                   (shows_a_rate(flow, scene.inquiry) || resends_matter(scene, {&flow}));
    if (flow.is_slow) slow.push_back(&flow);
  }
  return slow;
}

Signals senders_signals(const Scene& scene, const Flows& flows) {
  std::set<int> ports;
  for (const Flow* flow : flows) ports.insert(flow->tx);
  Signals sum;
  for (const int port : ports) {
    sum.resends += scene.signals[port].resends;
    sum.timeouts += scene.signals[port].timeouts;
    sum.packets_sent += scene.signals[port].packets_sent;
  }
  return sum;
}

/// An offer that is lost or queued holds up a send just as lost or queued data does.
double delay_ns(const Passage& passage, const Inquiry& inquiry) {
  return std::max(deficit_ns(passage, inquiry), 0.0) + static_cast<double>(passage.offered_ns);
}

/// A window shows only a part of a passage. In that part the healthy end may be full with its other
/// flows, which hides a slow port at this end. So in a sample, flows that have one port in common
/// are held to that alone. Returns it, or `none`.
int port_to_hold_to(const Flows& flows, const Inquiry& inquiry) {
  if (inquiry.share_examined == 1 || flows.empty()) return none;
  const auto is_common = [&](int port) {
    return std::ranges::all_of(
        flows, [&](const Flow* flow) { return flow->tx == port || flow->rx == port; });
  };
  const Flow& first = *flows.front();
  if (is_common(first.tx) == is_common(first.rx)) return none;
  return is_common(first.tx) ? first.tx : first.rx;
}

/// The passage, as if its other port had no load.
Passage held_to(int port, Passage passage) {
  if (passage.tx == port) passage.rx_bytes = 0;
  if (passage.rx == port) passage.tx_bytes = 0;
  return passage;
}

/// A fault hides the small losses that any run has. If it came and went, the steps that it spared
/// show them, and they are left in.
void leave_usual_losses(Replay::Times& claims, double rate_fraction, const Inquiry& inquiry) {
  const std::vector<Step>& steps = inquiry.phase.steps;
  const Replay& replay = inquiry.replay;
  const double most_spared = std::min((1 / rate_fraction - 1) / 4, most_usual_loss);
  std::map<std::int64_t, std::pair<double, double>> spared;  // By bytes: their excess, and count.
  for (std::size_t i = 0; i < claims.size(); ++i) {
    if (claims[i] <= 0 || replay.excess_ns(i) > replay.ideal_ns(i) * most_spared) continue;
    spared[steps[i].bytes].first += replay.excess_ns(i);
    ++spared[steps[i].bytes].second;
  }
  for (std::size_t i = 0; i < claims.size(); ++i) {
    if (const auto usual = spared.find(steps[i].bytes); usual != spared.end())
      claims[i] =
          std::min(claims[i], replay.excess_ns(i) - usual->second.first / usual->second.second);
  }
}

Seconds take_out(const Suspect& suspect, const Scene& scene) {
  const Inquiry& inquiry = scene.inquiry;
  std::set<std::pair<int, int>> ports;
  for (const Flow* flow : suspect.flows) ports.emplace(flow->tx, flow->rx);
  const auto spread = suspect.stalls ? Replay::Spread::sum : Replay::Spread::most;
  const int port = port_to_hold_to(suspect.flows, inquiry);
  auto claims = inquiry.replay.claims(inquiry.passages, spread, [&](const Passage& passage) {
    const bool is_involved = ports.contains({passage.tx, passage.rx}) ||
                             passage.from == suspect.finding.rank ||
                             passage.to == suspect.finding.rank;
    return is_involved ? delay_ns(held_to(port, passage), inquiry) + 1 : 0;
  });
  for (std::size_t i = 0; i < claims.size(); ++i) {
    if (claims[i] > inquiry.replay.burst_ns(i)) claims[i] += inquiry.replay.burst_ns(i);
  }
  if (!suspect.stalls) leave_usual_losses(claims, scene.rate_fraction(suspect.flows), inquiry);
  return inquiry.replay.shorten({}, claims, inquiry.least);
}

}  // namespace

double deficit_ns(const Passage& passage, const Inquiry& inquiry) {
  if (!inquiry.places.has_rates() || !inquiry.places.has_links()) return 0;
  const std::vector<Port>& ports = inquiry.places.ports();
  return static_cast<double>(passage.busy_ns) -
         std::max(ports[passage.tx].wire_ns(passage.tx_bytes),
                  ports[passage.rx].wire_ns(passage.rx_bytes));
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

bool resends_matter(const Scene& scene, const Flows& flows) {
  const Signals sum = senders_signals(scene, flows);
  return sum.resends >= std::max(least_resends, least_resends_per_packet * sum.packets_sent);
}

std::string describe_resends(const Scene& scene, const Flows& flows) {
  const Signals sum = senders_signals(scene, flows);
  return fmt::format(
      "Their senders' counters show {:.0f} retransmissions{}, and {:.0f} timeouts.", sum.resends,
      sum.packets_sent > 0
          ? fmt::format(", or {:.2f}% of the packets", 100 * sum.resends / sum.packets_sent)
          : "",
      sum.timeouts);
}

Finding Scene::finding_at(Cause cause, int port, const Flows& flows) const {
  // Of the ranks that share the port, one whose traffic it held up.
  int rank = inquiry.places.ports()[port].ranks.front();
  for (const Flow* flow : flows) {
    if (flow->tx == port || flow->rx == port) rank = flow->tx == port ? flow->from : flow->to;
  }
  return inquiry.places.finding_at(cause, rank, port);
}

double Scene::rate_fraction(const Flows& flows) const {
  // A fault may come and go, so passages that are better than the flows' mean are left out.
  const double mean = idle_share(flows);
  const int port = port_to_hold_to(flows, inquiry);
  double busy_ns = 0;
  double idle_ns = 0;
  for (const Flow* flow : flows) {
    for (const Passage* passage : flow->passages) {
      const double deficit = deficit_ns(*passage, inquiry);
      if (deficit < mean / 2 * static_cast<double>(passage->busy_ns)) continue;
      busy_ns += static_cast<double>(passage->busy_ns);
      idle_ns += deficit_ns(held_to(port, *passage), inquiry);
    }
  }
  return busy_ns > 0 ? 1 - idle_ns / busy_ns : 1;
}

std::string Scene::pace(const Flows& flows) const {
  return fmt::format("{:.0f}% of {}", 100 * rate_fraction(flows),
                     inquiry.places.has_line_rate() ? "line rate" : "its peers' rate");
}

std::vector<Finding> find_link_downs(const Inquiry& inquiry) {
  const std::vector<Signals> signals =
      signals_of(inquiry.report, inquiry.places, inquiry.phase.name);
  std::vector<Finding> findings;
  for (int port = 0; port < std::ssize(signals); ++port) {
    if (signals[port].link_downs == 0) continue;
    const int rank = inquiry.places.ports()[port].ranks.front();
    Finding& finding =
        findings.emplace_back(inquiry.places.finding_at(Cause::link_down, rank, port));
    double longest_ns = 0;
    finding.lost = inquiry.replay.shorten(
        {},
        inquiry.replay.claims(inquiry.passages, Replay::Spread::sum, [&](const Passage& passage) {
          if (passage.tx != port && passage.rx != port) return 0.0;
          longest_ns = std::max(longest_ns, delay_ns(passage, inquiry));
          return delay_ns(passage, inquiry);
        }));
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

std::vector<Finding> find_slow_flows(const Inquiry& inquiry) {
  std::vector<Flow> flows = flows_of(inquiry);
  Scene scene{inquiry, {}, {}, signals_of(inquiry.report, inquiry.places, inquiry.phase.name)};
  for (Flow& flow : flows) {
    flow.is_explained = scene.signals[flow.tx].link_downs + scene.signals[flow.rx].link_downs > 0;
    scene.all.push_back(&flow);
  }
  std::vector<Finding> findings;
  for (int round = 0; round < most_findings && !flows.empty(); ++round) {
    scene.slow = mark_slow(flows, scene);
    const auto matters = [&](const Flow* flow) {
      return flow->deficit_ns >= inquiry.least.count() * 1e9 * inquiry.share_examined;
    };
    if (std::ranges::none_of(scene.slow, matters)) break;
    std::optional<Suspect> suspect;
    for (const auto search : {suspect_pauses, suspect_lanes, suspect_port, suspect_fabric}) {
      if (!suspect) suspect = search(scene);
    }
    if (!suspect) break;
    Finding& finding = suspect->finding;
    finding.lost = take_out(*suspect, scene);
    if (finding.lost < inquiry.least) break;
    if (inquiry.places.has_line_rate()) finding.rate_fraction = scene.rate_fraction(suspect->flows);
    if (suspect->flows.front()->passages.front()->nic_stamped &&
        finding.observation_point == "endpoint") {
      finding.observation_point = "endpoint and nic";
    }
    // Its other flows suffer too, since their acknowledgements take the same link.
    for (Flow& flow : flows)
      flow.is_explained |= flow.from == finding.rank || flow.to == finding.rank;
    for (const Flow* flow : suspect->flows) flows[flow - flows.data()].is_explained = true;
    findings.push_back(std::move(finding));
  }
  return findings;
}

}  // namespace fabscope::causes
