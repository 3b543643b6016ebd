#include <cmath>

#include "analysis/render/json_values.h"
#include "analysis/report.h"
#include "analysis/what_if/model.h"

namespace fabscope {
namespace {

using namespace what_if;

Json whole(double count) {
  return std::abs(count) < 0x1p62 ? Json(std::llround(count)) : Json(count);
}

Json json_of(const Topology& topology) {
  Json tiers = Json::array();
  for (int tier = 0; tier < topology.tiers(); ++tier) {
    const auto rate = topology.line_rate;
    tiers.push_back(
        {{"tier", tier_names[tier]},
         {"links", (topology.first_link(tier + 1) - topology.first_link(tier)) / 2},
         {"rate_bits_per_s", rate ? Json(rate->bits_per_s * topology.capacity[tier]) : Json{}}});
  }
  return {{"kind", topology.is_rail ? "rail" : "clos"},
          {"ranks_per_host", topology.ranks_per_host},
          {"ranks_per_leaf", topology.ranks_per_leaf},
          {"leaves", topology.leaves},
          {"pods", topology.pods()},
          {"spines_per_pod", topology.spines},
          {"cores_per_spine", topology.cores_per_spine},
          {"pxn", topology.has_pxn},
          {"tiers", tiers}};
}

Json link_json(const Topology& topology, std::size_t link) {
  const auto [from, to] = topology.ends_of(link);
  return {{"from", from}, {"to", to}};
}

Json name_json(const Balancing& balancing) {
  return {{"balancing", balancing.name}, {"queue_pairs", json(balancing.queue_pairs)}};
}

Json json_of(const Topology& topology, const PhaseModel& phase, const Balancing& balancing) {
  Json tiers = Json::array();
  for (int tier = 0; tier < topology.tiers(); ++tier) {
    const TierLoad& load = balancing.tiers[tier];
    tiers.push_back({{"tier", tier_names[tier]},
                     {"mean_bytes", whole(load.mean_bytes)},
                     {"max_bytes", whole(load.max_bytes)},
                     {"mmr", json(load.mmr())}});
  }
  Json links;
  for (std::size_t link = 0; link < balancing.links.size(); ++link) {
    links.push_back(link_json(topology, link));
    links.back()["bytes"] = whole(balancing.links[link]);
  }
  Json row = name_json(balancing);
  row.update(
      {{"draws", balancing.draws},
       {"jct_bound_s", json(balancing.bound)},
       {"predicted_jct_s", json(balancing.predicted)},
       {"busiest_link_s", json(balancing.link_time)},
       {"busiest_link",
        balancing.tiers[0].max_bytes > 0 ? link_json(topology, balancing.busiest_link) : Json{}},
       {"bisection_use", json(phase.bisection_use(balancing))},
       {"tiers", tiers},
       {"links", links}});
  return row;
}

Json json_of(const Carried& carried) {
  return {{"packets", whole(carried.packets)},
          {"payload_bytes", whole(carried.payload_bytes)},
          {"bier_header_bytes", whole(carried.bier_bytes)}};
}

Json json_of(const Scenario& scenario, const MulticastModel& multicast) {
  Json encodings = Json::array();
  for (const Encoding& encoding : multicast.encodings) {
    Json tiers = Json::array();
    for (int tier = 0; tier < scenario.topology.tiers(); ++tier) {
      const double unicast = multicast.unicast_wire_bytes(tier, scenario.packets);
      const double wire = MulticastModel::wire_bytes(encoding, tier, scenario.packets);
      tiers.push_back({{"tier", tier_names[tier]},
                       {"up", json_of(encoding.tiers[tier][0])},
                       {"down", json_of(encoding.tiers[tier][1])},
                       {"unicast_payload_bytes_each_way", whole(multicast.unicast_bytes[tier])},
                       {"unicast_wire_bytes", whole(unicast)},
                       {"wire_bytes", whole(wire)},
                       {"saved_bytes", whole(unicast - wire)}});
    }
    const bool is_list = encoding.bitstring_length == 0;
    encodings.push_back({{"encoding", is_list ? "list" : "bitstring"},
                         {"bitstring_length", is_list ? Json{} : Json(encoding.bitstring_length)},
                         {"sets", is_list ? Json{} : Json(encoding.sets)},
                         {"list_length", is_list ? Json(scenario.packets.list_length) : Json{}},
                         {"tiers", tiers}});
  }
  return {{"phase", json(multicast.phase)},
          {"collective", multicast.collective},
          {"group", multicast.group},
          {"sampled_share", multicast.sampled_share},
          {"encodings", encodings}};
}

}  // namespace

void add_what_if_json(Json& document, const Report& report) {
  if (!report.what_if.model) return;
  const Model& model = *report.what_if.model;
  const Scenario& scenario = model.scenario;
  Json phases = Json::array();
  for (const PhaseModel& phase : model.phases) {
    Json rows = Json::array();
    for (const Balancing& each : phase.balancings)
      rows.push_back(json_of(scenario.topology, phase, each));
    phases.push_back(
        {{"phase", json(phase.name)},
         {"bisection_bytes", phase.bisection_bytes ? whole(*phase.bisection_bytes) : Json{}},
         {"balancings", rows}});
  }
  Json job;
  for (std::size_t i = 0; i < model.job.size(); ++i) {
    job.push_back(name_json(model.phases.front().balancings[i]));
    job.back()["jct_bound_s"] = json(model.job[i].bound);
    job.back()["predicted_jct_s"] = json(model.job[i].predicted);
  }
  Json multicasts = Json::array();
  for (const MulticastModel& each : model.multicasts) multicasts.push_back(json_of(scenario, each));
  document["what_if"] = {{"basis", "modelled"},
                         {"topology", json_of(scenario.topology)},
                         {"flowlet_bytes", json(scenario.flowlet)},
                         {"mtu_bytes", scenario.packets.payload_bytes},
                         {"header_bytes", scenario.packets.header_bytes},
                         {"phases", phases},
                         {"job", job},
                         {"multicast", multicasts},
                         {"notes", model.notes}};
}

}  // namespace fabscope
