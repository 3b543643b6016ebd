// A small network that forwards BIER packets one at a time, as section 6.5 of RFC 8279 has it. It
// shares no code with the model, and finds its routes by searching its own graph.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <vector>

namespace fabscope::testing {

class BierNetwork {
 public:
  /// Packets, payload bytes and BIER's header bytes.
  using Counts = std::array<std::int64_t, 3>;

  /// NIC n, whose BFR-id is n + 1, is on leaf n / `per_leaf`.
  BierNetwork(int nics, int per_leaf, int per_pod, int spines, int cores) {
    for (int nic = 0; nic < nics; ++nic) {
      const int leaf = nic / per_leaf;
      join({0, nic}, {1, leaf});
      for (int spine = 0; spine < spines; ++spine) {
        const Node up{2, leaf / per_pod * spines + spine};
        join({1, leaf}, up);
        for (int core = 0; core < cores; ++core) join(up, {3, spine * cores + core});
      }
    }
    for (int nic = 0; nic < nics; ++nic) find_routes(nic);
  }

  /// With a `bitstring_length` of 0, a packet lists up to `list_length` identifiers.
  void send(int source, const std::set<int>& receivers, std::int64_t bytes, std::int64_t mtu,
            int bitstring_length, int list_length) {
    std::map<int, std::set<int>> sets;
    int listed = 0;
    for (const int nic : receivers) {
      sets[bitstring_length > 0 ? nic / bitstring_length : listed++ / list_length].insert(nic);
    }
    for (; bytes > 0; bytes -= mtu) {
      for (const auto& [identifier, bits] : sets) {
        const std::int64_t words =
            bitstring_length > 0 ? bitstring_length / 32 : (std::ssize(bits) + 1) / 2;
        forward({0, source}, bits, {1, std::min(bytes, mtu), 4 * (3 + words)});
      }
    }
  }

  /// By tier, and whether the link leads down.
  std::map<std::pair<int, bool>, Counts> carried;

 private:
  using Node = std::pair<int, int>;  ///< Level and number.

  void join(Node one, Node other) {
    neighbours_[one].insert(other);
    neighbours_[other].insert(one);
  }

  /// Of the shortest ways, the one through the first neighbour.
  void find_routes(int nic) {
    std::map<Node, int> hops{{{0, nic}, 0}};
    for (std::deque<Node> open{{0, nic}}; !open.empty(); open.pop_front()) {
      for (const Node& next : neighbours_[open.front()]) {
        if (hops.emplace(next, hops[open.front()] + 1).second) open.push_back(next);
      }
    }
    for (const auto& [node, neighbours] : neighbours_) {
      for (const Node& next : neighbours) {
        if (hops[next] < hops[node]) next_hop_.emplace(std::pair{node, nic}, next);
      }
    }
  }

  void forward(Node at, std::set<int> bits, const Counts& packet) {
    if (at.first == 0) bits.erase(at.second);
    while (!bits.empty()) {
      const Node next = next_hop_.at({at, *bits.begin()});
      std::set<int> copy = bits;
      std::erase_if(copy, [&](int nic) { return next_hop_.at({at, nic}) != next; });
      std::erase_if(bits, [&](int nic) { return copy.contains(nic); });
      Counts& counts = carried[{std::min(at.first, next.first), next.first < at.first}];
      for (std::size_t i = 0; i < counts.size(); ++i) counts[i] += packet[i];
      forward(next, copy, packet);
    }
  }

  std::map<Node, std::set<Node>> neighbours_;
  std::map<std::pair<Node, int>, Node> next_hop_;
};

}  // namespace fabscope::testing
