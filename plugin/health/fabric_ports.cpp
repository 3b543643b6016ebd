#include "plugin/health/fabric_ports.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "plugin/health/pci_tree.h"
#include "plugin/health/rdma_ports.h"
#include "plugin/os/sysfs.h"

namespace fabscope::plugin {
namespace {

namespace fs = std::filesystem;

const char* variable_for(const HostPort& port) {
  return port.number > 0 ? "NCCL_IB_HCA" : "NCCL_SOCKET_IFNAME";
}

void append(std::string& list, const char* separator, const std::string& item) {
  list += (list.empty() ? "" : separator) + item;
}

/// What a host's rails have in common. State and speed are no part of it, since a rail can be sick.
struct Family {
  std::string link;
  std::string model;
  bool is_on_switch = false;
  std::size_t ports_on_card = 1;
  std::pair<char, int> place_on_card;  ///< The PCI function and the port's number.

  auto operator<=>(const Family&) const = default;
};

struct Candidate {
  HostPort port;
  std::string address;   ///< Of its PCI function; empty for a software device.
  std::string physical;  ///< The same; for a virtual function, that of its physical one.
  std::string pcie_switch;
  bool is_beside_gpu = false;
  Family family;
  bool is_rail = false;
  std::string reason;  ///< Why it is left out.

  /// For comparing ports: a link of unknown speed is better than none.
  [[nodiscard]] std::int64_t rate() const {
    return port.has_link ? std::max<std::int64_t>(port.rate_bits_per_s, 2) : 0;
  }
  [[nodiscard]] bool is_undecided() const { return !is_rail && reason.empty(); }
};

std::string last_address(const fs::path& path) {
  const std::vector<std::string> addresses = pci_addresses(path);
  return addresses.empty() ? "" : addresses.back();
}

class Chooser {
 public:
  Chooser(std::vector<HostPort> ports, const fs::path& sysfs) {
    for (const fs::path& gpu : find_gpus(sysfs)) gpu_switches_.insert(pcie_switch_of(gpu));
    for (HostPort& port : ports) add(std::move(port));
    std::map<std::string, std::set<std::pair<char, int>>> cards;
    const auto card_of = [&](const Candidate& each) -> auto& {
      return cards[each.physical.substr(0, each.physical.rfind('.'))];
    };
    for (const Candidate& each : all_) card_of(each).insert(each.family.place_on_card);
    for (Candidate& each : all_) {
      if (!each.physical.empty()) each.family.ports_on_card = card_of(each).size();
    }
    std::ranges::stable_sort(all_, [](const Candidate& left, const Candidate& right) {
      if (left.address.empty() != right.address.empty()) return right.address.empty();
      if (left.address != right.address) return left.address < right.address;
      return ::strverscmp(left.port.name().c_str(), right.port.name().c_str()) < 0;
    });
  }

  PortChoice choose(const NameFilter& filter) {
    rule_out(filter);
    take_the_best_families();
    fill_empty_switches();
    PortChoice choice;
    for (Candidate& each : all_) {
      each.is_rail |= each.reason.empty() && filter.names(each.port.device, each.port.number);
    }
    for (const Candidate& each : all_) {
      if (each.is_rail) {
        choice.rails.push_back(each.port);
      } else {
        choice.left_out.push_back({each.port, each.is_undecided() ? contrast(each) : each.reason});
      }
    }
    return choice;
  }

 private:
  void add(HostPort port) {
    Candidate each{.address = last_address(port.pci_path),
                   .pcie_switch = pcie_switch_of(port.pci_path)};
    each.is_beside_gpu = !each.pcie_switch.empty() && gpu_switches_.contains(each.pcie_switch);
    each.family = {.link = port.link, .is_on_switch = !each.pcie_switch.empty()};
    if (!each.address.empty()) {
      each.physical = last_address(resolve(port.pci_path / "physfn"));
      if (each.physical.empty()) each.physical = each.address;
      each.family.model = pci_model(port.pci_path);
      each.family.place_on_card = {each.physical.back(), port.number};
    }
    each.port = std::move(port);
    all_.push_back(std::move(each));
  }

  void rule_out(const NameFilter& filter) {
    for (Candidate& each : all_) {
      each.reason = filter.admits(each.port.device, each.port.number)
                        ? each.port.obstacle
                        : fmt::format("not in {}", variable_for(each.port));
    }
    for (Candidate& each : all_) {
      if (each.physical == each.address || filter.names(each.port.device, each.port.number))
        continue;
      const auto physical = std::ranges::find(all_, each.physical, &Candidate::address);
      if (physical != all_.end() && physical->is_undecided() && each.is_undecided()) {
        each.reason = "a virtual function of " + physical->port.device;
      }
    }
  }

  /// The most bandwidth beside GPUs, or else the most in all. Equals are all taken, as are both
  /// ports of cards on two planes.
  void take_the_best_families() {
    struct Tally {
      std::int64_t beside_gpus = 0, ports = 0, best_rate = 0;

      /// Ports beside GPUs are the fabric even if none of them has a link.
      [[nodiscard]] std::pair<std::int64_t, std::int64_t> score() const {
        return {beside_gpus * std::max<std::int64_t>(best_rate, 1), ports * best_rate};
      }
    };
    std::map<Family, Tally> tallies;
    for (const Candidate& each : all_) {
      if (!each.is_undecided()) continue;
      Tally& tally = tallies[each.family];
      tally = {tally.beside_gpus + each.is_beside_gpu, tally.ports + 1,
               std::max(tally.best_rate, each.rate())};
    }
    std::pair<std::int64_t, std::int64_t> best;
    for (const auto& entry : tallies) best = std::max(best, entry.second.score());
    for (Candidate& each : all_) {
      each.is_rail = each.is_undecided() && tallies[each.family].score() == best;
    }
  }

  /// A GPU's only NIC is its rail, however it differs from the others. Before the GPUs have
  /// arrived, that holds for a switch's only NIC of the rails' model.
  void fill_empty_switches() {
    const Candidate* rail = first_rail();
    if (!rail || !rail->family.is_on_switch) return;
    std::map<std::string, Candidate*> fastest;
    for (Candidate& each : all_) {
      const bool fits = gpu_switches_.empty()
                            ? each.family.model == rail->family.model && each.family.is_on_switch
                            : each.is_beside_gpu;
      if (!fits || !each.is_undecided()) continue;
      Candidate*& best = fastest[each.pcie_switch];
      if (!best || each.rate() > best->rate()) best = &each;
    }
    for (const Candidate& each : all_) {
      if (each.is_rail) fastest.erase(each.pcie_switch);
    }
    for (const auto& entry : fastest) entry.second->is_rail = true;
  }

  [[nodiscard]] const Candidate* first_rail() const {
    const auto found = std::ranges::find_if(all_, &Candidate::is_rail);
    return found == all_.end() ? nullptr : &*found;
  }

  /// How a port differs from the rails.
  [[nodiscard]] std::string contrast(const Candidate& each) const {
    const Candidate& rail = *first_rail();
    if (rail.is_beside_gpu && !each.is_beside_gpu) return "not beside a GPU";
    if (!each.port.has_link) return "no link";
    if (rail.family.is_on_switch && !each.family.is_on_switch) return "not on a PCIe switch";
    if (each.port.link != rail.port.link) return each.port.link + ", unlike the rails";
    if (each.rate() < rail.rate()) return "slower than the rails";
    return "another kind of NIC than the rails";
  }

  std::set<std::string> gpu_switches_;  ///< Holds "" if a GPU is on none.
  std::vector<Candidate> all_;
};

}  // namespace

std::string HostPort::name() const {
  return number > 0 ? fmt::format("{}:{}", device, number) : device;
}

std::string PortChoice::problem() const {
  for (std::size_t index = 0; index < rails.size(); ++index) {
    const HostPort& port = rails[index];
    if (port.is_active()) continue;
    return fmt::format(
        "{} is rail {}, but its state is {}. {}, or leave it out of {} on every host.", port.name(),
        index, port.state.empty() ? "unknown" : port.state,
        port.has_link ? "Start a subnet manager" : "Check its cable and switch port",
        variable_for(port));
  }
  const std::string kinds = mixed_kinds();
  return kinds.empty() ? "" : kinds + ". Choose ports of one kind with NCCL_IB_HCA.";
}

std::string PortChoice::mixed_kinds() const {
  std::map<std::string, std::string> names;
  for (const HostPort& port : rails) append(names[port.link], ", ", port.name());
  std::string text;
  for (const auto& [link, list] : names) append(text, " and ", fmt::format("{} ({})", link, list));
  return names.size() > 1 ? "the ports are of mixed kinds: " + text : "";
}

std::string PortChoice::rails_text() const {
  std::string text;
  for (const HostPort& port : rails) append(text, ", ", port.name());
  return text;
}

std::string PortChoice::left_out_text() const {
  std::map<std::string, std::string> names;
  for (const auto& [port, reason] : left_out) append(names[reason], ", ", port.name());
  std::string text;
  for (const auto& [reason, list] : names) append(text, "; ", fmt::format("{} ({})", list, reason));
  return text;
}

PortChoice choose_rdma_ports(const fs::path& sysfs, const NameFilter& filter) {
  return Chooser{read_rdma_ports(sysfs), sysfs}.choose(filter);
}

PortChoice choose_interfaces(std::vector<HostPort> interfaces, const fs::path& sysfs,
                             const NameFilter& filter) {
  if (!filter.empty()) return Chooser{std::move(interfaces), sysfs}.choose(filter);
  const NameFilter outward{"^lo,docker,virbr,br-,veth,cni,flannel"};
  const auto is_inward = [&](const HostPort& each) { return !outward.admits(each.device); };
  if (!std::ranges::all_of(interfaces, is_inward)) std::erase_if(interfaces, is_inward);
  // With no speed to go by, nothing tells a second rail from a management network.
  const auto has_rate = [](const HostPort& each) { return each.rate_bits_per_s > 0; };
  if (std::ranges::none_of(interfaces, has_rate)) {
    const auto first = std::ranges::find_if(interfaces, &HostPort::is_active);
    for (auto each = interfaces.begin(); first != interfaces.end() && each != interfaces.end();
         ++each) {
      if (each != first) each->obstacle = "of unknown speed";
    }
  }
  return Chooser{std::move(interfaces), sysfs}.choose(filter);
}

}  // namespace fabscope::plugin
