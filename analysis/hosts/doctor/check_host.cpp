#include <fmt/format.h>

#include "analysis/hosts/doctor/checks.h"
#include "workloads/core/units.h"
#include "workloads/input/text.h"

namespace fabscope::doctor {
namespace {

void check_values(const Host& host, const Notes& notes) {
  const auto reject = [&](const char* variable, const std::string& wanted) {
    notes.error("bad_setting",
                fmt::format("{}={} is not {}", variable, host.setting(variable), wanted),
                "Correct or unset it, in the environment or in nccl.conf.");
  };
  const std::initializer_list<std::tuple<const char*, int, int>> ranges{
      {"NCCL_IB_TC", -1, 255},
      {"NCCL_IB_SL", -1, 15},
      {"NCCL_IB_GID_INDEX", -1, 255},
      {"NCCL_IB_ROCE_VERSION_NUM", 1, 2}};
  for (const auto& [variable, minimum, maximum] : ranges) {
    if (host.setting(variable).empty() || number_setting(host, variable, maximum, minimum))
      continue;
    reject(variable, fmt::format("a whole number from {} to {}", minimum, maximum));
  }
  for (const char* variable : {"NCCL_IB_ADDR_FAMILY", "NCCL_SOCKET_FAMILY"}) {
    const std::string family = host.setting(variable);
    if (!family.empty() && family != "AF_INET" && family != "AF_INET6")
      reject(variable, "AF_INET or AF_INET6");
  }
}

void check_choice_of_ports(const Host& host, bool has_rdma, const Notes& notes) {
  const std::string interfaces = host.setting("NCCL_SOCKET_IFNAME");
  if (host.ports.empty()) {
    notes.error("no_interface",
                interfaces.empty() ? "no network interface is up"
                                   : "no interface matches NCCL_SOCKET_IFNAME=" + interfaces,
                "Choose one from `ip -brief address`, and set NCCL_SOCKET_IFNAME to it.");
  }
  if (!host.mixed_kinds.empty()) {
    notes.error("mixed_ports", host.mixed_kinds,
                "Set the ports to one link type, or choose those of one with NCCL_IB_HCA.");
  }
  if (has_rdma && folded(host.setting("NCCL_NET")) == "socket") {
    notes.warning("no_rdma", "NCCL_NET=Socket makes NCCL jobs use TCP",
                  "Unset NCCL_NET. If TCP is meant, set NCCL_IB_DISABLE=1.");
  }
  if (has_rdma || disables_rdma(host)) return;
  if (host.unselected_ports.empty()) {
    notes.warning("no_rdma", "there is no RDMA device, so jobs will use TCP",
                  "Load the NIC's RDMA driver (mlx5_ib, bnxt_re or irdma), and give a container "
                  "/dev/infiniband. If TCP is meant, set NCCL_IB_DISABLE=1.");
  } else {
    const std::string filter = host.setting("NCCL_IB_HCA");
    notes.error("no_port_selected",
                fmt::format("no RDMA port can be used{}: {}",
                            filter.empty() ? "" : " with NCCL_IB_HCA=" + filter, host.left_out),
                filter.empty()
                    ? "Use the net plugin of the NIC's vendor, with --transport wrap."
                    : fmt::format("Unset it, or choose from {}.", some_of(host.unselected_ports)));
  }
}

void check_memlock(const Host& host, const Notes& notes) {
  if (!host.memlock_bytes) return notes.unchecked("/proc/self/limits cannot be read");
  if (*host.memlock_bytes < 0) return;
  constexpr std::int64_t enough_to_start = 1 << 30;
  notes.add(*host.memlock_bytes < enough_to_start ? Severity::error : Severity::warning,
            "memlock_limited",
            fmt::format("a process may lock only {}, and RDMA locks every buffer",
                        to_text(Bytes{static_cast<std::uint64_t>(*host.memlock_bytes)})),
            "Put `* - memlock unlimited` in /etc/security/limits.conf; give slurmd "
            "LimitMEMLOCK=infinity, and a container --ulimit memlock=-1.");
}

void check_clock(const Host& host, const Notes& notes) {
  if (!host.clock.synchronized) return notes.unchecked("the kernel refuses adjtimex here");
  if (*host.clock.synchronized) return;
  notes.warning("clock_unsynchronized", "the kernel says that nothing disciplines its clock",
                "Run chronyd with `rtcsync`, or ptp4l and phc2sys.");
}

}  // namespace

void check_host(const Host& host, Diagnosis& diagnosis) {
  const Place place{host.name};
  const bool has_rdma = !host.ports.empty() && host.ports.front().transport != Transport::tcp;
  const Notes settings{diagnosis, "settings", place};
  check_values(host, settings);
  for (const std::string& flaw : host.file_flaws) {
    settings.warning("conf_misread", flaw,
                     "Save the file as UTF-8 with no byte order mark and with Unix line ends, "
                     "and write each line as NAME=VALUE.");
  }
  check_choice_of_ports(host, has_rdma, settings);
  if (has_rdma) check_memlock(host, {diagnosis, "memlock", place});
  check_clock(host, {diagnosis, "clock", place});
}

}  // namespace fabscope::doctor
