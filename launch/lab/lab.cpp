#include "launch/lab/lab.h"

#include <fmt/format.h>
#include <sched.h>

#include <fstream>

#include "launch/lab/namespaces.h"
#include "plugin/health/net_devices.h"
#include "workloads/input/input_error.h"

namespace fabscope {
namespace {

using lab::configure;

/// Headers then take 0.7% of the line rate, where at 1500 they would take 4.4%.
constexpr int mtu = 9000;

// 198.18.0.0/15 is set aside for benchmarks. The NICs are in its lower half, and uplinks and
// management ports in the upper.
constexpr const char* management_gateway = "198.19.129.254";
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

/// With no IPv6 address, an interface sends nothing of its own accord.
std::string bring_up(const std::string& name, const std::string& settings = "") {
  return fmt::format("link set {0} addrgenmode none\nlink set {0} {1} up\n", name, settings);
}

std::string bridge(const std::string& name) {
  return fmt::format("link add {} mtu {} type bridge mcast_snooping 0\n", name, mtu) +
         bring_up(name);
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
  // As a switch does, it answers an expired probe from the port that took it. It answers all.
  lab::set_ipv4(space, "icmp_errors_use_inbound_ifaddr", "1");
  lab::set_ipv4(space, "icmp_ratemask", "0");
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

Lab::Lab(int ranks, BitRate rate, std::optional<lab::LeafSpine> shape, bool single_packets,
         int ranks_per_host)
    : rails_{ranks_per_host}, shape_{shape} {
  isolate_network();
  const int leaves = shape ? shape->leaves : 1;
  for (int leaf = 0; leaf < leaves; ++leaf) {
    switches_.push_back(
        {fmt::format("leaf{}", leaf), leaf == 0 ? lab::own_namespace() : lab::new_namespace()});
    if (shape) make_router(switches_.back().space);
  }
  while (std::ssize(links_) < ranks) add_host(rate, single_packets || shape);
  for (int spine = 0; shape && spine < shape->spines; ++spine) {
    add_spine(spine, shape->uplink_rate(rate));
  }
  for (int leaf = 0; leaf < leaves; ++leaf) set_up_leaf(leaf);
}

void Lab::add_host(BitRate rate, bool single_packets) {
  const Node& host =
      hosts_.emplace_back(Node{fmt::format("host{}", hosts_.size()), lab::new_namespace()});
  // Two NICs on one leaf must each answer for their own address alone.
  lab::set_ipv4(host.space, "conf/all/arp_ignore", "1");
  lab::set_ipv4(host.space, "conf/all/arp_announce", "2");
  std::string batch = "link set lo up\n";
  std::string shapers;
  for (int rail = 0; rail < rails_; ++rail) {
    const auto rank = static_cast<int>(links_.size());
    const Node& leaf = switches_[shape_ ? shape_->leaf_of(rank) : 0];
    const Link& link = links_.emplace_back(
        Link{{&host, fmt::format("rail{}", rail)},
             {&leaf, fmt::format("port{}", shape_ ? shape_->plug_of(rank) : rank)},
             rate});
    batch += cable(link.lower, link.upper, links_.size());
    batch += fmt::format("address add {}/{} dev rail{}\n", address(rank), shape_ ? 24 : 23, rail);
    batch += bring_up(link.lower.name, single_packets ? "gso_max_segs 1" : "") + routes_of(rank);
    shapers += shaper(link.lower.name, rate);
  }
  if (rails_ > 1) batch += add_management_port(host);
  configure(host.space, "ip", batch);
  configure(host.space, "tc", shapers);
}

/// As on a real host with rails, a packet leaves by the NIC whose address it bears.
std::string Lab::routes_of(int rank) const {
  const int rail = rank % rails_;
  const std::string way =
      shape_ ? fmt::format("via {} dev rail{}", gateway(shape_->leaf_of(rank)), rail) : "";
  std::string routes = shape_ && rail == 0 ? fmt::format("route add 198.18.0.0/16 {}\n", way) : "";
  if (rails_ == 1) return routes;
  const std::string subnet = shape_ ? fmt::format("198.18.{}.0/24", shape_->leaf_of(rank))
                                    : fmt::format("198.18.{}.0/23", 2 * rail);
  return routes + fmt::format(
                      "rule add from {1} table {0}\nroute add {2} dev rail{3} table {0}\n"
                      "route add {4} table {0}\n",
                      100 + rail, address(rank), subnet, rail,
                      shape_ ? "default " + way : "unreachable default");
}

std::string Lab::add_management_port(const Node& host) {
  const std::size_t number = management_links_.size();
  const Link& link = management_links_.emplace_back(
      Link{{&host, "mgmt0"}, {&switches_.front(), fmt::format("mgmt{}", number)}, {0}});
  constexpr std::size_t after_other_cables = 1000;
  return cable(link.lower, link.upper, after_other_cables + number) +
         fmt::format("address add 198.19.128.{}/23 dev mgmt0\n", number + 1) + bring_up("mgmt0") +
         fmt::format("route add default via {}\n", management_gateway);
}

void Lab::set_up_leaf(int leaf) const {
  const Node& node = switches_[leaf];
  const int bridges = shape_ ? 1 : rails_;
  std::string ports;
  std::string shapers;
  for (int each = 0; each < bridges; ++each) ports += bridge(fmt::format("br{}", each));
  for (int number = 0; const Link& link : links_) {
    const int rail = number++ % bridges;
    if (link.lower.node == &node) shapers += shaper(link.lower.name, link.rate);
    if (link.upper.node != &node) continue;
    ports += bring_up(link.upper.name, fmt::format("master br{}", rail));
    shapers += shaper(link.upper.name, link.rate);
  }
  if (leaf == 0 && rails_ > 1) {
    ports += bridge("management");
    for (const Link& link : management_links_)
      ports += bring_up(link.upper.name, "master management");
  }
  configure(node.space, "ip", ports);
  configure(node.space, "tc", shapers);
  if (shape_) route_leaf(leaf);
}

Bytes Lab::management_bytes() const {
  const lab::Visit visit{switches_.front().space};
  const auto devices = plugin::kernel_net_devices();
  Bytes sent{0};
  for (const Link& link : management_links_) {
    sent.count += devices->link(link.upper.name).value().statistics.value().rx_bytes;
  }
  return sent;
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
  return links_.at(hosts_.size() * rails_ +
                   static_cast<std::size_t>(spine * shape_->leaves + leaf));
}

std::string Lab::address(int rank) const {
  const int number = 512 * (rank % rails_) + rank / rails_ + 1;
  if (!shape_) return fmt::format("198.18.{}.{}", number / 256, number % 256);
  return fmt::format("198.18.{}.{}", shape_->leaf_of(rank), shape_->place_on_leaf(rank) + 1);
}

links::Cabling Lab::cabling() const {
  links::Cabling all;
  for (const Link& link : links_)
    all.push_back(
        {{{{link.lower.node->name, link.lower.name}, {link.upper.node->name, link.upper.name}}},
         link.rate.bits_per_s});
  if (!shape_) return all;
  for (const auto& [rank, plug] : shape_->swapped)
    all[plug].ends[1] = {links_[rank].upper.node->name, links_[rank].upper.name};
  for (int leaf = 0; leaf < shape_->leaves; ++leaf) {
    for (int spine = 0; spine < shape_->spines; ++spine) {
      auto& ends =
          all[hosts_.size() * rails_ + static_cast<std::size_t>(spine * shape_->leaves + leaf)]
              .ends;
      std::tie(ends[0].address, ends[1].address) =
          std::pair{leaf_end(leaf, spine), spine_end(leaf, spine)};
    }
  }
  return all;
}

std::vector<std::string> Lab::namespaces() const {
  std::vector<std::string> paths;
  for (const Node& host : hosts_) paths.insert(paths.end(), rails_, lab::path_of(host.space));
  return paths;
}

}  // namespace fabscope
