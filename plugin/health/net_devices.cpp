#include "plugin/health/net_devices.h"

#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <array>

namespace fabscope::plugin {
namespace {

using netlink::value_of;

/// The kernel writes as many statistics as the driver has at that moment, whatever room there is.
/// So they go to a reservation that is touched only as far as they reach, and whose end faults.
class Reservation {
 public:
  static constexpr std::size_t size = 4 << 20;

  Reservation() : start_{::mmap(nullptr, 2 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)} {
    usable_ = start_ != MAP_FAILED && ::mprotect(start_, size, PROT_READ | PROT_WRITE) == 0;
  }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() {
    if (start_ != MAP_FAILED) ::munmap(start_, 2 * size);
  }

  /// A zeroed command at its start; null if there was no memory.
  template <typename Command>
  Command* command(std::uint32_t code) {
    if (!usable_) return nullptr;
    auto* made = static_cast<Command*>(std::memset(start_, 0, sizeof(Command)));
    made->cmd = code;
    return made;
  }

 private:
  void* start_;
  bool usable_;
};

class KernelNetDevices final : public NetDevices {
 public:
  std::vector<NetLink> links() override {
    // Without a filter, a dump's buffers are not sized for the largest interface.
    netlink::Buffer request(sizeof(ifinfomsg));
    netlink::append(request, IFLA_EXT_MASK,
                    netlink::bytes_of(std::uint32_t{RTEXT_FILTER_SKIP_STATS}));
    const netlink::Answer answer = socket_.ask(RTM_GETLINK, request, true);
    std::vector<NetLink> found(answer.messages.size());
    std::ranges::transform(answer.messages, found.begin(), parse_link);
    return found;
  }

  std::optional<NetLink> link(const std::string& name) override {
    const netlink::Answer answer = socket_.ask(
        RTM_GETLINK, netlink::request_about(netlink::bytes_of(ifinfomsg{}), IFLA_IFNAME, name));
    if (answer.messages.empty()) return std::nullopt;
    return parse_link(answer.messages.front());
  }

  std::string driver(const std::string& name) override {
    auto* info = room_.command<ethtool_drvinfo>(ETHTOOL_GDRVINFO);
    return ask(name, info) ? netlink::text_of(netlink::bytes_of(info->driver)) : "";
  }

  std::vector<std::string> statistic_names(const std::string& name) override {
    auto* strings = room_.command<ethtool_gstrings>(ETHTOOL_GSTRINGS);
    if (strings) strings->string_set = ETH_SS_STATS;
    if (!ask(name, strings)) return {};
    std::vector<std::string> names(strings->len);
    const auto* next = reinterpret_cast<const std::byte*>(strings + 1);
    for (std::string& each : names) {
      each = netlink::text_of({next, ETH_GSTRING_LEN});
      next += ETH_GSTRING_LEN;
    }
    return names;
  }

  std::span<const std::uint64_t> statistics(const std::string& name) override {
    auto* values = room_.command<ethtool_stats>(ETHTOOL_GSTATS);
    if (!ask(name, values)) return {};
    return {reinterpret_cast<const std::uint64_t*>(values + 1), values->n_stats};
  }

 private:
  bool ask(const std::string& name, void* command) {
    return command && ask_ethtool(socket_.descriptor(), name, command);
  }

  netlink::Socket socket_;
  Reservation room_;
};

void add_members(const std::vector<NetLink>& links, const NetLink& link, int depth,
                 std::vector<std::string>& members) {
  // A veth names its peer where a VLAN names its parent, so go by kind.
  constexpr std::array stacked{"vlan", "macvlan", "ipvlan"};
  constexpr int deepest = 8;  // The kernel's limit.
  const bool is_stacked = std::ranges::count(stacked, link.kind) > 0;
  const bool is_bond = link.kind == "bond" || link.kind == "team";
  const std::size_t before = members.size();
  for (const NetLink& other : links) {
    const bool is_below =
        (is_stacked && other.index == link.lower) || (is_bond && other.master == link.index);
    if (is_below && depth < deepest) add_members(links, other, depth + 1, members);
  }
  if (members.size() == before) members.push_back(link.name);
}

}  // namespace

NetLink parse_link(netlink::View message) {
  const auto header = value_of<ifinfomsg>(message);
  if (!header) return {};
  NetLink link{.index = header->ifi_index, .flags = header->ifi_flags};
  bool lower_is_elsewhere = false;
  for (const auto& [type, payload] : netlink::attributes(message.subspan(sizeof *header))) {
    switch (type) {
      case IFLA_IFNAME: link.name = netlink::text_of(payload); break;
      case IFLA_LINKINFO:
        link.kind = netlink::text_of(netlink::find(payload, IFLA_INFO_KIND));
        break;
      case IFLA_LINK: link.lower = value_of<int>(payload).value_or(0); break;
      case IFLA_LINK_NETNSID: lower_is_elsewhere = true; break;
      case IFLA_MASTER: link.master = value_of<int>(payload).value_or(0); break;
      case IFLA_MTU: link.mtu = value_of<int>(payload).value_or(0); break;
      case IFLA_CARRIER_DOWN_COUNT: link.carrier_downs = value_of<std::uint32_t>(payload); break;
      case IFLA_STATS64:
        // Kernels add fields at the end, so it may be shorter or longer than ours.
        if (payload.size() < offsetof(rtnl_link_stats64, tx_aborted_errors)) break;
        std::memcpy(&link.statistics.emplace(), payload.data(),
                    std::min(payload.size(), sizeof(rtnl_link_stats64)));
        break;
      default: break;
    }
  }
  if (lower_is_elsewhere) link.lower = 0;
  return link;
}

std::vector<std::string> physical_members(const std::vector<NetLink>& links,
                                          const std::string& name) {
  std::vector<std::string> members;
  const auto link = std::ranges::find(links, name, &NetLink::name);
  if (link != links.end()) add_members(links, *link, 0, members);
  return members;
}

std::unique_ptr<NetDevices> kernel_net_devices() { return std::make_unique<KernelNetDevices>(); }

bool ask_ethtool(int socket, const std::string& name, void* command) {
  if (name.size() >= IFNAMSIZ) return false;
  ifreq request{};
  name.copy(request.ifr_name, name.size());
  request.ifr_data = static_cast<char*>(command);
  return ::ioctl(socket, SIOCETHTOOL, &request) == 0;
}

}  // namespace fabscope::plugin
