// Causes that lie at one rank's port.
#include <fmt/format.h>

#include <cmath>

#include "analysis/diagnosis/flows.h"
#include "analysis/diagnosis/intervals.h"
#include "analysis/metrics/formulas.h"
#include "analysis/render/format.h"

namespace fabscope::causes {
namespace {

/// A direction of a port is slow if this much of its traffic is.
constexpr double least_purity = 0.6;
constexpr double least_second_purity = 0.9;
/// A port is the cause if it has this much of the slow flows' lost time, or so many slow flows
/// that chance cannot have done it.
constexpr double least_cover = 0.6;
constexpr std::size_t many_flows = 3;
constexpr double least_queue_ns = 200e3;
constexpr double least_lost_offers = 3;
/// A link is slow below this share of its rate; if the hosts were behind too, below the second.
constexpr double most_rate = 0.92;
constexpr double most_rate_with_slow_hosts = 0.85;
constexpr double pause_share = 0.02;
constexpr double least_pauses = 100;

struct Way {
  Flows all, slow;
  double blame = 0;

  [[nodiscard]] double purity() const {
    return all.empty() ? 0 : sum_of(slow, &Flow::bytes) / sum_of(all, &Flow::bytes);
  }
};

struct Candidate {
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

Flows flows_elsewhere(const Scene& scene, int port) {
  Flows others;
  std::ranges::copy_if(scene.all, std::back_inserter(others), [&](const Flow* flow) {
    return flow->tx != port && flow->rx != port && !flow->is_explained;
  });
  return others;
}

std::vector<Candidate> ports_of(const Scene& scene) {
  std::vector<Candidate> ports(scene.signals.size());
  for (int port = 0; port < std::ssize(ports); ++port) ports[port].port = port;
  for (const Flow* flow : scene.all) {
    if (flow->is_explained) continue;
    for (Way* way : {&ports[flow->tx].tx, &ports[flow->rx].rx}) {
      way->all.push_back(flow);
      if (flow->is_slow) way->slow.push_back(flow);
    }
  }
  return ports;
}

/// The acknowledgements of these flows go the other way, and wait in whatever queue is there.
double return_ns(const Flows& flows, std::int64_t Passage::*which = &Passage::return_ns) {
  std::vector<std::int64_t> times;
  for (const Flow* flow : flows) {
    for (const Passage* passage : flow->passages) {
      if (passage->return_ns != trace::unknown) times.push_back(passage->*which);
    }
  }
  if (times.empty()) return 0;
  std::ranges::sort(times);
  return static_cast<double>(times[times.size() * 3 / 4]);
}

double queue_ns(const Candidate& candidate) {
  return return_ns(candidate.tx.blame > 0 ? candidate.rx.all : candidate.tx.all);
}

struct Choice {
  Candidate best;
  std::optional<Candidate> rival;  ///< One that nothing tells from it.
  std::string why{};
};

/// Chooses between the two ends of flows that both explain.
using TieBreak = Choice (*)(const Candidate& sender, const Candidate& receiver, const Scene& scene);

Choice by_queues(const Candidate& sender, const Candidate& receiver, const Scene& scene) {
  for (const auto& [one, other] : {std::pair{&sender, &receiver}, std::pair{&receiver, &sender}}) {
    // The end of a chain has no flow the other way, so there the usual time stands in.
    const double usual_ns =
        queue_ns(*other) > 0 ? queue_ns(*other) : return_ns(flows_elsewhere(scene, one->port));
    if (queue_ns(*one) < std::max(least_queue_ns, 4 * usual_ns)) continue;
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
Choice by_deeper_queue(const Candidate& first, const Candidate& second) {
  for (const Candidate* one : {&first, &second}) {
    const double into_ns = return_ns(one->tx.all, &Passage::return_p90_ns);
    const double out_ns = return_ns(one->rx.all, &Passage::return_p90_ns);
    if (into_ns < std::max(least_queue_ns, 2 * out_ns)) continue;
    return {
        *one, std::nullopt,
        fmt::format(" Acknowledgements took up to {} towards it and {} away from it: the switch's "
                    "queue is at this end.",
                    to_text(Seconds{into_ns / 1e9}), to_text(Seconds{out_ns / 1e9}))};
  }
  return {first, second};
}

/// A port that loses what comes in also loses the offers of the ranks that it sends to.
Choice by_other_losses(const Candidate& sender, const Candidate& receiver, const Scene& scene) {
  if (scene.signals[receiver.port].damaged > 0) return {receiver};
  double resends = 0;
  for (const Flow* flow : receiver.tx.all) {
    if (flow->rx != sender.port) resends += scene.signals[flow->rx].resends;
  }
  if (resends < 1) return {sender, receiver};
  return {receiver, resends < least_lost_offers ? std::optional{sender} : std::nullopt,
          fmt::format(" Ranks that send it only offers retransmitted too ({:.0f}).", resends)};
}

Choice choose(std::vector<Candidate> ports, const Scene& scene, TieBreak tie_break) {
  std::ranges::stable_sort(ports, std::greater{}, &Candidate::blame);
  if (ports.size() < 2) return {ports[0]};
  if (ports[1].flows() == ports[0].flows()) {
    const bool sends = ports[0].tx.blame > 0;
    return tie_break(ports[sends ? 0 : 1], ports[sends ? 1 : 0], scene);
  }
  const bool is_mirror =
      ports[1].tx.slow == ports[0].rx.slow && ports[1].rx.slow == ports[0].tx.slow;
  if (!is_mirror || ports[1].blame() <= 0) return {ports[0]};
  return tie_break == by_queues ? by_deeper_queue(ports[0], ports[1]) : Choice{ports[0], ports[1]};
}

Suspect suspect_at(const Scene& scene, Cause cause, const Choice& choice) {
  const Flows flows = choice.best.flows();
  Finding finding = scene.finding_at(cause, choice.best.port, flows);
  finding.direction = choice.best.direction();
  if (flows.size() == 1)
    finding.peer = flows[0]->tx == choice.best.port ? flows[0]->to : flows[0]->from;
  const Flows others = flows_elsewhere(scene, choice.best.port);
  finding.evidence = fmt::format("While data was under way from rank {}, the port carried {}.",
                                 name_flows(flows), scene.pace(flows));
  if (!others.empty()) {
    const double idle = idle_share(others);
    finding.evidence +=
        fmt::format(" For the {} elsewhere it was {:.0f}%.", counted(std::ssize(others), "flow"),
                    100 * std::min(1 - idle, 1.0));
  }
  finding.evidence += choice.why;
  if (choice.rival) {
    const Finding rival = scene.finding_at(cause, choice.rival->port, flows);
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
bool is_hot_spot(const Candidate& candidate, const std::vector<Candidate>& ports) {
  std::vector<double> received;
  for (const Candidate& other : ports) {
    if (other.port != candidate.port) received.push_back(sum_of(other.rx.all, &Flow::bytes));
  }
  return candidate.tx.blame == 0 && candidate.rx.slow.size() >= many_flows &&
         sum_of(candidate.rx.all, &Flow::bytes) > 2 * median(received);
}

Suspect incast(const Scene& scene, const Choice& choice) {
  Suspect suspect = suspect_at(scene, Cause::incast, choice);
  Finding& finding = suspect.finding;
  const Signals& signals = scene.signals[choice.best.port];
  finding.summary = fmt::format("{} converging on rank {}, whose link then ran at {}",
                                counted(std::ssize(suspect.flows), "sender"), *finding.rank,
                                scene.pace(suspect.flows));
  if (resends_matter(scene, suspect.flows))
    finding.evidence += " " + describe_resends(scene, suspect.flows);
  if (signals.marks > 0)
    finding.evidence += fmt::format(" {:.0f} packets arrived with ECN marks.", signals.marks);
  finding.next_check =
      "Check the drops, ECN marks and buffer of the switch port that leads to it, or stagger the "
      "senders.";
  finding.alternative = {Cause::slow_link, finding.rank, "a slow or lossy link to that rank",
                         "Run `sendrecv`, in which it has one sender: incast then vanishes."};
  return suspect;
}

Suspect packet_loss(const Scene& scene, const Choice& choice) {
  Suspect suspect = suspect_at(scene, Cause::packet_loss, choice);
  Finding& finding = suspect.finding;
  finding.summary = fmt::format("packets lost on {}, which then ran at {}", link_of(finding),
                                scene.pace(suspect.flows));
  finding.evidence += " " + describe_resends(scene, suspect.flows);
  if (const double damaged = scene.signals[choice.best.port].damaged; damaged > 0)
    finding.evidence += fmt::format(" The port dropped {:.0f} packets that arrived.", damaged);
  finding.next_check =
      "Check the CRC, FEC and discard counters at both ends of the cable, and on RoCE that the "
      "traffic is in the lossless class (`fabscope doctor`).";
  return suspect;
}

Suspect slow_link(const Scene& scene, const Choice& choice, bool is_hot) {
  Suspect suspect = suspect_at(scene, Cause::slow_link, choice);
  Finding& finding = suspect.finding;
  finding.summary = fmt::format("{}, which ran at {}", link_of(finding), scene.pace(suspect.flows));
  finding.next_check =
      "Check the speed, FEC and any rate limit at both ends of the cable, and the NIC's PCIe link "
      "(`fabscope doctor`).";
  if (finding.alternative) return suspect;
  if (is_hot) {
    finding.alternative = {Cause::incast, finding.rank,
                           "its many senders getting in each other's way",
                           "Run `sendrecv`, in which it has one sender: a slow link stays slow."};
  } else if (!scene.signals[choice.best.port].are_known) {
    finding.alternative = {Cause::packet_loss, finding.rank, "packets lost on that link",
                           "Run with `--transport verbs` or `tcp` and counters on, which count "
                           "retransmissions."};
  }
  return suspect;
}

/// Loss comes in bursts, so the counters place it better than the rates do. Each sender's
/// retransmissions are shared among its flows by the time that they lost.
std::optional<Choice> choose_by_resends(const Scene& scene, std::vector<Candidate> ports) {
  double all = 0;
  for (Candidate& port : ports) {
    port.tx.slow.clear();
    port.rx.slow.clear();
  }
  for (Candidate& sender : ports) {
    double weights = 0;
    const auto weight = [](const Flow* flow) {
      return std::pow(std::max(flow->deficit_ns, 1.0), 2);
    };
    for (const Flow* flow : sender.tx.all) weights += weight(flow);
    for (const Flow* flow : sender.tx.all) {
      const double resends =
          std::max(scene.signals[sender.port].resends, 0.0) * weight(flow) / weights;
      all += resends;
      if (resends < 1) continue;
      for (Way* way : {&sender.tx, &ports[flow->rx].rx}) {
        way->blame += resends;
        way->slow.push_back(flow);
      }
    }
  }
  for (Candidate& port : ports) {
    for (Way* way : {&port.tx, &port.rx}) {
      if (way->blame < port.blame() / 6) way->blame = 0;
    }
  }
  Choice choice = choose(std::move(ports), scene, by_other_losses);
  return choice.best.blame() >= least_cover * all && all > 0 ? std::optional{choice} : std::nullopt;
}

std::optional<Choice> choose_by_rates(const Scene& scene, std::vector<Candidate> ports) {
  for (Candidate& port : ports) {
    for (Way* way : {&port.tx, &port.rx}) {
      if (way->purity() >= least_purity) way->blame = sum_of(way->slow, &Flow::deficit_ns);
    }
    // A queue in one direction delays the acknowledgements of the other, which slows some flows.
    Way& lesser = port.tx.blame < port.rx.blame ? port.tx : port.rx;
    if (lesser.purity() < least_second_purity) lesser.blame = 0;
  }
  Choice choice = choose(std::move(ports), scene, by_queues);
  const auto is_plain = [&](const Way& way) {
    return way.slow.size() >= many_flows && way.slow.size() == way.all.size() &&
           2 * scene.slow.size() <= scene.all.size();
  };
  if (choice.best.blame() <= 0) return std::nullopt;
  const Flows others = flows_elsewhere(scene, choice.best.port);
  if (!others.empty() && idle_share(others) > idle_share(choice.best.flows()) / 2)
    return std::nullopt;
  const bool covers = choice.best.blame() >= least_cover * sum_of(scene.slow, &Flow::deficit_ns);
  if (covers || is_plain(choice.best.tx) || is_plain(choice.best.rx)) return choice;
  return std::nullopt;
}

bool is_much(double pauses, double pause_us, const Scene& scene) {
  const auto length_ns = static_cast<double>(scene.inquiry.phase.length_ns);
  return pause_us > 0 ? pause_us * 1e3 >= pause_share * length_ns : pauses >= least_pauses;
}

/// The switch's port that sent most pauses, if it reported any.
std::string pausing_switch(const Scene& scene) {
  const SwitchCounter* most = nullptr;
  for (const SwitchCounter& counter : scene.inquiry.report.switches.counters) {
    if (counter.phase == scene.inquiry.phase.name && counter.quantity == SwitchQuantity::pauses &&
        counter.series.direction != "rx" && counter.rise &&
        counter.rise->at_least > (most ? most->rise->at_least : least_pauses)) {
      most = &counter;
    }
  }
  if (!most) return "";
  return fmt::format(" Switch {} reported at least {:.0f} pauses on port {} (dut).",
                     most->series.switch_name, most->rise->at_least, most->series.port);
}

}  // namespace

std::optional<Suspect> suspect_port(const Scene& scene) {
  // With no healthy flow to compare with, the hosts may as well be the limit.
  const bool is_lossy = resends_matter(scene, scene.slow);
  if (scene.slow.size() == scene.all.size() && !is_lossy && !hosts_kept_up(scene.slow))
    return std::nullopt;
  const std::vector<Candidate> ports = ports_of(scene);
  const std::optional<Choice> by_rates = choose_by_rates(scene, ports);
  const bool is_hot = by_rates && is_hot_spot(by_rates->best, ports);
  if (is_hot && (is_lossy || scene.signals[by_rates->best.port].marks > 0))
    return incast(scene, *by_rates);
  if (is_lossy) {
    if (const auto choice = choose_by_resends(scene, ports)) return packet_loss(scene, *choice);
  }
  if (!by_rates) return std::nullopt;
  if (const Flows flows = by_rates->best.flows();
      scene.rate_fraction(flows) > (hosts_kept_up(flows) ? most_rate : most_rate_with_slow_hosts)) {
    return std::nullopt;
  }
  return resends_matter(scene, by_rates->best.flows()) ? packet_loss(scene, *by_rates)
                                                       : slow_link(scene, *by_rates, is_hot);
}

std::optional<Suspect> suspect_pauses(const Scene& scene) {
  const std::vector<Signals>& signals = scene.signals;
  const auto source = std::ranges::max_element(signals, {}, [](const Signals& port) {
    return std::tuple{port.storms, port.pause_sent_us, port.pauses_sent};
  });
  const int port = static_cast<int>(source - signals.begin());
  const bool has_source =
      source->storms > 0 || is_much(source->pauses_sent, source->pause_sent_us, scene);
  const std::string at_switch = pausing_switch(scene);
  Flows paused, victims;
  for (const Flow* flow : scene.slow) {
    const Signals& sender = signals[flow->tx];
    const bool is_to_source = has_source && flow->rx == port;
    if (!is_to_source && !is_much(sender.pauses_received, sender.pause_received_us, scene))
      continue;
    paused.push_back(flow);
    if (!is_to_source) victims.push_back(flow);
  }
  if (sum_of(paused, &Flow::deficit_ns) < sum_of(scene.slow, &Flow::deficit_ns) / 2)
    return std::nullopt;
  // On a lossless fabric any bottleneck pauses its senders. That has spread only if it slows flows
  // which do not pass it, and without a source that takes a port that explains them all.
  if (!has_source) {
    const auto choice = choose_by_rates(scene, ports_of(scene));
    if (choice && choice->best.flows().size() == scene.slow.size()) return std::nullopt;
  }
  const bool has_spread = !victims.empty() || source->storms > 0;
  Finding finding{Cause::pause_spreading};
  if (has_source) {
    finding =
        scene.finding_at(has_spread ? Cause::pause_spreading : Cause::slow_receiver, port, paused);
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
      fmt::format("The flows from rank {} ran at {}.", name_flows(paused), scene.pace(paused));
  if (!victims.empty()) {
    finding.evidence += fmt::format(" The senders of {} were paused, though those go elsewhere.",
                                    counted(std::ssize(victims), "flow"));
  }
  finding.evidence += at_switch;
  finding.observation_point = at_switch.empty() ? "endpoint and nic" : "endpoint, nic and dut";
  return Suspect{std::move(finding), paused};
}

}  // namespace fabscope::causes
