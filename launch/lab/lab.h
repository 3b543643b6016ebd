#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "analysis/hosts/links/cabling.h"
#include "launch/lab/leaf_spine.h"
#include "plugin/os/descriptor.h"

namespace fabscope {

/// Moves this process, which must have one thread, into a new network namespace with only loopback
/// up. Without the right to do so it first becomes root in a user namespace. Throws InputError if
/// the machine allows neither.
void isolate_network();

/// A network namespace per host, with a NIC for each of its ranks. A link that is shaped in both
/// directions joins the NIC to a switch: its rail's own bridge, or a leaf that routes to the other
/// leaves over spines. Hosts of several ranks also have a management port, with the default route.
/// This process moves into the first switch's namespace. The namespaces have no names: they go
/// with the last process that holds them, however it ends, so nothing is left to clean up.
class Lab {
 public:
  static constexpr int max_ranks = 256;
  static constexpr int max_rails = 16;
  /// What the token bucket lets through at once. A smaller one costs throughput.
  static constexpr Bytes burst{256 << 10};

  struct Node {
    std::string name;
    Descriptor space;
  };

  struct Port {
    const Node* node;
    std::string name;
  };

  struct Link {
    Port lower;  ///< The rank's end, or on an uplink the leaf's.
    Port upper;
    BitRate rate;
  };

  /// With `single_packets` the ranks send no batches of segments, which a switch would count, and
  /// drop, as one packet. That costs CPU time. A leaf-spine lab always has them.
  Lab(int ranks, BitRate rate, std::optional<lab::LeafSpine> shape = std::nullopt,
      bool single_packets = false, int ranks_per_host = 1);

  /// A file for `setns` per rank, good while this object lives.
  [[nodiscard]] std::vector<std::string> namespaces() const;

  [[nodiscard]] const std::optional<lab::LeafSpine>& shape() const { return shape_; }
  [[nodiscard]] const std::deque<Node>& hosts() const { return hosts_; }
  /// As it was meant to be, with no cables swapped.
  [[nodiscard]] links::Cabling cabling() const;
  /// The leaves and then the spines.
  [[nodiscard]] const std::deque<Node>& switches() const { return switches_; }
  /// The ranks' links, and then the uplinks.
  [[nodiscard]] const std::vector<Link>& links() const { return links_; }
  /// Each host's, which is not shaped.
  [[nodiscard]] const std::vector<Link>& management_links() const { return management_links_; }
  [[nodiscard]] Bytes management_bytes() const;
  [[nodiscard]] const Link& uplink(int leaf, int spine) const;
  [[nodiscard]] std::string address(int rank) const;

  /// Sets the rate at which a port sends.
  static void set_rate(const Port& port, BitRate rate);
  /// Sets each spine's share of the hash values of a leaf's flows, with weights from 0 to 256.
  void set_weights(int leaf, const std::vector<int>& weights) const;

 private:
  void add_host(BitRate rate, bool single_packets);
  [[nodiscard]] std::string routes_of(int rank) const;
  std::string add_management_port(const Node& host);
  void set_up_leaf(int leaf) const;
  void add_spine(int spine, BitRate rate);
  void route_leaf(int leaf) const;

  int rails_;
  std::optional<lab::LeafSpine> shape_;
  std::deque<Node> hosts_;
  std::deque<Node> switches_;
  std::vector<Link> links_;
  std::vector<Link> management_links_;
};

}  // namespace fabscope
