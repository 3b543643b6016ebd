#include "analysis/hosts/links/routes.h"

#include <algorithm>

namespace fabscope::links {
namespace {

constexpr int labels_at_once = 16;
/// For each uplink of its leaf: so many labels from each NIC, and from all of them together. The
/// second leaves a sound uplink unseen once in ten million times.
constexpr int labels_of_nic = 3, labels_of_leaf = 16;

}  // namespace

Wiring Routes::first_look(Fabric& fabric, const Cabling& cabling) {
  std::vector<Nic> nics = fabric.nics();
  const auto count = static_cast<int>(nics.size());
  std::vector<Flow> flows;
  for (int from = 0; from < count; ++from) {
    int to = (from + 1) % count;
    while (nics[to].rail != nics[from].rail) to = (to + 1) % count;
    flows.push_back({from, to, 16'001});
  }
  return {std::move(nics), cabling, fabric.trace(flows)};
}

Routes::Routes(Fabric& fabric, const Cabling& cabling)
    : wiring{first_look(fabric, cabling)}, fabric_{fabric} {
  std::vector<Flow> flows;
  for (const Flow& pair : far_pairs(true)) {
    for (int i = 0; i < 4 && wiring.nics[pair.from].rail != wiring.nics[pair.to].rail; ++i)
      flows.push_back({pair.from, pair.to, next_label()});
  }
  const auto arrives = [](const Path& path) { return path.length != none; };
  are_rails_joined = flows.empty() || std::ranges::any_of(trace(flows), arrives);
}

std::vector<Flow> Routes::far_pairs(bool across_rails) const {
  std::map<int, std::map<std::string, std::vector<int>>> networks;
  for (const auto& [leaf, nics] : wiring.leaves) {
    for (const int nic : nics)
      networks[across_rails ? 0 : wiring.nics[nic].rail][leaf].push_back(nic);
  }
  std::vector<Flow> pairs;
  for (const auto& network : networks) {
    std::vector<const std::vector<int>*> leaves;
    leaves.reserve(network.second.size());
    for (const auto& entry : network.second) leaves.push_back(&entry.second);
    std::ranges::sort(leaves, {}, [](const auto* nics) { return nics->front(); });
    const std::size_t count = leaves.size();
    // Half the way round first, which leaves a pod, and then to each side, which stays in it.
    const std::size_t step = passes == 1 ? 0 : passes == 2 ? count - 2 : count / 2 - 1 + passes;
    const std::size_t shift = 1 + step % std::max<std::size_t>(count - 1, 1);
    for (std::size_t leaf = 0; count > 1 && leaf < count; ++leaf) {
      const std::vector<int>&own = *leaves[leaf], &other = *leaves[(leaf + shift) % count];
      for (std::size_t i = 0; i < std::max(own.size(), other.size()); ++i) {
        const int from = own[i % own.size()], to = other[(i + 1 + passes) % other.size()];
        // A host would deliver to itself without the fabric.
        if (wiring.nics[from].end.name != wiring.nics[to].end.name) pairs.push_back({from, to, 0});
      }
    }
  }
  return pairs;
}

std::vector<Path> Routes::trace(std::vector<Flow>& flows) {
  const auto length_of = [&](const Flow& flow) -> int& {
    return lengths_
        .try_emplace(std::minmax(wiring.leaf_of(flow.from), wiring.leaf_of(flow.to)), none)
        .first->second;
  };
  for (Flow& flow : flows) flow.hops = length_of(flow);
  traced += std::ssize(flows);
  std::vector<Path> paths = fabric_.trace(flows);
  for (std::size_t i = 0; i < flows.size(); ++i) {
    int& length = length_of(flows[i]);
    if (paths[i].length != none) length = std::min<unsigned>(length, paths[i].length);
  }
  for (std::size_t i = 0; i < flows.size(); ++i) {
    paths[i].length = flows[i].hops = length_of(flows[i]);
    if (paths[i].length != none && std::ssize(paths[i].hops) > paths[i].length)
      paths[i].hops.resize(paths[i].length);
  }
  return paths;
}

Route& Routes::add(Route route) {
  Route& kept = routes_.emplace_back(std::move(route));
  for (const int link : kept.uplinks) by_link_[link].push_back(&kept);
  for (const int link : {2 * kept.flow.from, 2 * kept.flow.to + 1}) by_link_[link].push_back(&kept);
  return kept;
}

void Routes::add_paths(const std::vector<Flow>& flows, const std::vector<Path>& paths) {
  for (std::size_t i = 0; i < flows.size(); ++i) {
    const Path& path = paths[i];
    std::vector<int> uplinks = wiring.links_of(flows[i], path);
    auto& [from_leaf, silent] = paths_and_silent[wiring.leaf_of(flows[i].from)];
    from_leaf += !path.hops.empty();
    silent += path.hops.size() == 1;
    // One route for each cable is kept for probes, which cannot share a flow's ports.
    const bool is_kept = !uplinks.empty() && fabric_.routes_by_label() &&
                         up_by.try_emplace(uplinks[0] / 2, flows[i]).second;
    if (is_kept || uplinks.empty() || std::ssize(path.hops) != path.length) continue;
    add({flows[i], std::move(uplinks)});
  }
}

void Routes::discover() {
  for (const auto& entry : wiring.leaves) {
    std::map<int, std::vector<int>> rails;
    for (const int nic : entry.second) rails[wiring.nics[nic].rail].push_back(nic);
    for (const auto& [rail, nics] : rails) {
      for (std::size_t i = 0; nics.size() > 1 && i < nics.size(); ++i) {
        const int to = nics[(i + 1 + passes % (nics.size() - 1)) % nics.size()];
        add({{nics[i], to, next_label()}}).way_back.emplace();
      }
    }
  }
  const std::vector<Flow> pairs = far_pairs(are_rails_joined);
  const int at_once = fabric_.routes_by_label() ? labels_at_once : 1;
  for (int labels = 0;; labels += at_once) {
    std::vector<Flow> flows;
    for (const Flow& pair : pairs) {
      const std::string& leaf = wiring.leaf_of(pair.from);
      const auto uplinks = std::ssize(wiring.uplinks[leaf]);
      const bool needs_more = at_once > 1 && labels < labels_of_leaf * uplinks &&
                              (labels < labels_of_nic * uplinks ||
                               paths_and_silent[leaf][0] < labels_of_leaf * (uplinks + 1));
      for (int i = 0; (labels == 0 || needs_more) && i < at_once; ++i)
        flows.push_back({pair.from, pair.to, next_label()});
    }
    if (flows.empty()) break;
    const std::vector<Path> paths = trace(flows);
    if (passes == 0 && labels == 0) wiring.learn_addressing(flows, paths);
    add_paths(flows, paths);
  }
  for (const Flow& pair : pairs)
    add({{pair.from, pair.to, next_label()}, {}, false}).way_back.emplace();
  ++passes;
}

bool Routes::trace_back(const std::vector<Route*>& routes) {
  std::vector<Route*> asked = routes;
  std::erase_if(asked, [](const Route* route) { return route->way_back.has_value(); });
  if (asked.empty()) return false;
  std::vector<Flow> flows;
  flows.reserve(asked.size());
  for (const Route* route : asked)
    flows.push_back({route->flow.to, route->flow.from, route->flow.label});
  const std::vector<Path> paths = trace(flows);
  for (std::size_t i = 0; i < asked.size(); ++i) {
    asked[i]->way_back = wiring.links_of(flows[i], paths[i]);
    asked[i]->is_way_back_silent = std::ssize(paths[i].hops) != paths[i].length;
  }
  return true;
}

}  // namespace fabscope::links
