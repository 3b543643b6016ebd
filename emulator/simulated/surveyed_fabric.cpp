#include "emulator/simulated/surveyed_fabric.h"

#include <fmt/format.h>

#include "emulator/simulated/counters.h"

namespace fabscope::simulated {
namespace {

/// What a flow could send in a round at line rate. The first quarter is left out.
constexpr std::int64_t message_bytes = 32 << 10, messages = 256;

std::int64_t label_of(const links::Flow& flow) {
  return std::int64_t{flow.from} << 40 | std::int64_t{flow.to} << 16 | flow.label;
}

}  // namespace

SurveyedFabric::SurveyedFabric(const Scenario& scenario, const std::vector<std::string>& faults)
    : scenario_{scenario}, faults_{faults, scenario} {
  if (scenario.balancing != PathChoice::ecmp)
    throw InputError{
        "the test of every link chooses paths by their hash. Give the topology balancing = "
        "'ecmp'."};
  faults_.release({.kind = PhaseKind::measured}, Seconds{0});
}

std::array<links::End, 2> SurveyedFabric::ends_of(std::size_t link) const {
  const Topology& topology = scenario_.topology;
  const auto [from, to] = topology.ends_of(link);
  std::array<links::End, 2> ends{
      {{from, port_toward(to, link % 2 == 0)}, {to, port_toward(from, link % 2 == 1)}}};
  if (const auto rank = static_cast<int>(link / 2); rank < topology.ranks)
    ends[link % 2] = {fmt::format("host{}", topology.host_of(rank)),
                      fmt::format("rail{}", rank % topology.ranks_per_host)};
  return ends;
}

links::Cabling SurveyedFabric::cabling() const {
  const Topology& topology = scenario_.topology;
  links::Cabling all;
  for (int tier = 0; tier < topology.tiers(); ++tier) {
    for (std::size_t link = topology.first_link(tier); link < topology.first_link(tier + 1);
         link += 2)
      all.push_back({ends_of(link), topology.line_rate->bits_per_s * topology.capacity[tier]});
  }
  return all;
}

std::vector<links::Nic> SurveyedFabric::nics() {
  const Topology& topology = scenario_.topology;
  const Framing& framing = scenario_.packets;
  const double rate = topology.line_rate->bits_per_s;
  std::vector<links::Nic> all;
  for (int rank = 0; rank < topology.ranks; ++rank) {
    const auto [own, leaf] = ends_of(Topology::nic_link(rank));
    all.push_back(
        {.end = own,
         .rank = rank,
         .rail = rank % topology.ranks_per_host,
         .line_rate = rate,
         .predicted_rate = rate * static_cast<double>(framing.payload_bytes) /
                           static_cast<double>(framing.payload_bytes + framing.header_bytes),
         .port_rate = rate,
         .neighbour = leaf});
  }
  return all;
}

std::vector<links::Path> SurveyedFabric::trace(const std::vector<links::Flow>& flows) {
  Events events;
  Nics nics{scenario_, events, {}};
  faults_.apply(nics.switches, 0);
  const auto is_dead = [&](int link) {
    const LinkHealth& health = nics.switches.links()[link].health;
    return health.is_down || health.loss == 1;
  };
  std::vector<links::Path> paths;
  paths.reserve(flows.size());
  for (const links::Flow& flow : flows) {
    nics.switches.set_label(0, label_of(flow));
    const std::vector<int> way = nics.switches.way_of(0, flow.from, flow.to);
    links::Path& path = paths.emplace_back();
    for (const int link : way) {
      if (is_dead(link) || is_dead(link ^ 1)) break;
      if (link == static_cast<int>(Topology::nic_link(flow.to)) + 1) {
        path.length = static_cast<int>(path.hops.size());
        break;
      }
      auto [from, to] = ends_of(link);
      path.hops.push_back({std::move(to), std::move(from.port)});
    }
  }
  return paths;
}

links::Round SurveyedFabric::run(const std::vector<links::Flow>& flows,
                                 const std::vector<links::Flow>& /*echoes*/) {
  const Time end = to_time(Bytes{messages * message_bytes} / *scenario_.topology.line_rate),
             start = end / 4;
  links::Round round{std::vector<links::Delivery>(flows.size()), {}};
  Events events;
  Nics nics{scenario_, events, [&](int queue_pair) {
              if (events.now() >= start)
                round.deliveries[queue_pair].bits_per_s +=
                    8 * message_bytes / to_seconds(end - start).count();
            }};
  faults_.apply(nics.switches, 0);
  for (const links::Flow& flow : flows) {
    const int queue_pair = nics.open(flow.from, flow.to);
    nics.switches.set_label(queue_pair, label_of(flow));
    for (int i = 0; i < messages; ++i) nics.post(queue_pair, message_bytes, 0);
  }
  for (Event event{}; events.take(end, event);) nics.handle(event);
  for (std::size_t i = 0; i < flows.size(); ++i) {
    const Nics::Counters& counters = nics.counters(flows[i].from);
    round.deliveries[i].retransmissions = static_cast<double>(counters.naks + counters.timeouts);
    round.deliveries[i].packets = static_cast<double>(
        nics.switches.links()[Topology::nic_link(flows[i].from)].counters.sent_packets);
  }
  return round;
}

}  // namespace fabscope::simulated
