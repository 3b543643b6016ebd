#include "analysis/hosts/links/wiring.h"

#include <algorithm>

#include "workloads/input/text.h"

namespace fabscope::links {
namespace {

int last_octet(const std::string& address) {
  return std::stoi(address.substr(address.rfind('.') + 1));
}

}  // namespace

Wiring::Wiring(std::vector<Nic> all, const Cabling& cabling, const std::vector<Path>& firsts)
    : nics{std::move(all)}, has_cabling{!cabling.empty()} {
  std::map<Plug, std::pair<End, double>> planned;
  for (const auto& [ends, rate] : cabling) {
    for (const int side : {0, 1}) planned[plug_of(ends[side])] = {ends[1 - side], rate};
  }
  for (std::size_t i = 0; i < nics.size(); ++i) {
    Nic& nic = nics[i];
    Cable& cable = cables.emplace_back(Cable{{nic.end, nic.neighbour}, nic.line_rate});
    End& found = cable.ends[1];
    const End first = firsts[i].hops.empty() ? End{} : firsts[i].hops[0].end;
    if (found.name.empty() && !first.name.empty()) found = nic.neighbour = first;
    for (const std::string& port : {nic.end.port, nic.interface}) {
      const auto entry = planned.find(plug_of({nic.end.name, port}));
      if (entry == planned.end()) continue;
      const auto& [meant, rate] = entry->second;
      cable.is_planned = true;
      if (found.name.empty()) found = meant;
      if (plug_of(found) != plug_of(meant)) cable.planned = meant;
      if (nic.port_rate > 0 && nic.port_rate < 0.99 * rate) cable.planned_rate = rate;
      if (rate <= nic.line_rate || nic.line_rate == 0 || cable.planned_rate > 0) continue;
      nic.predicted_rate *= rate / nic.line_rate;
      cable.rate = nic.line_rate = rate;
    }
    if (const auto entry = planned.find(plug_of(found));
        !cable.is_planned && entry != planned.end())
      cable.other_nic = entry->second.first;
    if (found.name.empty()) found.name = first.address;
    leaves[found.name].push_back(static_cast<int>(i));
  }
  std::set<std::string> switches;
  for (const auto& entry : leaves) switches.insert(short_name(entry.first));
  // A host that is not tested is known by its NICs' names.
  std::set<std::string> hosts, ports;
  std::set<Plug> plugs;
  for (const Cable& cable : cables) {
    hosts.insert(short_name(cable.ends[0].name));
    plugs.insert(plug_of(cable.ends[1]));
  }
  for (const Nic& nic : nics) ports.insert({folded(nic.end.port), folded(nic.interface)});
  std::ranges::copy_if(cabling, std::back_inserter(between_switches_), [&](const auto& each) {
    return std::ranges::none_of(each.ends, [&](const End& end) {
      return hosts.contains(short_name(end.name)) || ports.contains(folded(end.port)) ||
             plugs.contains(plug_of(end));
    });
  });
  for (PlannedCable& each : between_switches_) {
    if (switches.contains(short_name(each.ends[1].name))) std::swap(each.ends[0], each.ends[1]);
  }
}

void Wiring::learn_addressing(const std::vector<Flow>& flows, const std::vector<Path>& paths) {
  std::map<std::string, std::set<std::string>> leaves_below;
  bool has_names = false;
  for (std::size_t i = 0; i < flows.size(); ++i) {
    for (std::size_t hop = 1; hop < paths[i].hops.size(); ++hop) {
      const End& end = paths[i].hops[hop].end;
      if (end.address.empty()) {
        has_names = true;
        continue;
      }
      if (hop == 1) leaves_below[end.address].insert(leaf_of(flows[i].from));
      // A /30 has hosts only at 1 and 2.
      has_point_to_point_31_ |= (last_octet(end.address) + 1) % 4 < 2;
    }
  }
  has_port_addresses_ =
      !leaves_below.empty() &&
      std::ranges::all_of(leaves_below, [](const auto& each) { return each.second.size() == 1; });
  for (const PlannedCable& cable : between_switches_) {
    const auto& [lower, upper] = cable.ends;
    if (!lower.address.empty() && !upper.address.empty())
      has_point_to_point_31_ |= (last_octet(lower.address) ^ last_octet(upper.address)) == 1;
  }
  for (const PlannedCable& cable : between_switches_) {
    const auto& [lower, upper] = cable.ends;
    if (has_names || !upper.address.empty()) {
      add_planned(cable);
    } else {
      nameless_uplinks[short_name(lower.name)].insert(short_name(upper.name) + "\n" +
                                                      (has_port_addresses_ ? upper.port : ""));
    }
  }
}

void Wiring::add_planned(PlannedCable cable) {
  for (const End& end : cable.ends) {
    if (!end.address.empty()) switch_at_[end.address] = end.name;
  }
  if (has_port_addresses_) cable.ends[0].address = other_address(cable.ends[1].address);
  // The same switch has one name in all cables: that by LLDP.
  for (const auto& entry : leaves) {
    if (short_name(entry.first) == short_name(cable.ends[0].name)) cable.ends[0].name = entry.first;
  }
  Cable& added = cables[link_between(cable.ends) / 2];
  added.rate += cable.rate;  // Parallel cables that no probe tells apart are tested as one.
  added.is_planned = true;
}

std::string Wiring::other_address(const std::string& address) const {
  return address.substr(0, address.rfind('.') + 1) +
         std::to_string(last_octet(address) ^ (has_point_to_point_31_ ? 1 : 3));
}

std::string Wiring::key_of(const End& end) const {
  return has_port_addresses_
             ? end.address
             : short_name(end.name) + "\n" + (switch_at_.empty() ? folded(end.port) : "");
}

int Wiring::link_between(std::array<End, 2> ends) {
  const auto [entry, is_new] =
      links_.try_emplace({key_of(ends[0]), key_of(ends[1])}, 2 * cables.size());
  if (!is_new) return entry->second;
  const bool leads_down = leaves.contains(ends[1].name) && !leaves.contains(ends[0].name);
  entry->second += leads_down;
  links_[{key_of(ends[1]), key_of(ends[0])}] = entry->second ^ 1;
  if (leads_down) std::swap(ends[0], ends[1]);
  cables.push_back({std::move(ends)});
  return entry->second;
}

std::vector<int> Wiring::links_of(const Flow& flow, const Path& path) {
  std::vector<int> links;
  std::string previous = leaf_of(flow.from);
  for (int hop = 1; hop < std::ssize(path.hops); ++hop) {
    End from{previous, path.hops[hop].previous_port}, to = path.hops[hop].end;
    if (has_port_addresses_) from.address = other_address(to.address);
    if (has_port_addresses_ && hop > 1) from.name = from.address;
    if (hop + 1 == path.length) to.name = leaf_of(flow.to);
    if (const auto known = switch_at_.find(to.address); to.name.empty())
      to.name = known == switch_at_.end() ? to.address : known->second;
    previous = to.name;
    const int link = links.emplace_back(link_between({std::move(from), std::move(to)}));
    Cable& cable = cables[link / 2];
    cable.is_seen[link % 2] = true;
    if (hop > 1) continue;
    uplinks[leaf_of(flow.from)].insert(link / 2);
    if (cable.is_planned && !nics[flow.from].neighbour.name.empty() &&
        cable.ends[0].name != leaf_of(flow.from))
      std::tie(cable.planned, cable.found_at) = std::pair{cable.ends[0], leaf_of(flow.from)};
  }
  return links;
}

}  // namespace fabscope::links
