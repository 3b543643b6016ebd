#include <net/if.h>

#include <system_error>

#include "launch/doctor/checks.h"
#include "launch/doctor/gather.h"
#include "plugin/health/counters.h"
#include "plugin/settings.h"
#include "workloads/text.h"

namespace fabscope::doctor {
namespace {

namespace fs = std::filesystem;
using plugin::NetLink;
using plugin::read_line;

/// "ACTIVE" from "4: ACTIVE".
std::string read_state(const fs::path& file) {
  const std::string line = read_line(file);
  return std::string{trim(line.substr(line.find(':') + 1))};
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
    const plugin::NameFilter filter{host_.setting("NCCL_IB_HCA")};
    const bool disabled = disables_rdma(host_);
    for (const fs::path& device : entries(sources_.root / "sys/class/infiniband")) {
      const std::string name = device.filename();
      for (const fs::path& folder : entries(device / "ports")) {
        const auto number = leading_number<int>(folder.filename().string());
        if (!number) continue;
        if (disabled || !filter.admits(name, *number)) {
          host_.unselected_ports.push_back(name + ":" + std::to_string(*number));
        } else {
          add(rdma_port(device, folder, *number),
              plugin::rdma_counter_source(folder, sources_.kernel.devices()));
        }
      }
    }
  }

  void add_tcp_interfaces() {
    const std::string chosen = host_.setting("NCCL_SOCKET_IFNAME");
    const plugin::NameFilter filter{chosen.empty() ? "^lo,docker,virbr,br-,veth,cni,flannel"
                                                   : chosen};
    const bool by_name = !chosen.empty() && !chosen.starts_with('^');
    for (const NetLink& link : links_) {
      const bool is_in_use = (link.flags & IFF_UP) && link.master == 0;
      if (!filter.admits(link.name) || !(by_name || is_in_use)) continue;
      Port port{.device = link.name, .driver = sources_.kernel.devices().driver(link.name)};
      port.state = link.flags & IFF_RUNNING ? "ACTIVE" : "DOWN";
      port.mtu = link.mtu;
      // A software device's speed means nothing.
      if (link.kind.empty() || link.kind == "bond" || link.kind == "vlan") {
        port.rate_bits_per_s = sources_.kernel.rate_bits_per_s(link.name);
      }
      add(port, {{}, plugin::physical_members(links_, link.name)});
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
  [[nodiscard]] NetLink link_named(const std::string& name) const {
    const auto link = std::ranges::find(links_, name, &NetLink::name);
    return link == links_.end() ? NetLink{} : *link;
  }

  [[nodiscard]] std::vector<Gid> gids(const fs::path& port) const {
    std::vector<Gid> found;
    for (const fs::path& file : entries(port / "gids")) {
      const auto index = leading_number<int>(file.filename().string());
      const std::string address = read_line(file);
      if (!index || address.empty() || address.ends_with("0000:0000:0000:0000")) continue;
      const std::string interface = read_line(port / "gid_attrs/ndevs" / file.filename());
      found.push_back({*index, read_line(port / "gid_attrs/types" / file.filename()), address,
                       interface, link_named(interface).kind == "vlan"});
    }
    return found;
  }

  [[nodiscard]] Port rdma_port(const fs::path& device, const fs::path& folder, int number) const {
    Port port{device.filename(), number, transport_of(device, folder)};
    port.state = read_state(folder / "state");
    port.physical_state = read_state(folder / "phys_state");
    if (port.transport != Transport::infiniband) port.gids = gids(folder);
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
    if (const auto gbits = read_positive<double>(folder / "rate"); gbits && port.state != "DOWN") {
      port.rate_bits_per_s = *gbits * 1e9;
    }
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
