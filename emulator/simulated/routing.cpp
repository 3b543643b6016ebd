// Which link a switch sends a packet on.
#include <fmt/format.h>

#include <utility>

#include "emulator/simulated/switches.h"

namespace fabscope::simulated {

/// Among `count` uplinks from `first` on. Routing avoids a link that is down at once.
template <typename Usable>
int Switches::choose_uplink(int tier, int node, std::size_t first, int count, const Packet& packet,
                            Usable usable) {
  const auto link_of = [&](int uplink) { return static_cast<int>(first) + 2 * uplink; };
  const auto load = [&](int uplink) {
    const Link& link = links_[link_of(uplink)];
    return !usable(uplink) ? INT64_MAX : link.queued + link.is_sending + link.is_paused;
  };
  const auto any = [&] { return static_cast<int>(random_.below(count)); };
  int chosen = 0;
  if (scenario_.balancing == PathChoice::flowlet) {
    if (std::ssize(flowlets_) <= packet.queue_pair) flowlets_.resize(packet.queue_pair + 1);
    FlowletPath& path = flowlets_[packet.queue_pair][tier];
    if (std::exchange(path.flowlet, packet.flowlet) != packet.flowlet) {
      const int start = path.uplink = any();
      for (int i = 1; i < count; ++i) {
        if (load((start + i) % count) < load(path.uplink)) path.uplink = (start + i) % count;
      }
    }
    chosen = path.uplink;
  } else if (scenario_.balancing == PathChoice::spray) {
    const int one = any(), other = any();
    chosen = load(other) < load(one) ? other : one;
  } else {
    const auto label = labels_.find(packet.queue_pair);
    Random hash{static_cast<std::int64_t>(scenario_.seed), node,
                label == labels_.end() ? packet.queue_pair : label->second};
    chosen = static_cast<int>(hash.below(count));
    if (const auto& favoured = nodes_[node].health.favours) {
      const int other = static_cast<int>((favoured->first + 1 + hash.below(count - 1)) % count);
      chosen = hash.fraction() < favoured->second ? favoured->first : other;
    }
    for (int tries = 0; !usable(chosen) && tries < 8; ++tries)
      chosen = static_cast<int>(hash.below(count));
  }
  for (int i = 0; i < count; ++i) {
    if (usable((chosen + i) % count)) return link_of((chosen + i) % count);
  }
  return -1;
}

int Switches::route_up_from_leaf(int leaf, Packet& packet) {
  if (packet.has_bounced) {
    const int spine = links_[packet.came_by].from;
    return static_cast<int>(topology_.leaf_link(
        leaf, nodes_[spine].health.detour ? nodes_[spine].health.detour->spine : 0));
  }
  const int target = leaf_of_[packet.destination];
  return choose_uplink(0, leaf_node(leaf), topology_.leaf_link(leaf, 0), topology_.spines, packet,
                       [&](int spine) {
                         return !links_[topology_.leaf_link(leaf, spine)].health.is_down &&
                                !links_[topology_.leaf_link(target, spine)].health.is_down;
                       });
}

/// `link` leads up from a switch.
void Switches::note_path(const Packet& packet, int link) {
  if (packet.has_bounced) return;
  if (std::ssize(paths_) <= packet.queue_pair) paths_.resize(packet.queue_pair + 1);
  std::vector<PathUse>& uses = paths_[packet.queue_pair];
  if (const auto above = link - static_cast<int>(topology_.first_link(2)); above >= 0) {
    uses.back().core = above / 2 % topology_.cores_per_spine;
    return;
  }
  const int spine = (link / 2 - topology_.ranks) % topology_.spines;
  if (uses.empty() || uses.back().spine != spine) uses.push_back({packet.destination, spine});
  uses.back().bytes += packet.bytes;
}

std::string Switches::paths(const std::function<int(int)>& sender_of) const {
  if (scenario_.balancing != PathChoice::ecmp) return "";
  std::string rows = "source,destination,bytes,spine,core\n";
  for (int queue_pair = 0; queue_pair < std::ssize(paths_); ++queue_pair) {
    for (const auto& [destination, spine, core, bytes] : paths_[queue_pair])
      rows +=
          fmt::format("{},{},{},{},{}\n", sender_of(queue_pair), destination, bytes, spine, core);
  }
  return rows;
}

std::vector<int> Switches::way_of(int queue_pair, int from, int to) {
  Packet packet{.queue_pair = queue_pair, .destination = to};
  std::vector<int> way{static_cast<int>(Topology::nic_link(from))};
  while (!is_nic(links_[way.back()].to)) {
    packet.came_by = way.back();
    const int next = route(links_[way.back()].to, packet);
    if (next < 0) break;
    way.push_back(next);
  }
  return way;
}

int Switches::route(int node, Packet& packet) {
  const int target = leaf_of_[packet.destination];
  if (node == leaf_node(target))
    return static_cast<int>(Topology::nic_link(packet.destination)) + 1;
  if (node < spine_node(0)) return route_up_from_leaf(node - leaf_node(0), packet);

  const int spines = topology_.spines, cores = topology_.cores_per_spine;
  const int number = node - spine_node(0);
  if (const int core = number - topology_.pods() * spines; core >= 0)
    return static_cast<int>(
               topology_.core_link(topology_.pod_of(target), core / cores, core % cores)) +
           1;
  const auto [pod, spine] = std::div(number, spines);
  if (pod != topology_.pod_of(target)) {
    return choose_uplink(1, node, topology_.core_link(pod, spine, 0), cores, packet,
                         [](int /*core*/) { return true; });
  }
  const auto& detour = nodes_[node].health.detour;
  const bool bounces =
      detour && !packet.has_bounced && target != detour->by && target != detour->other;
  packet.has_bounced |= bounces;
  return static_cast<int>(topology_.leaf_link(bounces ? detour->by : target, spine)) + 1;
}

}  // namespace fabscope::simulated
