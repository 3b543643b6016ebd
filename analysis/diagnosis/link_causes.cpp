// Says what is wrong with each link that the counters or the inference accuse.
#include <fmt/format.h>

#include "analysis/diagnosis/blame.h"
#include "analysis/diagnosis/network_causes.h"
#include "analysis/render/format.h"

namespace fabscope::causes {
namespace {

constexpr std::size_t max_inferred = 8, max_counted = 16, max_rivals = 4;
/// Of the bytes one way, what their acknowledgements and clear-to-send messages add to the other.
constexpr double acknowledgement_share = 0.02;

/// Of its rate over the run, what a port carried for others than the job.
double other_traffic(const Inference& inference, int link) {
  const Context& context = inference.context;
  const Port& port = context.places.ports()[link / 2];
  const Signals& nic = inference.whole_run[link / 2];
  if (context.report.sample > 1 || context.report.lost_records > 0 || !port.headers) return 0;
  const double own = port.job_bytes[link % 2] * (1 + *port.headers) +
                     acknowledgement_share * (port.job_bytes[0] + port.job_bytes[1]);
  const Signals& lately = inference.ports[link / 2];
  const double in_phase = link % 2 ? lately.bytes_received : lately.bytes_sent;
  const double foreign = std::min((link % 2 ? nic.bytes_received : nic.bytes_sent) - own, in_phase);
  // What is sent again is the job's own.
  const bool is_repeated = std::ranges::any_of(inference.ports, [](const Signals& each) {
    return each.retransmissions > 0 &&
           (each.is_lossless ||
            each.retransmissions > thresholds.min_other_traffic / 4 * each.packets_sent);
  });
  return lately.duration_ns > 0 && !is_repeated ? foreign / (port.bytes_per_ns * nic.duration_ns)
                                                : 0;
}

bool is_out_of_spec(Inference& inference, int link) {
  const LinkSignals& own = inference.links[link];
  const double packets =
      link < 2 * std::ssize(inference.ports)
          ? inference.ports[link / 2].packets_sent + inference.ports[link / 2].packets_received
          : own.bytes / 1024;
  // A kernel also counts the packets of others that it discards, so TCP's senders must agree.
  if (inference.context.places.is_tcp())
    return own.errors > std::max(thresholds.min_retransmissions,
                                 thresholds.min_retransmissions_per_packet * packets) &&
           mostly(inference.on(link), &Sample::is_lossy);
  return packets > 0 && own.errors > std::max(1.0, thresholds.max_errors_per_packet * packets);
}

bool shows(const Sample& sample, Cause cause) {
  if (cause == Cause::packet_loss) return sample.is_lossy;
  if (cause == Cause::link_down)
    return sample.is_lossy || sample.deficit_ns > thresholds.full_uplink * sample.busy_ns();
  return sample.is_slow || sample.idle_ns() > thresholds.min_fit * sample.busy_ns();
}

/// What the counters and the ports' own settings say.
std::vector<Blame> counted_causes(Inference& inference) {
  const Context& context = inference.context;
  std::vector<Blame> all;
  for (int up = 0; up < std::ssize(inference.links) && all.size() < max_counted; up += 2) {
    // `sign` is above 0 for each direction that has it.
    const auto blame = [&](Cause cause, std::string_view key, bool is_certain, const auto& sign) {
      std::vector<int> links{up, up + 1};
      std::erase_if(links, [&](int link) { return !(sign(link) > 0); });
      if (links.empty()) return false;
      const double value = std::max<double>(sign(up), sign(up + 1));
      const auto fits = [&](const Sample& each) { return shows(each, cause); };
      all.push_back({cause, inference.accuse(std::move(links), fits), {{key, value}}, is_certain});
      return true;
    };
    if (blame(Cause::link_down, "link_downs", true,
              [&](int link) { return inference.links[link].downs; }) ||
        (blame(Cause::packet_loss, "receive_errors",
               is_out_of_spec(inference, up) || is_out_of_spec(inference, up + 1),
               [&](int link) { return inference.links[link].errors; }) &&
         !all.back().fit.samples.empty()))
      continue;
    if (up >= 2 * std::ssize(inference.ports)) {
      // Where its flows are known, they must bear it out. Elsewhere it must stand out among all
      // links.
      if (blame(Cause::slow_link, "backlog_s", false, [&](int link) {
            const SlowDrain* drain = inference.slow_drain(link);
            const bool is_sure =
                drain && drain->chance * static_cast<double>(inference.links.size()) <
                             thresholds.max_by_chance;
            return is_sure && inference.on(link).empty() ? drain->backlog_ns / 1e9 : 0;
          }))
        all.back().fit.capacity = inference.slow_drain(all.back().fit.links[0])->capacity;
      continue;
    }
    const Port& port = context.places.ports()[up / 2];
    const double negotiated = port.nic.port_rate.value_or(BitRate{0}).bits_per_s;
    if (blame(Cause::slow_link, "negotiated_bits_per_s", true,
              [&](int) { return negotiated < 0.99 * 8e9 * port.bytes_per_ns ? negotiated : 0; }))
      continue;
    if (blame(Cause::mtu_mismatch, "mtu", true,
              [&](int) { return port.nic.mtu != context.places.usual_mtu() ? port.nic.mtu : 0; })) {
      all.back().data.push_back({"usual_mtu", static_cast<double>(context.places.usual_mtu())});
      continue;
    }
    const double held_ns = inference.links[up + 1].held_ns;
    const double held = held_ns / static_cast<double>(context.phase.length_ns);
    if ((inference.ports[up / 2].storms > 0 || held >= thresholds.min_paused) &&
        blame(Cause::slow_receiver, "held_switch_s", held > thresholds.max_paused,
              [&](int link) { return link == up ? 0 : std::max(held_ns, 1.0) / 1e9; }))
      continue;
    blame(Cause::other_traffic, "other_traffic_fraction", false, [&](int link) {
      const double share = other_traffic(inference, link);
      return share >= thresholds.min_other_traffic ? share : 0;
    });
  }
  std::erase_if(all,
                [](const Blame& each) { return !each.is_certain && each.fit.samples.empty(); });
  return all;
}

Blame inferred_cause(Fit fit, const Inference& inference) {
  if (!inference.has_placed_loss && mostly(fit.samples, &Sample::is_lossy))
    return {Cause::packet_loss, std::move(fit)};
  const int first = fit.links[0];
  if (first % 2 == 1 && first / 2 < std::ssize(inference.ports) &&
      inference.links[first].held_ns > 0)
    return {Cause::slow_receiver, std::move(fit)};
  // If its switch bears its flows out, it is a finding even where congestion hides its cost.
  Blame blame{Cause::slow_link, std::move(fit)};
  for (const int link : blame.fit.links) {
    const SlowDrain* drain = inference.slow_drain(link);
    if (!drain || (blame.is_certain && link / 2 != first / 2)) continue;
    blame.data = {{"backlog_s", drain->backlog_ns / 1e9}};
    blame.is_certain = true;
    if (link / 2 == first / 2) blame.fit.capacity = drain->capacity;
  }
  return blame;
}

void add_alternatives(Finding& finding, const Fit& fit, const Inference& inference) {
  constexpr const char* deciding_run =
      "Run `sendrecv` between each of the two ranks and a third on its own switch: a bad port "
      "stays "
      "slow, and if neither does, the cause is between the switches.";
  for (const int link : std::span{fit.rivals}.first(std::min(fit.rivals.size(), max_rivals))) {
    const Finding rival = inference.context.graph.finding_at(finding.cause, {link});
    finding.alternatives.push_back(
        {finding.cause, rival.rank, link_of(rival),
         rival.link.empty() || finding.link.empty()
             ? deciding_run
             : "Analyze it with both switches' queue depths and error counters, or drain one of "
               "the two links and run it again.",
         rival.host, rival.device, rival.link});
  }
  // A host's ports may all be on one switch.
  if (is_weak(fit, inference) ||
      (fit.is_of_host() && !fit.has_queue && has_hidden_links(fit, inference.context)))
    finding.alternatives.push_back(
        {finding.cause, std::nullopt, "a link between the switches", deciding_run});
  if (finding.cause != Cause::slow_link || !finding.rank || !finding.data.empty()) return;
  const Signals& nic = inference.ports[fit.links[0] / 2];
  if (finding.direction == "rx" && hot_ports(inference.context).contains(fit.links[0] / 2)) {
    finding.alternatives.push_back(
        {Cause::incast, finding.rank, "its many senders getting in each other's way",
         "Run `sendrecv`, in which it has one sender: a slow link stays slow."});
  } else if (!nic.are_known) {
    finding.alternatives.push_back(
        {Cause::packet_loss, finding.rank, "packets lost on that link, or other traffic on it",
         "Run with `--transport verbs` or `tcp` and counters on, which count both."});
  } else if (finding.direction == "tx" && !fit.has_queue && nic.is_lossless && finding.peer) {
    finding.alternatives.push_back(
        {Cause::slow_receiver, finding.peer,
         fmt::format("rank {}'s NIC passing data on slowly", *finding.peer),
         "Run `sendrecv` with messages of 16M: only a slow receiver then sends pauses."});
  } else if (finding.direction == "rx" && !nic.has_ecn && nic.is_lossless &&
             !inference.links[fit.links[0]].is_of_switch) {
    finding.alternatives.push_back(
        {Cause::slow_receiver, finding.rank, "its NIC holding credits back",
         "Analyze it with the switch's counters: only then does the port toward it wait."});
  }
}

/// `crossed` are the fit's samples without its victims.
Finding describe(Blame& blame, const Samples& crossed, const Inference& inference) {
  const Context& context = inference.context;
  const Fit& fit = blame.fit;
  const int port = context.graph.links()[fit.links[0]].port;
  const auto is_elsewhere = [&](const Sample* each) {
    return !fit.has_cable(each->matched->tx) && !fit.has_cable(each->matched->rx) && each->is_held;
  };
  Samples victims;
  std::ranges::copy_if(std::span{fit.samples}.subspan(crossed.size()), std::back_inserter(victims),
                       is_elsewhere);
  if (blame.cause == Cause::slow_receiver && (!victims.empty() || inference.ports[port].storms > 0))
    blame.cause = Cause::pause_spreading;

  Finding finding = context.graph.finding_at(blame.cause, fit.links);
  finding.data = blame.data;
  const std::string_view counted_as = blame.data.empty() ? "" : blame.data[0].key;
  const bool is_drain = counted_as == "backlog_s";
  if (const auto flows = flows_of(crossed); flows.size() == 1 && finding.rank)
    finding.peer = flows.begin()->first + flows.begin()->second - *finding.rank;
  add_alternatives(finding, fit, inference);
  add_flows(finding, crossed, inference);
  if (context.places.has_line_rate() && !crossed.empty()) finding.rate_fraction = fit.capacity;
  if (!victims.empty())
    finding.data.push_back({"victim_flows", static_cast<double>(flows_of(victims).size())});
  const LinkSignals& counted = inference.links[fit.links[0]];
  if (fit.has_queue && counted.queue_bytes > 0)
    finding.data.push_back({"queue_bytes", counted.queue_bytes});
  if (!counted_as.empty() && !is_drain && port != none && !inference.ports[port].is_software)
    finding.observation_point = "endpoint and nic";
  if (is_drain || (counted.is_of_switch && (port == none || fit.has_queue))) add_switches(finding);

  const std::string place = link_of(finding);
  const auto say = [&](std::string summary, const char* next_check) {
    finding.summary = std::move(summary);
    finding.next_check = next_check;
    return finding;
  };
  switch (blame.cause) {
    case Cause::link_down: return say(place + " going down", link_down_check);
    case Cause::packet_loss:
      return say("packets lost on " + place,
                 "Check the CRC, FEC and discard counters at both ends of the cable, and on RoCE "
                 "that the traffic is in the lossless class (`fabscope doctor`).");
    case Cause::other_traffic:
      return say("other traffic on " + place,
                 "Find what else uses that port, such as storage, a checkpoint or another job.");
    case Cause::mtu_mismatch:
      return say("an MTU that differs, on " + place, "Give all ports one MTU (`fabscope doctor`).");
    case Cause::slow_receiver:
    case Cause::pause_spreading:
      return say(fmt::format(fmt::runtime(blame.cause == Cause::slow_receiver
                                              ? "rank {}'s NIC holding its senders back"
                                              : "pauses spreading from rank {}'s NIC"),
                             *finding.rank),
                 "Check why the NIC cannot pass data on: its PCIe link, IOMMU and GPUDirect "
                 "(`fabscope doctor`). On RoCE, check that the switches' PFC watchdog is on.");
    default:
      return say(counted_as == "negotiated_bits_per_s"
                     ? place + ", which negotiated less than its peers"
                     : fmt::format("{}, which ran at {}", place,
                                   port == none ? fmt::format("an estimated {:.0f}% of its rate",
                                                              100 * fit.capacity)
                                                : pace(fit.capacity, context)),
                 "Check the speed, FEC and any rate limit at both ends of the cable, and a NIC's "
                 "PCIe link (`fabscope doctor`).");
  }
}

}  // namespace

Candidates find_network_causes(const Context& context) {
  Inference inference{context};
  std::vector<Blame> blames = counted_causes(inference);
  inference.has_placed_loss = std::ranges::count(blames, Cause::packet_loss, &Blame::cause) > 0;
  const auto matters = [&](const Blame& each) { return is_costly(each, context); };
  for (std::size_t round = 0; round < max_inferred; ++round) {
    std::optional<Fit> fit = inference.next(std::ranges::none_of(blames, matters));
    if (!fit) break;
    // Its flows take a while to recover from what its counters show.
    const auto known = std::ranges::find(blames, fit->links[0] / 2, [](const Blame& each) {
      return each.data.empty() ? none : each.fit.links[0] / 2;
    });
    if (known != blames.end() && known->cause == Cause::link_down) {
      std::ranges::copy(fit->samples, std::back_inserter(known->others));
      continue;
    }
    blames.push_back(inferred_cause(std::move(*fit), inference));
    if (!matters(blames.back())) break;
  }
  drop_unproven(blames, inference);
  std::ranges::stable_sort(blames, std::greater{},
                           [](const Blame& each) { return each.fit.lost_ns(); });
  // A lossy link also loses the acknowledgements of flows whose data does not cross it.
  const auto lossy = std::ranges::find_if(blames, [](const Blame& each) {
    return each.cause == Cause::packet_loss || each.cause == Cause::link_down;
  });
  for (Sample* each : lossy == blames.end() ? Samples{} : inference.left()) {
    each->is_explained = each->is_lossy;
    if (each->is_lossy) lossy->others.push_back(each);
  }
  Candidates all;
  for (Blame& each : blames) {
    const Samples crossed = each.fit.samples;
    std::ranges::copy(each.others, std::back_inserter(each.fit.samples));
    if (matters(each)) inference.add_victims(each.fit);
    all.push_back(candidate_of(describe(each, crossed, inference), each.fit, context));
    all.back().finding.is_certain = each.is_certain;
  }
  if (auto rest = fabric_cause(inference, std::ranges::none_of(blames, matters))) {
    // Uplinks that are all full starve a flow here and there.
    for (std::size_t i = 0; rest->finding.cause == Cause::oversubscription && i < all.size(); ++i)
      all[i].may_be_symptom = blames[i].data.empty();
    all.push_back(std::move(*rest));
  }
  return all;
}

}  // namespace fabscope::causes
