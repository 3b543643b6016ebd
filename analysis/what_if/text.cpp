#include <fmt/format.h>

#include "analysis/render/format.h"
#include "analysis/render/table.h"
#include "analysis/what_if/model.h"

namespace fabscope {
namespace {

using namespace what_if;

std::string describe(const Topology& topology) {
  const auto uplinks = [&](int count, int tier, double downward) {
    const double capacity = topology.capacity[tier];
    const auto rate = topology.line_rate;
    return fmt::format("{}{} ({:.3g}:1)", counted(count, "uplink"),
                       rate ? " of " + to_text(BitRate{rate->bits_per_s * capacity}) : "",
                       downward / (count * capacity));
  };
  std::string text = fmt::format(
      "A {} of {} tiers{}, with {} to a host and {} {}. A leaf has {}{} and {}.",
      topology.is_rail ? "rail-optimized fabric" : "Clos", topology.tiers(),
      topology.has_pxn ? " and PXN" : "", counted(topology.ranks_per_host, "rank"), topology.leaves,
      topology.leaves == 1 ? "leaf" : "leaves", counted(topology.ranks_per_leaf, "NIC"),
      topology.line_rate ? " of " + to_text(*topology.line_rate) : "",
      uplinks(topology.spines, 1, topology.ranks_per_leaf));
  if (topology.tiers() == 3) {
    text += fmt::format(
        " They are in {}, whose spines have {}.", counted(topology.pods(), "pod"),
        uplinks(topology.cores_per_spine, 2, topology.leaves_per_pod * topology.capacity[1]));
  }
  return wrapped("  ", text);
}

std::string name_of(const Balancing& balancing, const Scenario& scenario) {
  if (balancing.queue_pairs) return "ECMP, " + counted(*balancing.queue_pairs, "QP");
  if (balancing.name == "flowlet") return "flowlets, " + to_text(scenario.flowlet);
  return balancing.name == "given" ? "given paths" : "packet spray";
}

std::string describe(const Scenario& scenario, const PhaseModel& phase) {
  const Topology& topology = scenario.topology;
  Table table{1};
  const bool is_predicted = phase.balancings.back().predicted.has_value();
  std::vector<std::string> titles{""};
  for (int tier = 1; tier < topology.tiers(); ++tier) {
    table.add_banner(titles.size(), titles.size() + 1, tier_names[tier]);
    titles.insert(titles.end(), {"max (MB)", "MMR"});
  }
  titles.insert(titles.end(),
                {"bisection", is_predicted ? "predicted (s)" : "busiest link (s)", ""});
  table.add_row(titles);
  for (const Balancing& balancing : phase.balancings) {
    std::vector<std::string> cells{name_of(balancing, scenario)};
    for (int tier = 1; tier < topology.tiers(); ++tier) {
      const TierLoad& load = balancing.tiers[tier];
      cells.insert(cells.end(), {figure(load.max_bytes / 1e6), figure(load.mmr())});
    }
    cells.insert(cells.end(),
                 {percent(phase.bisection_use(balancing)),
                  in_units(is_predicted ? balancing.predicted : balancing.link_time, 1),
                  balancing.is_chosen ? "as described" : ""});
    table.add_row(std::move(cells));
  }
  const TierLoad& nics = phase.balancings.back().tiers[0];
  return "\n" +
         wrapped("", fmt::format(
                         "Modelled link loads of {}. The busiest NIC has {} MB, at an MMR of {}",
                         phase.name.empty() ? "the traffic outside phases" : phase.name,
                         figure(nics.max_bytes / 1e6), figure(nics.mmr()))) +
         table.render();
}

std::string describe_job(const Model& model) {
  if (model.job.empty() || !model.job.front().predicted || model.phases.size() < 2) return "";
  Table table{1};
  for (std::size_t i = 0; i < model.job.size(); ++i) {
    table.add_row({name_of(model.phases.front().balancings[i], model.scenario),
                   in_units(model.job[i].predicted, 1)});
  }
  return "\nPredicted JCT of the whole job (s)\n" + table.render();
}

std::string describe(const Scenario& scenario, const MulticastModel& multicast) {
  const int tiers = scenario.topology.tiers();
  Table table{1};
  std::vector<std::string> titles{"", "sets"};
  std::vector<std::string> unicast{"unicast, as sent", absent};
  for (int tier = 0; tier < tiers; ++tier) {
    table.add_banner(titles.size(), titles.size() + 2, tier_names[tier]);
    titles.insert(titles.end(), {"MB", "BIER", "saved"});
    unicast.insert(
        unicast.end(),
        {figure(multicast.unicast_wire_bytes(tier, scenario.packets) / 1e6), absent, absent});
  }
  table.add_row(titles);
  table.add_row(unicast);
  for (const Encoding& encoding : multicast.encodings) {
    std::vector<std::string> cells{fmt::format("{}-bit string", encoding.bitstring_length),
                                   fmt::to_string(encoding.sets)};
    if (encoding.bitstring_length == 0)
      cells = {fmt::format("list of up to {}", scenario.packets.list_length), absent};
    for (int tier = 0; tier < tiers; ++tier) {
      const double before = multicast.unicast_wire_bytes(tier, scenario.packets);
      const double wire = MulticastModel::wire_bytes(encoding, tier, scenario.packets);
      const double headers =
          encoding.tiers[tier][0].bier_bytes + encoding.tiers[tier][1].bier_bytes;
      cells.insert(cells.end(), {figure(wire / 1e6), wire > 0 ? percent(headers / wire) : absent,
                                 before > 0 ? percent(1 - wire / before) : absent});
    }
    table.add_row(std::move(cells));
  }
  const std::string sample = multicast.sampled_share < 1 ? ", from a sample of the tokens" : "";
  return "\n" +
         wrapped("",
                 fmt::format("Modelled multicast of {}'s {} ({}){}: all bytes on each tier, and "
                             "the share of BIER's headers",
                             multicast.phase, multicast.collective, multicast.group, sample)) +
         table.render();
}

}  // namespace

std::string describe_what_if(const Report& report) {
  if (!report.what_if.model) return "";
  const Model& model = *report.what_if.model;
  std::string text = "\nWhat-if (modelled, not measured)\n" + describe(model.scenario.topology);
  for (const std::string& note : model.notes) text += wrapped("  ", note);
  for (const PhaseModel& phase : model.phases) text += describe(model.scenario, phase);
  text += describe_job(model);
  for (const MulticastModel& multicast : model.multicasts)
    text += describe(model.scenario, multicast);
  return text;
}

}  // namespace fabscope
