// The hosts of a cluster are meant to be alike, so the odd one out is wrong whatever its value.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <linux/dcbnl.h>

#include <algorithm>

#include "analysis/hosts/doctor/checks.h"
#include "workloads/core/units.h"

namespace fabscope::doctor {
namespace {

struct Trait {
  std::string cause;
  std::string label;
  std::string value;  ///< Empty if it is not known, and then not compared.
  Severity severity;
  std::string fix;
};

/// A host or a port.
struct Subject {
  Place place;
  std::string name;
  std::vector<Trait> traits;
};

using enum Severity;

template <typename Value, typename Show>
std::string shown(const std::optional<Value>& value, Show show) {
  return value ? std::string{show(*value)} : "";
}

std::string shown(const std::optional<int>& value) { return value ? fmt::to_string(*value) : ""; }

std::string on_or_off(bool on) { return on ? "on" : "off"; }

/// Such as "0-7:0 26:3".
std::string dscp_runs(const Dcb& dcb) {
  const std::vector<int>& map = dcb.priority_of_dscp;
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < map.size(); first = ++last) {
    while (last + 1 < map.size() && map[last + 1] == map[first]) ++last;
    if (map[first] < 0) continue;
    runs.push_back(
        fmt::format("{}{}:{}", first, last > first ? fmt::format("-{}", last) : "", map[first]));
  }
  return runs.empty() ? "not trusted" : fmt::format("{}", fmt::join(runs, " "));
}

std::string ets_text(const Ets& ets) {
  return fmt::format("classes {}, algorithms {}, shares {}{}",
                     fmt::join(ets.class_of_priority, " "), fmt::join(ets.algorithm, " "),
                     fmt::join(ets.percent, " "), ets.willing ? ", willing" : "");
}

std::string dcbx_text(int mode) {
  if (mode == 0) return "off";
  return fmt::format("run by the {} ({:#04x})", mode & DCB_CAP_DCBX_HOST ? "host" : "NIC", mode);
}

std::vector<Trait> lossless_traits(const Interface& interface) {
  const Dcb dcb = interface.dcb.value_or(Dcb{});
  const auto with = [&](const char* tool) {
    return fmt::format("Make them alike with `{} {}`.", tool, interface.name);
  };
  const std::string in_sysfs =
      fmt::format("Make them alike under /sys/class/net/{}/ecn.", interface.name);
  return {{"pfc", "the PFC priority", shown(dcb.pfc_mask, priorities_in), error,
           with("dcb pfc set dev")},
          {"dscp_map", "the DSCP map", shown(interface.dcb, dscp_runs), error,
           with("dcb app replace dev")},
          {"dcbx", "DCBX", shown(dcb.dcbx_mode, dcbx_text), warning, with("dcb dcbx set dev")},
          {"ets", "ETS", shown(dcb.ets, ets_text), warning, with("dcb ets set dev")},
          {"global_pause", "global pause", shown(interface.global_pause, on_or_off), warning,
           with("ethtool -A")},
          {"pfc_watchdog", "the PFC watchdog's time in ms", shown(interface.pfc_watchdog_ms),
           warning, with("ethtool --set-tunable")},
          {"ecn", "the set of priorities that send CNPs",
           shown(interface.ecn_notify_mask, priorities_in), error, in_sysfs},
          {"ecn", "the set of priorities that heed CNPs",
           shown(interface.ecn_react_mask, priorities_in), error, in_sysfs},
          {"cnp_dscp", "the CNPs' DSCP", shown(interface.cnp_dscp), error, in_sysfs}};
}

std::string pcie_text(const PciPath& path) {
  if (path.devices.empty()) return "";
  const PciDevice& device = path.devices.back();
  if (!device.width || !device.gtransfers_per_s) return "";
  return fmt::format("x{} at {:g} GT/s", *device.width, *device.gtransfers_per_s);
}

std::vector<Trait> port_traits(const Host& host, const Port& port) {
  const auto rate = [](double bits_per_s) { return to_text(BitRate{bits_per_s}); };
  const Gid* gid = chosen_gid(port);
  std::vector<Trait> traits{
      {"transport", "the link type", name_of(port.transport), error,
       "Set the ports to one link type, or choose others with NCCL_IB_HCA."},
      {"model", "the model", port.model, warning, "Check that this is the NIC that is meant."},
      {"firmware", "the firmware", port.firmware, warning, "Install one firmware everywhere."},
      {"driver", "the driver's version", port.driver_version, warning,
       "Install one driver everywhere."},
      {"speed", "the speed", shown(port.rate_bits_per_s, rate), error,
       "Check the slower port's cable, and its switch port's speed and width."},
      {"mtu", "the MTU", shown(port.mtu), error,
       fmt::format("Use one MTU end to end: `ip link set {} mtu N`.", managed_interface(port))},
      {"gid", "the GID", gid && !gid->type.empty() ? gid->type + " over " + gid->family() : "",
       error, "Give the interfaces the same kind of address, and unset NCCL_IB_GID_INDEX."},
      {"dscp", "RDMA's DSCP", is_roce(port) ? fmt::to_string(traffic_class(host, port) >> 2) : "",
       error, "Use one NCCL_IB_TC, and one traffic_class under /sys/class/infiniband."},
      {"pcie", "the PCIe link", pcie_text(port.pci), warning,
       "Check the slower card's slot, riser and BIOS settings."},
      {"iommu", "the IOMMU's mode", port.pci.iommu, warning,
       "Boot with the same iommu= options and BIOS settings."}};
  for (std::size_t member = 0; member < port.interfaces.size(); ++member) {
    for (Trait& trait : lossless_traits(port.interfaces[member])) {
      if (port.interfaces.size() > 1) trait.label += fmt::format(" of member {}", member + 1);
      traits.push_back(trait);
    }
  }
  return traits;
}

std::vector<Trait> host_traits(const Host& host, const std::set<std::string>& variables) {
  std::vector<std::string> active;
  for (const Port& port : host.ports) {
    if (is_active(port)) active.push_back(name_of(port));
  }
  std::ranges::sort(active);
  const auto limit = [](std::int64_t bytes) {
    return bytes < 0 ? "unlimited" : to_text(Bytes{static_cast<std::uint64_t>(bytes)});
  };
  const bool has_gpus = !host.gpus.empty();
  std::vector<Trait> traits{
      {"ports", "the set of active ports",
       active.empty() ? "empty" : fmt::format("{}", fmt::join(active, " ")), warning,
       "Bring up the missing ports. Ports are compared by name, so name them alike."},
      {"kernel", "the kernel", host.kernel, warning, "Boot one kernel everywhere."},
      {"gpus", "the number of GPUs", fmt::to_string(host.gpus.size()), error,
       "Look for a GPU that has left the bus, with `lspci` and `dmesg`."},
      {"gpu_driver", "the GPU driver", host.gpu_driver + (host.gpu_driver_is_open ? " (open)" : ""),
       warning, "Install one GPU driver everywhere."},
      {"peer_memory", "nvidia-peermem", has_gpus ? on_or_off(host.peer_memory) : "", warning,
       "Run `modprobe nvidia-peermem` where it is missing."},
      {"memlock", "the memlock limit", shown(host.memlock_bytes, limit), warning,
       "Set it to unlimited everywhere."}};
  for (const std::string& variable : variables) {
    const std::string value = host.setting(variable);
    traits.push_back({"setting", variable, value.empty() ? "unset" : value, warning,
                      "Make /etc/nccl.conf, ~/.nccl.conf and the environment alike."});
  }
  return traits;
}

class Comparison {
 public:
  explicit Comparison(Diagnosis& diagnosis) : diagnosis_{diagnosis} {}

  /// `whole` is what is named when no value is the most common. Ports of one host may be meant to
  /// differ, so those findings are only warnings.
  void compare(const std::vector<Subject>& subjects, const Place& whole) {
    std::map<std::string, std::map<std::string, Holders>> values_by_label;
    for (const Subject& subject : subjects) {
      for (const Trait& trait : subject.traits) {
        if (trait.value.empty()) continue;
        values_by_label[trait.label][trait.value].emplace_back(&subject, &trait);
      }
    }
    for (const Subject& subject : subjects) {
      for (const Trait& trait : subject.traits) {
        if (!trait.value.empty() || !values_by_label.contains(trait.label)) continue;
        Notes{diagnosis_, "differences", subject.place}.unchecked(trait.label +
                                                                  " is known only elsewhere");
      }
    }
    for (const auto& [label, values] : values_by_label) {
      std::vector<Holders> groups;
      for (const auto& entry : values) groups.push_back(entry.second);
      std::ranges::stable_sort(groups, std::greater{}, &Holders::size);
      if (groups.size() > 1) report(groups, whole);
    }
  }

 private:
  using Holders = std::vector<std::pair<const Subject*, const Trait*>>;

  static std::string who_has(const Holders& holders) {
    std::vector<std::string> names;
    for (const auto& holder : holders) names.push_back(holder.first->name);
    return fmt::format("{} on {}", holders.front().second->value, some_of(names));
  }

  void report(const std::vector<Holders>& groups, const Place& whole) {
    const bool within_host = !whole.host.empty();
    const auto is_known = [&](const Holders::value_type& holder) {
      return reported_.contains({holder.first->place.host, holder.first->place.device,
                                 holder.first->place.port, holder.second->label});
    };
    const auto add = [&](const Place& place, const Trait& trait, const std::string& evidence) {
      Notes{diagnosis_, "differences", place}.add(
          within_host ? warning : trait.severity, trait.cause + "_differs", evidence,
          trait.fix +
              (within_host ? " If a port has another job, leave it out of NCCL_IB_HCA." : ""));
    };
    const auto remember = [&](const Holders::value_type& holder) {
      const Place& place = holder.first->place;
      reported_.emplace(place.host, place.device, place.port, holder.second->label);
    };

    if (groups[0].size() == groups[1].size()) {
      std::vector<std::string> parts;
      for (const Holders& group : groups) {
        if (std::ranges::any_of(group, is_known)) return;
        parts.push_back(who_has(group));
      }
      for (const Holders& group : groups) std::ranges::for_each(group, remember);
      const Trait& trait = *groups[0].front().second;
      return add(whole, trait, fmt::format("{} is {}", trait.label, fmt::join(parts, "; ")));
    }
    for (auto group = groups.begin() + 1; group != groups.end(); ++group) {
      for (const auto& holder : *group) {
        if (is_known(holder)) continue;
        remember(holder);
        add(holder.first->place, *holder.second,
            fmt::format("{} is {}, but {}", holder.second->label, holder.second->value,
                        who_has(groups[0])));
      }
    }
  }

  Diagnosis& diagnosis_;
  std::set<std::tuple<std::string, std::string, std::optional<int>, std::string>> reported_;
};

void check_clock_offsets(const std::vector<Host>& hosts, Diagnosis& diagnosis) {
  constexpr std::int64_t tolerance_ns = 1'000'000;
  std::vector<const Host*> timed;
  for (const Host& host : hosts) {
    if (host.clock.offset_ns) timed.push_back(&host);
  }
  if (timed.size() < 2) return;
  std::ranges::stable_sort(timed, {}, [](const Host* host) { return *host->clock.offset_ns; });
  const Host& middle = *timed[(timed.size() - 1) / 2];
  for (const Host* host : timed) {
    if (host == &middle) continue;
    const std::int64_t ahead = *host->clock.offset_ns - *middle.clock.offset_ns;
    const std::int64_t bound = host->clock.offset_error_ns + middle.clock.offset_error_ns;
    // Of two clocks, either may be the wrong one.
    const Notes notes{diagnosis, "clock", {timed.size() > 2 ? host->name : ""}};
    if (std::abs(ahead) - bound > tolerance_ns) {
      notes.warning(
          "clock_offset",
          fmt::format("the clock of {} is {} {} that of {}, give or take {}", host->name,
                      to_text(from_ns(std::abs(ahead))), ahead > 0 ? "ahead of" : "behind",
                      middle.name, to_text(from_ns(bound))),
          "Give the hosts one time source, and check it with `chronyc tracking`.");
    } else if (std::abs(ahead) + bound > tolerance_ns) {
      notes.unchecked("MPI's round trips were too slow to place the clock within 1 ms");
    }
  }
}

}  // namespace

void check_differences(const std::vector<Host>& hosts, Diagnosis& diagnosis) {
  const Notes notes{diagnosis, "differences", {}};
  if (hosts.size() < 2) {
    notes.unchecked(
        "one host has none to be compared with, so a low speed or odd MTU may pass; "
        "give --hostfile or --host");
  }
  std::set<std::string> variables;
  for (const Host& host : hosts) {
    for (const auto& setting : host.settings) variables.insert(setting.first);
  }

  std::vector<Subject> whole_hosts;
  std::map<std::string, std::vector<Subject>> by_name;
  std::map<std::tuple<const Host*, std::string, Transport>, std::vector<Subject>> by_model;
  for (const Host& host : hosts) {
    whole_hosts.push_back({{host.name}, host.name, host_traits(host, variables)});
    for (const Port& port : host.ports) {
      if (!is_active(port)) continue;
      const std::vector<Trait> traits = port_traits(host, port);
      by_name[name_of(port)].push_back({place_of(host, port), host.name, traits});
      if (port.model.empty()) continue;
      by_model[{&host, port.model, port.transport}].push_back(
          {place_of(host, port), name_of(port), traits});
    }
  }

  Comparison comparison{diagnosis};
  comparison.compare(whole_hosts, {});
  for (const auto& [name, ports] : by_name) {
    comparison.compare(ports, {"", ports[0].place.device, ports[0].place.port});
  }
  for (const auto& [model, ports] : by_model) comparison.compare(ports, {ports[0].place.host});
  check_clock_offsets(hosts, diagnosis);
}

}  // namespace fabscope::doctor
