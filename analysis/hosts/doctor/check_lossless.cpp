// A packet's DSCP, or else its VLAN tag, gives its priority. PFC, ECN and ETS go by that.
#include <fmt/format.h>
#include <linux/dcbnl.h>

#include <algorithm>
#include <bit>

#include "analysis/hosts/doctor/checks.h"
#include "workloads/core/units.h"

namespace fabscope::doctor {
namespace {

// The usual choices, which serve only as examples in a fix.
constexpr int usual_dscp = 26;
constexpr int usual_priority = 3;

bool has(int mask, int priority) { return (mask >> priority & 1) != 0; }

class Lossless {
 public:
  Lossless(const Host& host, const Port& port, const Interface& interface, Diagnosis& diagnosis)
      : host_{host},
        port_{port},
        interface_{interface},
        dcb_{interface.dcb.value_or(Dcb{})},
        diagnosis_{diagnosis},
        dscp_{traffic_class(host, port) >> 2},
        pfc_{dcb_.pfc_mask.value_or(0)} {
    const Gid* gid = chosen_gid(port);
    const bool is_in_doubt =
        !number_setting(host, "NCCL_IB_GID_INDEX", 255) && gid && gid->type.empty();
    if (!is_in_doubt || std::ranges::none_of(port.gids, &Gid::on_vlan))
      on_vlan_ = gid && gid->on_vlan;
    if (trusts_dscp()) {
      data_ = priority_of(dscp_);
      if (interface.cnp_dscp) cnp_ = priority_of(*interface.cnp_dscp);
    } else if (interface.dcb && port.driver.starts_with("mlx5")) {
      data_ = number_setting(host, "NCCL_IB_SL", 15).value_or(0) % priorities;
      if (interface.cnp_priority >= 0 && interface.cnp_priority < priorities) {
        cnp_ = interface.cnp_priority;
      }
    }
  }

  void check() const {
    check_ecn(notes("ecn"));
    check_cnps(notes("cnp"));
    check_forced_class(notes("dscp"));
    check_pauses(notes("pfc"));
    if (!interface_.dcb) {
      for (const char* name : {"dscp", "pfc", "dcbx", "ets"}) {
        notes(name).unchecked("the driver gives no DCB settings: " + interface_.dcb_error);
      }
      return;
    }
    check_trust(notes("dscp"));
    check_pfc(notes("pfc"));
    check_dcbx(notes("dcbx"));
    check_ets(notes("ets"));
  }

 private:
  static constexpr const char* priority_unknown = "the priority of RDMA traffic is not known";

  [[nodiscard]] Notes notes(const char* check) const {
    return {diagnosis_, check, {host_.name, port_.device, port_.number, interface_.name}};
  }

  [[nodiscard]] bool trusts_dscp() const { return !dcb_.priority_of_dscp.empty(); }

  [[nodiscard]] std::optional<int> priority_of(int dscp) const {
    const std::vector<int>& map = dcb_.priority_of_dscp;
    if (dscp < 0 || dscp >= std::ssize(map) || map[dscp] < 0) return std::nullopt;
    return map[dscp];
  }

  [[nodiscard]] int lossless_priority() const {
    if (pfc_ == 0 || has(pfc_, usual_priority)) return usual_priority;
    return std::countr_zero(static_cast<unsigned>(pfc_));
  }

  /// How to get RDMA onto the lossless priority.
  [[nodiscard]] std::string steer() const {
    const int priority = lossless_priority();
    if (!trusts_dscp() && on_vlan_ == true) return fmt::format("Set NCCL_IB_SL={}.", priority);
    const std::vector<int>& map = dcb_.priority_of_dscp;
    const auto mapped = std::ranges::find(map, priority);
    if (mapped == map.end()) {
      const int dscp = dscp_ ? dscp_ : usual_dscp;
      return fmt::format("Run `dcb app replace dev {} dscp-prio {}:{}`{}.", interface_.name, dscp,
                         priority, dscp_ ? "" : ", and set NCCL_IB_TC=106");
    }
    const auto dscp = priority_of(usual_dscp) == priority ? usual_dscp : mapped - map.begin();
    const auto value = dscp << 2 | 2;  // The low bits say that it can take ECN marks.
    return fmt::format("Set {} (DSCP {}), if that is what the switches expect.",
                       port_.forced_traffic_class ? fmt::format("{} to {}", forced_file(), value)
                                                  : fmt::format("NCCL_IB_TC={}", value),
                       dscp);
  }

  [[nodiscard]] std::string forced_file() const {
    return fmt::format("/sys/class/infiniband/{}/tc/{}/traffic_class", port_.device,
                       port_.number.value_or(1));
  }

  void check_forced_class(const Notes& notes) const {
    const auto asked = number_setting(host_, "NCCL_IB_TC", 255);
    if (!asked || *asked >> 2 == dscp_) return;
    notes.warning("traffic_class_overridden",
                  fmt::format("NCCL_IB_TC={} asks for DSCP {}, but the driver forces DSCP {}",
                              *asked, *asked >> 2, dscp_),
                  fmt::format("Make NCCL_IB_TC and {} agree.", forced_file()));
  }

  void check_trust(const Notes& notes) const {
    if (!trusts_dscp() && !on_vlan_.has_value()) {
      notes.unchecked("whether the job's GID is on a VLAN is not known; set NCCL_IB_GID_INDEX");
    } else if (!trusts_dscp() && on_vlan_ == false && (pfc_ != 0 || dscp_ != 0)) {
      notes.add(pfc_ ? Severity::error : Severity::warning, "dscp_not_trusted",
                "the NIC takes priorities from VLAN tags, not DSCP, and RDMA is on no VLAN",
                steer());
    } else if (trusts_dscp() && !data_) {
      notes.warning("dscp_unmapped", fmt::format("RDMA's DSCP {} is mapped to no priority", dscp_),
                    steer());
    } else if (!data_ || !dcb_.pfc_mask) {
      notes.unchecked(data_ ? "the lossless priority is not known" : priority_unknown);
    } else if (pfc_ != 0 && !has(pfc_, *data_)) {
      const std::string source = trusts_dscp() ? fmt::format("traffic class {} is DSCP {}",
                                                             traffic_class(host_, port_), dscp_)
                                               : "the service level sets the VLAN priority";
      notes.error("priority_not_lossless",
                  fmt::format("RDMA goes on priority {} ({}), but PFC is on {}", *data_, source,
                              priorities_in(pfc_)),
                  steer());
    }
  }

  void check_pfc(const Notes& notes) const {
    if (!dcb_.pfc_mask) return notes.unchecked("the driver gives no IEEE PFC settings");
    const bool is_set = data_ && (pfc_ ? has(pfc_, *data_) : *data_ != 0);
    const std::string only_one =
        fmt::format("Run `dcb pfc set dev {} prio-pfc all:off {}:on`, to match the switch.",
                    interface_.name, is_set ? *data_ : lossless_priority());
    if (pfc_ == 0) {
      if (firmware_runs_dcbx()) return notes.unchecked("DCBX has agreed on no PFC");
      notes.warning("pfc_off", "PFC is off, so congestion drops packets",
                    only_one + " A fabric that is meant to be lossy needs none.");
    } else if (std::popcount(static_cast<unsigned>(pfc_)) > 1) {
      notes.warning("pfc_several_priorities",
                    fmt::format("PFC is on priorities {}, and each needs headroom and spreads "
                                "pauses",
                                priorities_in(pfc_)),
                    only_one);
    }
  }

  void check_pauses(const Notes& notes) const {
    if (!interface_.global_pause) notes.unchecked("the driver does not say if global pause is on");
    if (interface_.global_pause.value_or(false)) {
      notes.warning(
          "global_pause", "global pause is on, which stops every priority at once",
          fmt::format("Run `ethtool -A {} rx off tx off`, and use PFC.", interface_.name));
    }
    if (pfc_ == 0) return;
    if (!interface_.pfc_watchdog_ms) return notes.unchecked("the driver shows no PFC watchdog");
    if (*interface_.pfc_watchdog_ms > 0) return;
    notes.warning(
        "pfc_watchdog_off",
        "the PFC watchdog is off, so a stalled host can pause the fabric for ever",
        fmt::format("Run `ethtool --set-tunable {} pfc-prevention-tout 100`.", interface_.name));
  }

  void check_ecn(const Notes& notes) const {
    if (!interface_.ecn_notify_mask || !interface_.ecn_react_mask) {
      return notes.unchecked(
          "only NVIDIA's own mlx5 driver shows if ECN is on; use the vendor's tool");
    }
    if (!data_) return notes.unchecked(priority_unknown);
    const auto check_role = [&](int mask, const char* folder, const char* failing) {
      if (has(mask, *data_)) return;
      notes.error("ecn_off", fmt::format("on priority {} the NIC {}", *data_, failing),
                  fmt::format("Run `echo 1 > /sys/class/net/{}/ecn/{}/enable/{}`.", interface_.name,
                              folder, *data_));
    };
    check_role(*interface_.ecn_notify_mask, "roce_np", "sends no CNPs for ECN marks");
    check_role(*interface_.ecn_react_mask, "roce_rp", "does not slow down for CNPs");
  }

  void check_cnps(const Notes& notes) const {
    if (!cnp_) return notes.unchecked("the priority of CNPs is not known; use the vendor's tool");
    if (!data_) return notes.unchecked(priority_unknown);
    if (*cnp_ != *data_ && !has(pfc_, *cnp_)) return;
    notes.warning(
        "cnp_priority",
        fmt::format("CNPs go on priority {}, where {}", *cnp_,
                    *cnp_ == *data_ ? "they queue behind the data" : "PFC can pause them"),
        "Give them a priority of their own without PFC, usually 6 by DSCP 48: see " + cnp_file() +
            ".");
  }

  [[nodiscard]] std::string cnp_file() const {
    if (!interface_.cnp_priority && !port_.pci.devices.empty()) {
      return fmt::format("/sys/kernel/debug/mlx5/{}/cc_params/np_cnp_dscp",
                         port_.pci.devices.back().address);
    }
    return fmt::format("/sys/class/net/{}/ecn/roce_np/{}", interface_.name,
                       trusts_dscp() ? "cnp_dscp" : "cnp_802p_prio");
  }

  void check_dcbx(const Notes& notes) const {
    if (!dcb_.dcbx_mode) return notes.unchecked("the driver does not say who runs DCBX");
    const int mode = *dcb_.dcbx_mode;
    const std::string take_over = fmt::format("`dcb dcbx set dev {} host ieee`", interface_.name);
    if (has_only_cee(mode)) {
      notes.warning("dcbx_cee", "DCBX speaks only CEE, which has no DSCP map",
                    fmt::format("Use IEEE DCBX on the switch, or run {}.", take_over));
    } else if (firmware_runs_dcbx() && dcb_.pfc_mask == 0) {
      notes.warning(
          "dcbx_no_pfc", "the NIC's firmware runs DCBX, and has agreed on no PFC",
          fmt::format("Have the switch advertise PFC, or run {} and set it here.", take_over));
    }
  }

  [[nodiscard]] bool firmware_runs_dcbx() const {
    return dcb_.dcbx_mode > 0 && !(*dcb_.dcbx_mode & DCB_CAP_DCBX_HOST);
  }

  static bool has_only_cee(int mode) {
    return (mode & (DCB_CAP_DCBX_VER_CEE | DCB_CAP_DCBX_VER_IEEE)) == DCB_CAP_DCBX_VER_CEE;
  }

  void check_ets(const Notes& notes) const {
    if (!dcb_.ets) return notes.unchecked("the driver gives no IEEE ETS settings");
    if (!data_) return notes.unchecked(priority_unknown);
    const Ets& ets = *dcb_.ets;
    const int own = ets.class_of_priority[*data_];
    if (own >= priorities) return notes.unchecked("RDMA's priority has no traffic class");
    if (ets.algorithm[own] == IEEE_8021QAZ_TSA_ETS && ets.percent[own] == 0) {
      notes.error(
          "ets_no_share", fmt::format("RDMA's class {} has 0% of the bandwidth", own),
          fmt::format("Give it most of it with `dcb ets set dev {} tc-bw`.", interface_.name));
    }
    const BitRate limit{1e3 * static_cast<double>(dcb_.max_kbits_per_s[own])};
    if (limit.bits_per_s > 0 && limit.bits_per_s < port_.rate_bits_per_s) {
      notes.warning(
          "ets_rate_limit", fmt::format("RDMA's class {} is limited to {}", own, to_text(limit)),
          fmt::format("Run `dcb maxrate set dev {} tc-maxrate {}:0`.", interface_.name, own));
    }
    if (!cnp_) return notes.unchecked("the CNPs' class is not known");
    if (*cnp_ != *data_ && ets.class_of_priority[*cnp_] == own) {
      notes.warning("ets_shared_class", fmt::format("CNPs queue with the data in class {}", own),
                    fmt::format("Give priority {} a strict class of its own with `dcb ets set dev "
                                "{} prio-tc`.",
                                *cnp_, interface_.name));
    }
  }

  const Host& host_;
  const Port& port_;
  const Interface& interface_;
  Dcb dcb_;
  Diagnosis& diagnosis_;
  int dscp_;
  int pfc_;
  std::optional<bool> on_vlan_;
  std::optional<int> data_, cnp_;  ///< Their priorities.
};

}  // namespace

int traffic_class(const Host& host, const Port& port) {
  return port.forced_traffic_class.value_or(number_setting(host, "NCCL_IB_TC", 255).value_or(0));
}

void check_lossless(const Host& host, const Port& port, Diagnosis& diagnosis) {
  const bool is_soft = port.transport == Transport::soft_roce;
  if (is_soft || port.interfaces.empty()) {
    for (const char* check : {"dscp", "pfc", "ecn", "cnp", "dcbx", "ets"}) {
      Notes{diagnosis, check, place_of(host, port)}.unchecked(
          is_soft ? "Soft-RoCE has no priorities or congestion control of its own"
                  : "the port's interface is not in this network namespace");
    }
    return;
  }
  for (const Interface& interface : port.interfaces) {
    Lossless{host, port, interface, diagnosis}.check();
  }
}

}  // namespace fabscope::doctor
