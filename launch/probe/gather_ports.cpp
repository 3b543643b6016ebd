#include <net/if.h>

#include <cmath>
#include <system_error>

#include "analysis/hosts/doctor/checks.h"
#include "launch/probe/gather.h"
#include "plugin/environment.h"
#include "plugin/error.h"
#include "plugin/health/counters.h"
#include "plugin/health/rdma_ports.h"
#include "plugin/settings.h"

namespace fabscope::doctor {
namespace {

namespace fs = std::filesystem;
using plugin::NetLink;
using plugin::read_line;
using plugin::read_state;

/// A bad value is a finding of its own.
plugin::GidWish gid_wish_of(const Host& host) try {
  plugin::Environment settings{host.settings};
  return plugin::gid_wish(settings);
} catch (const plugin::Error&) {
  return {};
}

/// From a folder with a file per priority.
std::optional<int> read_mask(const fs::path& folder) {
  int mask = 0;
  for (int priority = 0; priority < priorities; ++priority) {
    const auto enabled = read_number<int>(folder / std::to_string(priority));
    if (!enabled) return std::nullopt;
    if (*enabled) mask |= 1 << priority;
  }
  return mask;
}

Transport transport_of(const fs::path& device, const fs::path& port) {
  const std::string layer = read_line(port / "link_layer");
  if (layer == "InfiniBand") return Transport::infiniband;
  if (layer != "Ethernet" || read_state(device / "node_type") == "RNIC") {
    return Transport::other_rdma;
  }
  return plugin::software_parent(device).empty() ? Transport::roce : Transport::soft_roce;
}

class PortGatherer {
 public:
  PortGatherer(const Sources& sources, Host& host)
      : sources_{sources}, host_{host}, links_{sources.kernel.devices().links()} {}

  void add_rdma_ports() {
    const plugin::PortChoice choice =
        plugin::choose_rdma_ports(sysfs(), plugin::NameFilter{host_.setting("NCCL_IB_HCA")});
    for (const auto& each : choice.left_out) host_.unselected_ports.push_back(each.port.name());
    if (disables_rdma(host_)) {
      for (const auto& rail : choice.rails) host_.unselected_ports.push_back(rail.name());
      return;
    }
    host_.left_out = choice.left_out_text();
    host_.mixed_kinds = choice.mixed_kinds();
    for (const plugin::HostPort& rail : choice.rails) {
      const fs::path folder = plugin::rdma_port_folder(sysfs(), rail.device, rail.number);
      add(rdma_port(folder.parent_path().parent_path(), folder, rail.number),
          plugin::rdma_counter_source(folder, sources_.kernel.devices()));
    }
  }

  void add_tcp_interfaces() {
    const plugin::NameFilter filter{host_.setting("NCCL_SOCKET_IFNAME")};
    std::vector<plugin::HostPort> interfaces;
    for (const NetLink& link : links_) {
      const bool running = (link.flags & IFF_RUNNING) != 0;
      const fs::path pci_path = plugin::resolve(sysfs() / "class/net" / link.name / "device");
      const bool is_in_use =
          sources_.kernel.has_address(link.name) && (running || !pci_path.empty());
      const bool is_asked_for =
          !filter.empty() && !filter.text().starts_with('^') && filter.admits(link.name);
      if (!(is_in_use || is_asked_for) || (filter.empty() && (link.flags & IFF_LOOPBACK))) continue;
      // A software device's speed means nothing.
      const bool has_speed = link.kind.empty() || link.kind == "bond" || link.kind == "vlan";
      const auto rate = has_speed ? sources_.kernel.rate_bits_per_s(link.name) : std::nullopt;
      interfaces.push_back({.device = link.name,
                            .state = running ? "ACTIVE" : "DOWN",
                            .has_link = running,
                            .rate_bits_per_s = std::llround(rate.value_or(0)),
                            .pci_path = pci_path});
    }
    const plugin::PortChoice choice = plugin::choose_interfaces(interfaces, sysfs(), filter);
    if (host_.left_out.empty()) host_.left_out = choice.left_out_text();
    for (const plugin::HostPort& rail : choice.rails) {
      Port port{.device = rail.device,
                .driver = sources_.kernel.devices().driver(rail.device),
                .state = rail.state,
                .mtu = link_named(rail.device).mtu};
      if (rail.rate_bits_per_s > 0) port.rate_bits_per_s = rail.rate_bits_per_s;
      add(port, {{}, plugin::physical_members(links_, rail.device)});
    }
  }

  void watch_counters() {
    std::vector<std::vector<std::optional<std::uint64_t>>> first;
    first.reserve(readers_.size());
    for (plugin::CounterReader& reader : readers_) first.push_back(reader.read());
    if (!readers_.empty()) host_.watched_s = sources_.watch().count();
    for (std::size_t port = 0; port < readers_.size(); ++port) {
      const auto last = readers_[port].read();
      for (std::size_t i = 0; i < last.size(); ++i) {
        Counter& counter = host_.ports[port].counters[readers_[port].names()[i]];
        counter.total = last[i];
        if (last[i] && first[port][i]) counter.increase = *last[i] - *first[port][i];
      }
    }
  }

 private:
  [[nodiscard]] fs::path sysfs() const { return sources_.root / "sys"; }

  [[nodiscard]] NetLink link_named(const std::string& name) const {
    const auto link = std::ranges::find(links_, name, &NetLink::name);
    return link == links_.end() ? NetLink{} : *link;
  }

  void add_gids(const fs::path& folder, Port& port) const {
    const std::vector<plugin::Gid> table = plugin::read_gids(folder);
    for (const plugin::Gid& gid : table) {
      port.gids.push_back({gid, link_named(gid.interface).kind == "vlan"});
    }
    const plugin::Gid* chosen = plugin::choose_gid(table, true, gid_wish_of(host_));
    if (chosen) port.gid_index = chosen->index;
  }

  [[nodiscard]] Port rdma_port(const fs::path& device, const fs::path& folder, int number) const {
    Port port{device.filename(), number, transport_of(device, folder)};
    port.state = read_state(folder / "state");
    port.physical_state = read_state(folder / "phys_state");
    if (port.transport != Transport::infiniband) add_gids(folder, port);
    if (port.transport == Transport::soft_roce) {
      port.driver = "rxe";
      return port;
    }
    port.model = read_line(device / "hca_type");
    if (port.model.empty()) port.model = read_line(device / "device/device");
    port.firmware = read_line(device / "fw_ver");
    port.driver = plugin::resolve(device / "device/driver").filename();
    port.driver_version = read_line(device / "device/driver/module/version");
    // A port that is down shows some rate all the same.
    if (port.state != "DOWN") port.rate_bits_per_s = plugin::rdma_port_rate(folder).bits_per_s;
    constexpr std::string_view label = "Global tclass=";
    const std::string forced = read_line(device / "tc" / folder.filename() / "traffic_class");
    if (forced.starts_with(label)) {
      const auto value = leading_number<std::uint8_t>(forced.substr(label.size()));
      if (value) port.forced_traffic_class = *value;
    }
    port.pci = gather_pci_path(device / "device");
    return port;
  }

  void add_lossless_settings(const Port& port, Interface& interface) const {
    Kernel& kernel = sources_.kernel;
    const plugin::netlink::Answer answer = kernel.dcb(interface.name);
    if (!answer.messages.empty()) interface.dcb = parse_dcb(answer.messages.front());
    if (!interface.dcb) {
      interface.dcb_error = std::generic_category().message(answer.error ? answer.error : EBADMSG);
    }
    interface.global_pause = kernel.global_pause(interface.name);
    interface.pfc_watchdog_ms = kernel.pfc_watchdog_ms(interface.name);

    // NVIDIA's own mlx5 driver has these files. The kernel's shows root one of them, in debugfs.
    const fs::path ecn = sources_.root / "sys/class/net" / interface.name / "ecn";
    interface.ecn_notify_mask = read_mask(ecn / "roce_np/enable");
    interface.ecn_react_mask = read_mask(ecn / "roce_rp/enable");
    interface.cnp_priority = read_number<int>(ecn / "roce_np/cnp_802p_prio");
    interface.cnp_dscp = read_number<int>(ecn / "roce_np/cnp_dscp");
    if (!interface.cnp_dscp && !port.pci.devices.empty()) {
      interface.cnp_dscp =
          read_number<int>(sources_.root / "sys/kernel/debug/mlx5" /
                           port.pci.devices.back().address / "cc_params/np_cnp_dscp");
    }
  }

  void add(Port port, const plugin::CounterSource& source) {
    for (const std::string& name : source.interfaces) {
      const NetLink link = link_named(name);
      Interface member{name, "", (link.flags & IFF_RUNNING) != 0, link.mtu};
      const auto master = std::ranges::find(links_, link.master, &NetLink::index);
      if (master != links_.end() && master->kind == "bond") member.bond = master->name;
      if (port.transport == Transport::roce) add_lossless_settings(port, member);
      port.mtu = std::min(port.mtu.value_or(link.mtu), link.mtu);
      port.interfaces.push_back(member);
    }
    host_.ports.push_back(std::move(port));
    readers_.emplace_back(source, sources_.kernel.devices());
  }

  const Sources& sources_;
  Host& host_;
  std::vector<NetLink> links_;
  std::vector<plugin::CounterReader> readers_;  ///< One for each of the host's ports.
};

}  // namespace

void gather_ports(const Sources& sources, Host& host) {
  PortGatherer gatherer{sources, host};
  gatherer.add_rdma_ports();
  if (host.ports.empty()) gatherer.add_tcp_interfaces();
  gatherer.watch_counters();
}

}  // namespace fabscope::doctor
