#include <fmt/format.h>

#include <algorithm>

#include "analysis/hosts/doctor/checks.h"
#include "plugin/health/counters.h"
#include "workloads/core/units.h"

namespace fabscope::doctor {
namespace {

constexpr const char* check_cable =
    "Clean or replace the cable and transceivers, and check that both ends use the same speed "
    "and FEC.";

bool is_roce_v2(const plugin::Gid& gid) { return gid.type == "RoCE v2"; }

bool asks_for_roce_v1(const Host& host) {
  return number_setting(host, "NCCL_IB_ROCE_VERSION_NUM", 2) == 1;
}

void check_link(const Port& port, const Notes& notes) {
  if (port.state.empty()) return notes.unchecked("the port's state cannot be read");
  if (is_active(port)) {
    for (const Interface& member : port.interfaces) {
      if (member.up || member.bond.empty()) continue;
      notes.error("bond_member_down", fmt::format("its member {} is down", member.name),
                  fmt::format("Run `ip link set {} up`. If it stays down, check its cable and "
                              "its switch port.",
                              member.name));
    }
    return;
  }
  if (port.transport == Transport::infiniband && port.physical_state == "LinkUp") {
    return notes.error("no_subnet_manager",
                       fmt::format("the link is up, but the port is in state {}", port.state),
                       "Start a subnet manager (opensm, or the switch's); `sminfo` finds it.");
  }
  const char* variable = port.number ? "NCCL_IB_HCA" : "NCCL_SOCKET_IFNAME";
  const std::string raise =
      port.interfaces.empty() || port.physical_state == "Polling"
          ? "Check"
          : fmt::format("Run `ip link set {} up`, and check", managed_interface(port));
  notes.error("link_down",
              "the port is " + port.state +
                  (port.physical_state.empty() ? "" : " (" + port.physical_state + ")"),
              fmt::format("{} the cable and the switch port. If it is not meant for jobs, leave it "
                          "out of {}.",
                          raise, variable));
}

void check_mtu(const Port& port, const Notes& notes) {
  if (!port.mtu) {
    return notes.unchecked(port.transport == Transport::infiniband
                               ? "sysfs lacks an InfiniBand port's MTU; see `ibv_devinfo`"
                               : "the port's interface is not in this network namespace");
  }
  constexpr int full_size = 4096 + 96;  // The kernel allows that much for RoCE's headers.
  if (!is_roce(port) || *port.mtu >= full_size) return;
  notes.warning("mtu_small",
                fmt::format("MTU {} is too small for RoCE's 4096-byte packets", *port.mtu),
                fmt::format("Once the switches allow it, run `ip link set {} mtu 9000` on every "
                            "host.",
                            managed_interface(port)));
}

void check_gid(const Host& host, const Port& port, const Notes& notes) {
  const std::vector<plugin::Gid> table{port.gids.begin(), port.gids.end()};
  const plugin::Gid* best =
      plugin::choose_gid(table, true, {.ipv6 = host.setting("NCCL_IB_ADDR_FAMILY") == "AF_INET6"});
  const Gid* gid = chosen_gid(port);
  const auto index = number_setting(host, "NCCL_IB_GID_INDEX", 255);
  std::string fix =
      best && is_roce_v2(*best) && best->family() != "link-local"
          ? fmt::format("Unset NCCL_IB_GID_INDEX, or set it to {}.", best->index)
          : "Give the port's interface an IP address, with RoCEv2 enabled in the NIC.";
  if (!index && asks_for_roce_v1(host)) fix = "Unset NCCL_IB_ROCE_VERSION_NUM.";
  const std::string range = host.setting("NCCL_IB_ADDR_RANGE");
  if (!gid && !index && !range.empty()) {
    notes.error("gid_missing", "the port has no GID in NCCL_IB_ADDR_RANGE=" + range,
                "Correct or unset NCCL_IB_ADDR_RANGE.");
  } else if (!gid) {
    notes.error("gid_missing",
                index ? fmt::format("NCCL_IB_GID_INDEX={} names no GID", *index)
                      : "the port has no RoCEv2 GID",
                fix);
  } else if (gid->type.empty()) {
    notes.unchecked("the GID's type cannot be read, as in some containers");
  } else if (!is_roce_v2(*gid)) {
    notes.error("gid_roce_v1",
                fmt::format("GID {} is RoCEv1, which has no routing, DSCP or ECN", gid->index),
                fix);
  } else if (gid->family() == "link-local") {
    notes.warning("gid_link_local",
                  fmt::format("GID {} is link-local, and cannot cross a router", gid->index), fix);
  }
}

struct Advice {
  const char* fix;
  /// A total above this is reported even if it no longer rises. Empty: jobs leave some behind.
  std::optional<std::uint64_t> harmless;
};

Advice advice_on(const std::string& counter) {
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::any_of(names, [&](auto name) { return counter.starts_with(name); });
  };
  if (is({"link_downs"})) return {check_cable, 3};  // Booting and configuring take a few.
  if (is({"crc_", "icrc_", "fec_", "symbol_", "rx_errors", "link_"})) return {check_cable, 0};
  if (is({"pause_storm"})) {
    return {"The host stopped draining the NIC. Check its PCIe link and `dmesg`.", 0};
  }
  if (is({"oversize"})) return {"A peer sends with a larger MTU. Use one MTU end to end.", 0};
  if (is({"cnps_ignored"})) return {"Enable congestion control on the data's priority.", 0};
  if (is({"rx_discards"})) {
    return {"The NIC ran out of buffer. Check its PCIe link, and PFC at both ends of the cable.",
            0};
  }
  if (is({"rnr_", "out_of_buffer"})) return {"A receiver posts its buffers late. Check its load."};
  if (is({"tx_discards", "host_tx"})) {
    return {"Packets could not leave. Check the link, and the pauses that the port receives."};
  }
  return {
      "Packets are lost or reordered on the way. Check the switches' drop counters, and that "
      "PFC and ECN agree end to end."};
}

void check_counters(const Host& host, const Port& port, const Notes& notes) {
  for (const auto& [name, counter] : port.counters) {
    if (!plugin::is_fault_counter(name)) continue;
    const Advice advice = advice_on(name);
    if (!counter.total && port.transport == Transport::infiniband) {
      notes.warning("counter_stuck", name + " is stuck at its maximum, or unreadable",
                    fmt::format("Clear it with `perfquery -R -C {} -P {}`, and look again.",
                                port.device, port.number.value_or(1)));
    } else if (!counter.increase) {
      notes.unchecked(name + " could not be read twice");
    } else if (*counter.increase > 0) {
      notes.error("counter_rising",
                  fmt::format("{} rose by {} in {}", name, *counter.increase,
                              to_text(Seconds{host.watched_s})),
                  advice.fix);
    } else if (advice.harmless && counter.total > advice.harmless) {
      notes.warning("counter_nonzero",
                    fmt::format("{} is {} since its last reset, and did not rise in {}", name,
                                *counter.total, to_text(Seconds{host.watched_s})),
                    fmt::format("Look again under load. If it rises: {}", advice.fix));
    }
  }
  if (!port.counters.contains("crc_errors") && !port.counters.contains("symbol_errors")) {
    notes.unchecked("the device shows no errors of the wire, as virtual ones do not");
  }
}

}  // namespace

const Gid* chosen_gid(const Port& port) {
  const auto gid = std::ranges::find(port.gids, port.gid_index, &Gid::index);
  return gid == port.gids.end() ? nullptr : &*gid;
}

void check_port(const Host& host, const Port& port, Diagnosis& diagnosis) {
  const Place place = place_of(host, port);
  const Notes link{diagnosis, "link", place};
  check_link(port, link);
  if (!is_active(port))
    return link.unchecked("nothing else is checked on a port that is not active");
  check_mtu(port, {diagnosis, "mtu", place});
  check_counters(host, port, {diagnosis, "counters", place});
  if (is_roce(port)) {
    check_gid(host, port, {diagnosis, "gid", place});
    check_lossless(host, port, diagnosis);
  }
}

}  // namespace fabscope::doctor
