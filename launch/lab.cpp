#include "launch/lab.h"

#include <fmt/format.h>
#include <sched.h>

#include <fstream>

#include "launch/lab/namespaces.h"
#include "workloads/input_error.h"

namespace fabscope {
namespace {

using lab::configure;

/// Headers then take 0.7% of the line rate, where at 1500 they would take 4.4%.
constexpr int mtu = 9000;

// 198.18.0.0/15 is set aside for benchmarks. Ranks are in its lower half, and uplinks in the upper.
std::string gateway(int leaf) { return fmt::format("198.18.{}.254", leaf); }
std::string leaf_end(int leaf, int spine) { return fmt::format("198.19.{}.{}", leaf, 2 * spine); }
std::string spine_end(int leaf, int spine) {
  return fmt::format("198.19.{}.{}", leaf, 2 * spine + 1);
}

/// The queue holds what several senders have in flight to one receiver; a short one halves
/// AllToAll.
std::string shaper(const std::string& device, BitRate rate) {
  return fmt::format("qdisc replace dev {} root tbf rate {:.0f}bit burst {} limit 8m\n", device,
                     rate.bits_per_s, Lab::burst.count);
}

/// The command that makes the `number`th link from one of its ends. If the two had the same index,
/// the kernel would take up to a second to notice the carrier.
std::string cable(const Lab::Port& own, const Lab::Port& other, std::size_t number) {
  return fmt::format(
      "link add {0} index {1} mtu {2} type veth peer name {3} index {4} mtu {2} netns {5}\n",
      own.name, 100 + 2 * number, mtu, other.name, 101 + 2 * number,
      lab::path_of(other.node->space));
}

void make_router(const Descriptor& space) {
  // Policy 3 hashes the chosen fields, here the 5-tuple, and not what the sending socket suggests.
  if (!lab::set_ipv4(space, "ip_forward", "1") ||
      !lab::set_ipv4(space, "conf/all/rp_filter", "0") ||
      !lab::set_ipv4(space, "conf/default/rp_filter", "0") ||
      !lab::set_ipv4(space, "fib_multipath_hash_fields", "0x37") ||
      !lab::set_ipv4(space, "fib_multipath_hash_policy", "3")) {
    throw InputError{
        "--leaf-spine: cannot set up ECMP. It needs Linux 5.14 or later with multipath routing, "
        "and a writable /proc/sys/net."};
  }
}

}  // namespace

void isolate_network() {
  if (::unshare(CLONE_NEWNET) != 0) {
    const uid_t user = ::geteuid();
    const gid_t group = ::getegid();
    if (::unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) lab::refuse_namespace();
    std::ofstream{"/proc/self/setgroups"} << "deny";
    std::ofstream{"/proc/self/uid_map"} << "0 " << user << " 1";
    std::ofstream{"/proc/self/gid_map"} << "0 " << group << " 1";
  }
  configure(lab::own_namespace(), "ip", "link set lo up\n");
}

Lab::Lab(int ranks, BitRate rate, std::optional<lab::LeafSpine> shape, bool single_packets)
    : shape_{shape} {
  isolate_network();
  const int leaves = shape ? shape->leaves : 1;
  for (int leaf = 0; leaf < leaves; ++leaf) {
    switches_.push_back(
        {fmt::format("leaf{}", leaf), leaf == 0 ? lab::own_namespace() : lab::new_namespace()});
    if (shape) make_router(switches_.back().space);
  }
  for (int rank = 0; rank < ranks; ++rank) add_rank(rank, rate, single_packets || shape);
  for (int spine = 0; shape && spine < shape->spines; ++spine) {
    add_spine(spine, shape->uplink_rate(rate));
  }
  for (int leaf = 0; leaf < leaves; ++leaf) {
    const Node& node = switches_[leaf];
    std::string ports = fmt::format("link add br0 mtu {} up type bridge\n", mtu);
    std::string shapers;
    for (const Link& link : links_) {
      if (link.lower.node == &node) shapers += shaper(link.lower.name, link.rate);
      if (link.upper.node != &node) continue;
      ports += fmt::format("link set {} master br0 up\n", link.upper.name);
      shapers += shaper(link.upper.name, link.rate);
    }
    configure(node.space, "ip", ports);
    configure(node.space, "tc", shapers);
    if (shape) route_leaf(leaf);
  }
}

void Lab::add_rank(int rank, BitRate rate, bool single_packets) {
  const int leaf = shape_ ? shape_->leaf_of(rank) : 0;
  const Node& node = ranks_.emplace_back(Node{fmt::format("rank{}", rank), lab::new_namespace()});
  const Link& link = links_.emplace_back(
      Link{{&node, "lab0"}, {&switches_[leaf], fmt::format("port{}", rank)}, rate});
  std::string batch = "link set lo up\n" + cable(link.lower, link.upper, links_.size());
  batch += fmt::format("address add {}/{} dev lab0\nlink set lab0 up{}\n", address(rank),
                       shape_ ? 24 : 16, single_packets ? " gso_max_segs 1" : "");
  if (shape_) batch += fmt::format("route add default via {}\n", gateway(leaf));
  configure(node.space, "ip", batch);
  configure(node.space, "tc", shaper("lab0", rate));
}

void Lab::add_spine(int spine, BitRate rate) {
  const Node& node =
      switches_.emplace_back(Node{fmt::format("spine{}", spine), lab::new_namespace()});
  make_router(node.space);
  std::string batch;
  std::string shapers;
  for (int leaf = 0; leaf < shape_->leaves; ++leaf) {
    const Link& link = links_.emplace_back(Link{{&switches_[leaf], fmt::format("up{}", spine)},
                                                {&node, fmt::format("down{}", leaf)},
                                                rate});
    batch += cable(link.upper, link.lower, links_.size());
    batch += fmt::format(
        "address add {1}/31 dev {0}\nlink set {0} up\nroute add 198.18.{2}.0/24 via {3}\n",
        link.upper.name, spine_end(leaf, spine), leaf, leaf_end(leaf, spine));
    shapers += shaper(link.upper.name, rate);
  }
  configure(node.space, "ip", batch);
  configure(node.space, "tc", shapers);
}

void Lab::route_leaf(int leaf) const {
  std::string batch = fmt::format("address add {}/24 dev br0\n", gateway(leaf));
  for (int spine = 0; spine < shape_->spines; ++spine) {
    batch += fmt::format("address add {1}/31 dev {0}\nlink set {0} up\n",
                         uplink(leaf, spine).lower.name, leaf_end(leaf, spine));
  }
  configure(switches_[leaf].space, "ip", batch);
  set_weights(leaf, std::vector<int>(shape_->spines, 1));
}

void Lab::set_weights(int leaf, const std::vector<int>& weights) const {
  std::string route = "route replace 198.18.0.0/16";
  for (int spine = 0; spine < shape_->spines; ++spine) {
    if (weights[spine] == 0) continue;
    route += fmt::format(" nexthop via {} weight {}", spine_end(leaf, spine), weights[spine]);
  }
  configure(switches_[leaf].space, "ip", route + '\n');
}

void Lab::set_rate(const Port& port, BitRate rate) {
  configure(port.node->space, "tc", shaper(port.name, rate));
}

const Lab::Link& Lab::uplink(int leaf, int spine) const {
  return links_.at(ranks_.size() + static_cast<std::size_t>(spine * shape_->leaves + leaf));
}

std::string Lab::address(int rank) const {
  if (!shape_) return fmt::format("198.18.{}.{}", (rank + 1) / 256, (rank + 1) % 256);
  return fmt::format("198.18.{}.{}", shape_->leaf_of(rank), shape_->place_on_leaf(rank) + 1);
}

std::vector<std::string> Lab::namespaces() const {
  std::vector<std::string> paths;
  paths.reserve(ranks_.size());
  for (const Node& rank : ranks_) paths.push_back(lab::path_of(rank.space));
  return paths;
}

}  // namespace fabscope
