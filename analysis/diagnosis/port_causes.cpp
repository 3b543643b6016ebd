// Causes that lie at one rank's port.
#include <fmt/format.h>

#include <cmath>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/diagnosis/flows.h"
#include "analysis/diagnosis/intervals.h"
#include "analysis/render/format.h"

namespace fabscope::causes {
namespace {

/// A direction of a port is slow if this much of its traffic is.
constexpr double min_purity = 0.6;
constexpr double min_second_purity = 0.9;
/// A port is the cause if it has this much of the slow flows' lost time, or so many slow flows
/// that chance cannot have done it.
constexpr double min_cover = 0.6;
constexpr std::size_t many_flows = 3;
constexpr double min_queue_ns = 200e3;
constexpr double min_lost_cts = 3;
/// A link is slow below this share of its rate; if the hosts were behind too, below the second.
constexpr double max_rate_share = 0.92;
constexpr double max_rate_with_slow_hosts = 0.85;
constexpr double pause_share = 0.02;
constexpr double min_pauses = 100;

struct Way {
  Flows all, slow;
  double blame = 0;

  [[nodiscard]] double purity() const {
    return all.empty() ? 0 : sum_of(slow, &Flow::bytes) / sum_of(all, &Flow::bytes);
  }
};

struct PortCandidate {
  int port = none;
  Way tx, rx;

  [[nodiscard]] double blame() const { return tx.blame + rx.blame; }
  [[nodiscard]] Flows flows() const {
    Flows flows;
    for (const Way* way : {&tx, &rx}) {
      if (way->blame > 0) flows.insert(flows.end(), way->slow.begin(), way->slow.end());
    }
    return flows;
  }
  [[nodiscard]] const char* direction() const {
    return tx.blame > 0 ? (rx.blame > 0 ? "both" : "tx") : "rx";
  }
};

Flows flows_elsewhere(const FlowContext& context, int port) {
  Flows others;
  std::ranges::copy_if(context.all, std::back_inserter(others), [&](const Flow* flow) {
    return flow->tx != port && flow->rx != port && !flow->is_explained;
  });
  return others;
}

std::vector<PortCandidate> ports_of(const FlowContext& context) {
  std::vector<PortCandidate> ports(context.signals.size());
  for (int port = 0; port < std::ssize(ports); ++port) ports[port].port = port;
  for (const Flow* flow : context.all) {
    if (flow->is_explained) continue;
    for (Way* way : {&ports[flow->tx].tx, &ports[flow->rx].rx}) {
      way->all.push_back(flow);
      if (flow->is_slow) way->slow.push_back(flow);
    }
  }
  return ports;
}

/// The acknowledgements of these flows go the other way, and wait in whatever queue is there.
double return_ns(const Flows& flows,
                 std::int64_t MatchedTransfer::*which = &MatchedTransfer::return_ns) {
  std::vector<std::int64_t> times;
  for (const Flow* flow : flows) {
    for (const MatchedTransfer* matched : flow->matches) {
      if (matched->return_ns != trace::unknown) times.push_back(matched->*which);
    }
  }
  if (times.empty()) return 0;
  std::ranges::sort(times);
  return static_cast<double>(times[times.size() * 3 / 4]);
}

double queue_ns(const PortCandidate& candidate) {
  return return_ns(candidate.tx.blame > 0 ? candidate.rx.all : candidate.tx.all);
}

struct Choice {
  PortCandidate best;
  std::optional<PortCandidate> rival;  ///< One that nothing tells from it.
  std::string why{};
};

/// Chooses between the two ends of flows that both explain.
using TieBreak = Choice (*)(const PortCandidate& sender, const PortCandidate& receiver,
                            const FlowContext& context);

Choice by_queues(const PortCandidate& sender, const PortCandidate& receiver,
                 const FlowContext& context) {
  for (const auto& [one, other] : {std::pair{&sender, &receiver}, std::pair{&receiver, &sender}}) {
    // The end of a chain has no flow the other way, so there the usual time stands in.
    const double usual_ns =
        queue_ns(*other) > 0 ? queue_ns(*other) : return_ns(flows_elsewhere(context, one->port));
    if (queue_ns(*one) < std::max(min_queue_ns, 4 * usual_ns)) continue;
    return {*one, std::nullopt,
            fmt::format(" Acknowledgements of other flows, which cross the port the same way, "
                        "took {}: the queue is at this end.",
                        to_text(Seconds{queue_ns(*one) / 1e9}))};
  }
  // An end that was seen to have no queue is the less likely one.
  if (!sender.rx.all.empty() && receiver.tx.all.empty()) return {receiver, sender};
  return {sender, receiver};
}

/// For two ports that are slow with each other both ways, as on a rail of two hosts. A sender holds
/// back when its own port is full, but fills the queue of the switch that leads to a slow one.
/// That queue drains as each operation ends, so its depth shows in the upper times.
Choice by_deeper_queue(const PortCandidate& first, const PortCandidate& second) {
  for (const PortCandidate* one : {&first, &second}) {
    const double into_ns = return_ns(one->tx.all, &MatchedTransfer::return_p90_ns);
    const double out_ns = return_ns(one->rx.all, &MatchedTransfer::return_p90_ns);
    if (into_ns < std::max(min_queue_ns, 2 * out_ns)) continue;
    return {
        *one, std::nullopt,
        fmt::format(" Acknowledgements took up to {} towards it and {} away from it: the switch's "
                    "queue is at this end.",
                    to_text(Seconds{into_ns / 1e9}), to_text(Seconds{out_ns / 1e9}))};
  }
  return {first, second};
}

/// A port that loses what comes in also loses the CTS messages of the ranks that it sends to.
Choice by_other_losses(const PortCandidate& sender, const PortCandidate& receiver,
                       const FlowContext& context) {
  if (context.signals[receiver.port].receive_errors > 0) return {receiver};
  double retransmissions = 0;
  for (const Flow* flow : receiver.tx.all) {
    if (flow->rx != sender.port) retransmissions += context.signals[flow->rx].retransmissions;
  }
  if (retransmissions < 1) return {sender, receiver};
  return {receiver, retransmissions < min_lost_cts ? std::optional{sender} : std::nullopt,
          fmt::format(" Ranks that send it only clear-to-send messages retransmitted too ({:.0f}).",
                      retransmissions)};
}

Choice choose(std::vector<PortCandidate> ports, const FlowContext& context, TieBreak tie_break) {
  std::ranges::stable_sort(ports, std::greater{}, &PortCandidate::blame);
  if (ports.size() < 2) return {ports[0]};
  if (ports[1].flows() == ports[0].flows()) {
    const bool sends = ports[0].tx.blame > 0;
    return tie_break(ports[sends ? 0 : 1], ports[sends ? 1 : 0], context);
  }
  const bool is_mirror =
      ports[1].tx.slow == ports[0].rx.slow && ports[1].rx.slow == ports[0].tx.slow;
  if (!is_mirror || ports[1].blame() <= 0) return {ports[0]};
  return tie_break == by_queues ? by_deeper_queue(ports[0], ports[1]) : Choice{ports[0], ports[1]};
}

Candidate candidate_at(const FlowContext& context, Cause cause, const Choice& choice) {
  const Flows flows = choice.best.flows();
  Finding finding = context.finding_at(cause, choice.best.port, flows);
  finding.direction = choice.best.direction();
  if (flows.size() == 1)
    finding.peer = flows[0]->tx == choice.best.port ? flows[0]->to : flows[0]->from;
  const Flows others = flows_elsewhere(context, choice.best.port);
  finding.evidence = fmt::format("While data was under way from rank {}, the port carried {}.",
                                 name_flows(flows), context.pace(flows));
  if (!others.empty()) {
    const double idle = idle_share(others);
    finding.evidence +=
        fmt::format(" For the {} elsewhere it was {:.0f}%.", counted(std::ssize(others), "flow"),
                    100 * std::min(1 - idle, 1.0));
  }
  finding.evidence += choice.why;
  if (choice.rival) {
    const Finding rival = context.finding_at(cause, choice.rival->port, flows);
    finding.alternative = {
        cause,
        rival.rank,
        link_of(rival) + ", or a link between the switches",
        "Run `alltoall` on these hosts and two more: a bad port slows its flows with every peer.",
        rival.host,
        rival.device};
  }
  return {std::move(finding), flows, cause != Cause::slow_link};
}

/// Many send to it at once, and it gets more than its peers do.
bool is_hot_spot(const PortCandidate& candidate, const std::vector<PortCandidate>& ports) {
  std::vector<double> received;
  for (const PortCandidate& other : ports) {
    if (other.port != candidate.port) received.push_back(sum_of(other.rx.all, &Flow::bytes));
  }
  return candidate.tx.blame == 0 && candidate.rx.slow.size() >= many_flows &&
         sum_of(candidate.rx.all, &Flow::bytes) > 2 * median(received);
}

Candidate incast(const FlowContext& context, const Choice& choice) {
  Candidate candidate = candidate_at(context, Cause::incast, choice);
  Finding& finding = candidate.finding;
  const Signals& signals = context.signals[choice.best.port];
  finding.summary = fmt::format("{} converging on rank {}, whose link then ran at {}",
                                counted(std::ssize(candidate.flows), "sender"), *finding.rank,
                                context.pace(candidate.flows));
  if (retransmissions_matter(context, candidate.flows))
    finding.evidence += " " + describe_retransmissions(context, candidate.flows);
  if (signals.marks > 0)
    finding.evidence += fmt::format(" {:.0f} packets arrived with ECN marks.", signals.marks);
  finding.next_check =
      "Check the drops, ECN marks and buffer of the switch port that leads to it, or stagger the "
      "senders.";
  finding.alternative = {Cause::slow_link, finding.rank, "a slow or lossy link to that rank",
                         "Run `sendrecv`, in which it has one sender: incast then vanishes."};
  return candidate;
}

Candidate packet_loss(const FlowContext& context, const Choice& choice) {
  Candidate candidate = candidate_at(context, Cause::packet_loss, choice);
  Finding& finding = candidate.finding;
  finding.summary = fmt::format("packets lost on {}, which then ran at {}", link_of(finding),
                                context.pace(candidate.flows));
  finding.evidence += " " + describe_retransmissions(context, candidate.flows);
  if (const double receive_errors = context.signals[choice.best.port].receive_errors;
      receive_errors > 0)
    finding.evidence +=
        fmt::format(" The port dropped {:.0f} packets that arrived.", receive_errors);
  finding.next_check =
      "Check the CRC, FEC and discard counters at both ends of the cable, and on RoCE that the "
      "traffic is in the lossless class (`fabscope doctor`).";
  return candidate;
}

Candidate slow_link(const FlowContext& context, const Choice& choice, bool is_hot) {
  Candidate candidate = candidate_at(context, Cause::slow_link, choice);
  Finding& finding = candidate.finding;
  finding.summary =
      fmt::format("{}, which ran at {}", link_of(finding), context.pace(candidate.flows));
  finding.next_check =
      "Check the speed, FEC and any rate limit at both ends of the cable, and the NIC's PCIe link "
      "(`fabscope doctor`).";
  if (finding.alternative) return candidate;
  if (is_hot) {
    finding.alternative = {Cause::incast, finding.rank,
                           "its many senders getting in each other's way",
                           "Run `sendrecv`, in which it has one sender: a slow link stays slow."};
  } else if (!context.signals[choice.best.port].are_known) {
    finding.alternative = {Cause::packet_loss, finding.rank, "packets lost on that link",
                           "Run with `--transport verbs` or `tcp` and counters on, which count "
                           "retransmissions."};
  }
  return candidate;
}

/// Loss comes in bursts, so the counters place it better than the rates do. Each sender's
/// retransmissions are shared among its flows by the time that they lost.
std::optional<Choice> choose_by_retransmissions(const FlowContext& context,
                                                std::vector<PortCandidate> ports) {
  double all = 0;
  for (PortCandidate& port : ports) {
    port.tx.slow.clear();
    port.rx.slow.clear();
  }
  for (PortCandidate& sender : ports) {
    double weights = 0;
    const auto weight = [](const Flow* flow) {
      return std::pow(std::max(flow->deficit_ns, 1.0), 2);
    };
    for (const Flow* flow : sender.tx.all) weights += weight(flow);
    for (const Flow* flow : sender.tx.all) {
      const double retransmissions =
          std::max(context.signals[sender.port].retransmissions, 0.0) * weight(flow) / weights;
      all += retransmissions;
      if (retransmissions < 1) continue;
      for (Way* way : {&sender.tx, &ports[flow->rx].rx}) {
        way->blame += retransmissions;
        way->slow.push_back(flow);
      }
    }
  }
  for (PortCandidate& port : ports) {
    for (Way* way : {&port.tx, &port.rx}) {
      if (way->blame < port.blame() / 6) way->blame = 0;
    }
  }
  Choice choice = choose(std::move(ports), context, by_other_losses);
  return choice.best.blame() >= min_cover * all && all > 0 ? std::optional{choice} : std::nullopt;
}

std::optional<Choice> choose_by_rates(const FlowContext& context,
                                      std::vector<PortCandidate> ports) {
  for (PortCandidate& port : ports) {
    for (Way* way : {&port.tx, &port.rx}) {
      if (way->purity() >= min_purity) way->blame = sum_of(way->slow, &Flow::deficit_ns);
    }
    // A queue in one direction delays the acknowledgements of the other, which slows some flows.
    Way& lesser = port.tx.blame < port.rx.blame ? port.tx : port.rx;
    if (lesser.purity() < min_second_purity) lesser.blame = 0;
  }
  Choice choice = choose(std::move(ports), context, by_queues);
  const auto is_plain = [&](const Way& way) {
    return way.slow.size() >= many_flows && way.slow.size() == way.all.size() &&
           2 * context.slow.size() <= context.all.size();
  };
  if (choice.best.blame() <= 0) return std::nullopt;
  const Flows others = flows_elsewhere(context, choice.best.port);
  if (!others.empty() && idle_share(others) > idle_share(choice.best.flows()) / 2)
    return std::nullopt;
  const bool covers = choice.best.blame() >= min_cover * sum_of(context.slow, &Flow::deficit_ns);
  if (covers || is_plain(choice.best.tx) || is_plain(choice.best.rx)) return choice;
  return std::nullopt;
}

bool is_much(double pauses, double pause_us, const FlowContext& context) {
  const auto length_ns = static_cast<double>(context.phase.length_ns);
  return pause_us > 0 ? pause_us * 1e3 >= pause_share * length_ns : pauses >= min_pauses;
}

/// The switch's port that sent most pauses, if it reported any.
std::string pausing_switch(const FlowContext& context) {
  const SwitchCounter* maximum = nullptr;
  for (const SwitchCounter& counter : context.report.switches.counters) {
    if (counter.phase == context.phase.name && counter.quantity == SwitchQuantity::pauses &&
        counter.series.direction != "rx" && counter.rise &&
        counter.rise->at_least > (maximum ? maximum->rise->at_least : min_pauses)) {
      maximum = &counter;
    }
  }
  if (!maximum) return "";
  return fmt::format(" Switch {} reported at least {:.0f} pauses on port {} (dut).",
                     maximum->series.switch_name, maximum->rise->at_least, maximum->series.port);
}

}  // namespace

std::optional<Candidate> port_candidate(const FlowContext& context) {
  // With no healthy flow to compare with, the hosts may as well be the limit.
  const bool is_lossy = retransmissions_matter(context, context.slow);
  if (context.slow.size() == context.all.size() && !is_lossy && !hosts_kept_up(context.slow))
    return std::nullopt;
  const std::vector<PortCandidate> ports = ports_of(context);
  const std::optional<Choice> by_rates = choose_by_rates(context, ports);
  const bool is_hot = by_rates && is_hot_spot(by_rates->best, ports);
  if (is_hot && (is_lossy || context.signals[by_rates->best.port].marks > 0))
    return incast(context, *by_rates);
  if (is_lossy) {
    if (const auto choice = choose_by_retransmissions(context, ports))
      return packet_loss(context, *choice);
  }
  if (!by_rates) return std::nullopt;
  if (const Flows flows = by_rates->best.flows();
      context.rate_fraction(flows) >
      (hosts_kept_up(flows) ? max_rate_share : max_rate_with_slow_hosts)) {
    return std::nullopt;
  }
  return retransmissions_matter(context, by_rates->best.flows())
             ? packet_loss(context, *by_rates)
             : slow_link(context, *by_rates, is_hot);
}

std::optional<Candidate> pause_candidate(const FlowContext& context) {
  const std::vector<Signals>& signals = context.signals;
  const auto source = std::ranges::max_element(signals, {}, [](const Signals& port) {
    return std::tuple{port.storms, port.pause_sent_us, port.pauses_sent};
  });
  const int port = static_cast<int>(source - signals.begin());
  const bool has_source =
      source->storms > 0 || is_much(source->pauses_sent, source->pause_sent_us, context);
  const std::string at_switch = pausing_switch(context);
  Flows paused, victims;
  for (const Flow* flow : context.slow) {
    const Signals& sender = signals[flow->tx];
    const bool is_to_source = has_source && flow->rx == port;
    if (!is_to_source && !is_much(sender.pauses_received, sender.pause_received_us, context))
      continue;
    paused.push_back(flow);
    if (!is_to_source) victims.push_back(flow);
  }
  if (sum_of(paused, &Flow::deficit_ns) < sum_of(context.slow, &Flow::deficit_ns) / 2)
    return std::nullopt;
  // On a lossless fabric any bottleneck pauses its senders. That has spread only if it slows flows
  // which do not pass it, and without a source that takes a port that explains them all.
  if (!has_source) {
    const auto choice = choose_by_rates(context, ports_of(context));
    if (choice && choice->best.flows().size() == context.slow.size()) return std::nullopt;
  }
  const bool has_spread = !victims.empty() || source->storms > 0;
  Finding finding{Cause::pause_spreading};
  if (has_source) {
    finding = context.finding_at(has_spread ? Cause::pause_spreading : Cause::slow_receiver, port,
                                 paused);
    finding.direction = "rx";
    finding.summary = has_spread ? fmt::format("pauses spreading from rank {}'s NIC", *finding.rank)
                                 : fmt::format("rank {}'s NIC pausing its senders", *finding.rank);
    finding.evidence = fmt::format("The port sent {:.0f} pause frames{}. ", source->pauses_sent,
                                   source->storms > 0 ? ", and counted a pause storm" : "");
    finding.next_check =
        "Check why the NIC cannot pass data on: its PCIe link, IOMMU and GPUDirect (`fabscope "
        "doctor`). Check that the switches' PFC watchdog is on.";
  } else {
    finding.summary = "pauses that the switches sent to several senders";
    finding.evidence = "No rank's NIC sent many pauses, so they begin at a switch or another job. ";
    finding.next_check =
        "Follow the pause counters from switch to switch, to the port that sends and gets none.";
    finding.alternative = {Cause::oversubscription, std::nullopt,
                           "full links between the switches, which these flows all cross",
                           "Run `sendrecv` on two of these ranks alone, with switch counters."};
  }
  finding.evidence +=
      fmt::format("The flows from rank {} ran at {}.", name_flows(paused), context.pace(paused));
  if (!victims.empty()) {
    finding.evidence += fmt::format(" The senders of {} were paused, though those go elsewhere.",
                                    counted(std::ssize(victims), "flow"));
  }
  finding.evidence += at_switch;
  finding.observation_point = at_switch.empty() ? "endpoint and nic" : "endpoint, nic and dut";
  return Candidate{std::move(finding), paused};
}

}  // namespace fabscope::causes
