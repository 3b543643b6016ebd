#include "launch/lab/telemetry.h"

#include <fmt/format.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>

#include <map>

#include "launch/lab/namespaces.h"
#include "plugin/os/clock.h"

namespace fabscope::lab {
namespace {

namespace netlink = plugin::netlink;

constexpr Seconds interval{0.1};
constexpr const char* scratch_name = "rows.csv";

/// By an interface's index and a parent: its queue is at the root, and a lossy cable at the
/// ingress.
using Queues = std::map<std::pair<int, std::uint32_t>, tc_stats>;

Queues read_queues(netlink::Socket& socket) {
  Queues queues;
  for (const netlink::Buffer& message :
       socket.ask(RTM_GETQDISC, netlink::bytes_of(tcmsg{}), true).messages) {
    const auto header = netlink::value_of<tcmsg>(message);
    if (!header) continue;
    const netlink::View rest = netlink::View{message}.subspan(sizeof *header);
    if (const auto statistics = netlink::value_of<tc_stats>(netlink::find(rest, TCA_STATS))) {
      queues[{header->tcm_ifindex, header->tcm_parent}] = *statistics;
    }
  }
  return queues;
}

}  // namespace

Telemetry::Telemetry(const Lab& lab) : rows_{scratch_.path() / scratch_name} {
  switches_.reserve(lab.switches().size());
  for (const Lab::Node& node : lab.switches()) {
    const Visit visit{node.space};
    switches_.push_back({node.name, {}, plugin::kernel_net_devices(), {}});
    auto& ports = switches_.back().ports;
    for (int rank = 0; const Lab::Link& link : lab.links()) {
      const bool is_port = link.upper.name.starts_with("port");
      if (link.lower.node == &node) ports.emplace_back(link.lower.name, link.upper.node->name);
      if (link.upper.node == &node)
        ports.emplace_back(link.upper.name,
                           is_port ? fmt::format("rank{}", rank) : link.lower.node->name);
      ++rank;
    }
    for (const Lab::Link& link : lab.management_links()) {
      if (link.upper.node == &node) ports.emplace_back(link.upper.name, "");
    }
  }
  rows_ << "time,switch,port,direction,class,counter,value,peer\n";
  sample();
  watcher_.emplace([this](const Watcher& watcher) {
    while (watcher.wait(interval)) sample();
  });
}

void Telemetry::sample() {
  for (Switch& each : switches_) {
    Queues queues = read_queues(each.socket);
    for (const auto& port : each.ports) {
      const auto link = each.devices->link(port.first);
      if (!link || !link->statistics) continue;
      const std::int64_t us = unix_ns() / 1000;
      const auto write = [&](const char* direction, const char* counter, std::uint64_t value) {
        rows_ << fmt::format("{}.{:06},{},{},{},,{},{},{}\n", us / 1'000'000, us % 1'000'000,
                             each.name, port.first, direction, counter, value, port.second);
      };
      const rtnl_link_stats64& counts = *link->statistics;
      write("tx", "bytes", counts.tx_bytes);
      write("rx", "bytes", counts.rx_bytes);
      write("tx", "packets", counts.tx_packets);
      write("rx", "packets", counts.rx_packets);
      const tc_stats& queue = queues[{link->index, TC_H_ROOT}];
      write("tx", "drops", counts.tx_dropped + queue.drops);
      write("tx", "queue_depth_bytes", queue.backlog);
      write("", "errors", queues[{link->index, TC_H_CLSACT}].drops);
    }
  }
}

void Telemetry::finish(const std::filesystem::path& file) {
  watcher_->finish();
  sample();
  rows_.close();
  if (!rows_) throw std::runtime_error{"cannot keep the switches' counters. Make room in TMPDIR."};
  std::filesystem::copy_file(scratch_.path() / scratch_name, file);
}

}  // namespace fabscope::lab
