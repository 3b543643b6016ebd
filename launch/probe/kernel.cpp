#include "launch/probe/kernel.h"

#include <ifaddrs.h>
#include <linux/dcbnl.h>
#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/timex.h>

namespace fabscope::doctor {
namespace {

namespace netlink = plugin::netlink;
using netlink::value_of;

class RunningKernel final : public Kernel {
 public:
  plugin::NetDevices& devices() override { return *devices_; }

  netlink::Answer dcb(const std::string& interface) override {
    const dcbmsg header{AF_UNSPEC, DCB_CMD_IEEE_GET, 0};
    return socket_.ask(
        RTM_GETDCB, netlink::request_about(netlink::bytes_of(header), DCB_ATTR_IFNAME, interface));
  }

  std::optional<bool> global_pause(const std::string& interface) override {
    ethtool_pauseparam pause{ETHTOOL_GPAUSEPARAM};
    if (!ask(interface, &pause)) return std::nullopt;
    return pause.rx_pause || pause.tx_pause;
  }

  std::optional<int> pfc_watchdog_ms(const std::string& interface) override {
    // An ethtool_tunable, with room for its value.
    struct {
      std::uint32_t command = ETHTOOL_GTUNABLE, id = ETHTOOL_PFC_PREVENTION_TOUT;
      std::uint32_t type = ETHTOOL_TUNABLE_U16, length = sizeof(std::uint16_t);
      std::uint16_t value = 0;
    } tunable;
    static_assert(offsetof(decltype(tunable), value) == sizeof(ethtool_tunable));
    if (!ask(interface, &tunable)) return std::nullopt;
    return tunable.value;
  }

  std::optional<double> rate_bits_per_s(const std::string& interface) override {
    ethtool_cmd link{ETHTOOL_GSET};
    if (!ask(interface, &link)) return std::nullopt;
    const auto mbits_per_s = static_cast<std::int32_t>(ethtool_cmd_speed(&link));
    return mbits_per_s > 0 ? std::optional{mbits_per_s * 1e6} : std::nullopt;
  }

  bool has_address(const std::string& interface) override {
    ifaddrs* list = nullptr;
    if (::getifaddrs(&list) != 0) return true;
    bool found = false;
    for (const ifaddrs* entry = list; entry; entry = entry->ifa_next) {
      if (!entry->ifa_addr || interface != entry->ifa_name) continue;
      const auto* address = reinterpret_cast<const sockaddr_in6*>(entry->ifa_addr);
      found |=
          entry->ifa_addr->sa_family == AF_INET ||
          (entry->ifa_addr->sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&address->sin6_addr));
    }
    ::freeifaddrs(list);
    return found;
  }

  std::optional<bool> clock_is_synchronized() override {
    timex query{};  // With no mode set, it adjusts nothing.
    if (::adjtimex(&query) < 0) return std::nullopt;
    return !(query.status & STA_UNSYNC);
  }

 private:
  bool ask(const std::string& interface, void* command) {
    return plugin::ask_ethtool(socket_.descriptor(), interface, command);
  }

  std::unique_ptr<plugin::NetDevices> devices_ = plugin::kernel_net_devices();
  netlink::Socket socket_;
};

std::vector<int> dscp_map(netlink::View table) {
  constexpr int code_points = 64;
  std::vector<int> map;
  for (const netlink::Attribute& entry : netlink::attributes(table)) {
    const auto app = value_of<dcb_app>(entry.payload);
    if (entry.type != DCB_ATTR_IEEE_APP || !app || app->selector != IEEE_8021QAZ_APP_SEL_DSCP ||
        app->protocol >= code_points || app->priority >= priorities) {
      continue;
    }
    map.resize(code_points, -1);
    // Of several entries for one code point, the kernel's drivers take the highest.
    map[app->protocol] = std::max<int>(map[app->protocol], app->priority);
  }
  return map;
}

}  // namespace

std::unique_ptr<Kernel> running_kernel() { return std::make_unique<RunningKernel>(); }

std::optional<Dcb> parse_dcb(netlink::View message) {
  const auto header = value_of<dcbmsg>(message);
  if (!header || header->cmd != DCB_CMD_IEEE_GET) return std::nullopt;
  const netlink::View attributes = message.subspan(sizeof *header);
  const netlink::View ieee = netlink::find(attributes, DCB_ATTR_IEEE);
  if (ieee.empty()) return std::nullopt;

  Dcb dcb;
  dcb.dcbx_mode = value_of<std::uint8_t>(netlink::find(attributes, DCB_ATTR_DCBX));
  dcb.priority_of_dscp = dscp_map(netlink::find(ieee, DCB_ATTR_IEEE_APP_TABLE));
  if (const auto pfc = value_of<ieee_pfc>(netlink::find(ieee, DCB_ATTR_IEEE_PFC))) {
    dcb.pfc_mask = pfc->pfc_en;
  }
  if (const auto given = value_of<ieee_ets>(netlink::find(ieee, DCB_ATTR_IEEE_ETS))) {
    Ets& ets = dcb.ets.emplace();
    ets.willing = given->willing != 0;
    std::ranges::copy(given->prio_tc, ets.class_of_priority.begin());
    std::ranges::copy(given->tc_tsa, ets.algorithm.begin());
    std::ranges::copy(given->tc_tx_bw, ets.percent.begin());
  }
  if (const auto limits = value_of<ieee_maxrate>(netlink::find(ieee, DCB_ATTR_IEEE_MAXRATE))) {
    std::ranges::copy(limits->tc_maxrate, dcb.max_kbits_per_s.begin());
  }
  return dcb;
}

}  // namespace fabscope::doctor
