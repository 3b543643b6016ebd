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

/// Of each interface's queue, by its index.
std::map<int, tc_stats> read_queues(netlink::Socket& socket) {
  std::map<int, tc_stats> queues;
  for (const netlink::Buffer& message :
       socket.ask(RTM_GETQDISC, netlink::bytes_of(tcmsg{}), true).messages) {
    const auto header = netlink::value_of<tcmsg>(message);
    if (!header || header->tcm_parent != TC_H_ROOT) continue;
    const netlink::View rest = netlink::View{message}.subspan(sizeof *header);
    if (const auto statistics = netlink::value_of<tc_stats>(netlink::find(rest, TCA_STATS))) {
      queues[header->tcm_ifindex] = *statistics;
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
    for (const auto* links : {&lab.links(), &lab.management_links()}) {
      for (const Lab::Link& link : *links) {
        for (const Lab::Port& port : {link.lower, link.upper}) {
          if (port.node == &node) switches_.back().ports.push_back(port.name);
        }
      }
    }
  }
  rows_ << "time,switch,port,direction,class,counter,value\n";
  sample();
  watcher_.emplace([this](const Watcher& watcher) {
    while (watcher.wait(interval)) sample();
  });
}

void Telemetry::sample() {
  for (Switch& each : switches_) {
    const std::map<int, tc_stats> queues = read_queues(each.socket);
    for (const std::string& port : each.ports) {
      const auto link = each.devices->link(port);
      if (!link || !link->statistics) continue;
      const std::int64_t us = unix_ns() / 1000;
      const auto write = [&](const char* direction, const char* counter, std::uint64_t value) {
        rows_ << fmt::format("{}.{:06},{},{},{},,{},{}\n", us / 1'000'000, us % 1'000'000,
                             each.name, port, direction, counter, value);
      };
      const rtnl_link_stats64& counts = *link->statistics;
      write("tx", "bytes", counts.tx_bytes);
      write("rx", "bytes", counts.rx_bytes);
      write("tx", "packets", counts.tx_packets);
      write("rx", "packets", counts.rx_packets);
      if (const auto queue = queues.find(link->index); queue != queues.end()) {
        write("tx", "drops", counts.tx_dropped + queue->second.drops);
      }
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
