#include "plugin/transport/interfaces.h"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "plugin/error.h"
#include "plugin/health/net_devices.h"
#include "plugin/sysfs.h"

namespace fabscope::plugin {
namespace {

/// Asks the kernel, not sysfs, which shows the namespace that mounted it rather than ours.
bool query(const std::string& name, unsigned long what, ifreq& request) {
  const Descriptor socket{::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  return ::ioctl(socket.get(), what, &request) == 0;
}

bool query_ethtool(const std::string& name, void* command) {
  return ask_ethtool(Descriptor{::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)}.get(), name,
                     command);
}

/// Veth pairs, taps and most paravirtual NICs claim a speed that means nothing.
bool has_true_speed(const Device& device) {
  constexpr std::array paravirtual{"virtio_net", "hv_netvsc", "vif", "vmxnet3"};
  if (device.driver == "bonding" || device.driver.starts_with("802.1Q")) return true;
  return !device.pci_path.empty() && std::ranges::count(paravirtual, device.driver) == 0;
}

Device describe(const std::string& name) {
  Device device;
  device.name = name;
  device.pci_path = resolve("/sys/class/net/" + name + "/device");
  device.model = pci_model(device.pci_path);
  if (ifreq request{}; query(name, SIOCGIFMTU, request)) device.mtu = request.ifr_mtu;

  ethtool_drvinfo driver{};
  driver.cmd = ETHTOOL_GDRVINFO;
  if (query_ethtool(name, &driver)) {
    device.driver = driver.driver;
    device.firmware = driver.fw_version;
  }
  ethtool_cmd link{};
  link.cmd = ETHTOOL_GSET;
  if (has_true_speed(device) && query_ethtool(name, &link)) {
    const auto mbps = static_cast<std::int32_t>(ethtool_cmd_speed(&link));
    if (mbps > 0) device.line_rate_bits_per_s = std::int64_t{mbps} * 1'000'000;
  }
  return device;
}

bool is_usable(const ifaddrs& entry, int family) {
  if (!entry.ifa_addr || entry.ifa_addr->sa_family != family) return false;
  if (!(entry.ifa_flags & IFF_RUNNING)) return false;
  // A link-local address needs a scope, which means nothing on another host.
  return family == AF_INET ||
         !IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<sockaddr_in6*>(entry.ifa_addr)->sin6_addr);
}

auto list_addresses() {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) throw system_error(errno, "cannot list the network interfaces");
  return std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)>{list, ::freeifaddrs};
}

/// The entry is IPv4 or IPv6.
Address address_of(const ifaddrs& entry) {
  Address address{};
  address.any.sa_family = entry.ifa_addr->sa_family;
  std::memcpy(&address, entry.ifa_addr, address.size());
  return address;
}

std::vector<Interface> admitted(const NameFilter& filter, int only_family) {
  const auto list = list_addresses();
  std::vector<Interface> found;
  for (const int family : {AF_INET, AF_INET6}) {
    if (only_family != 0 && family != only_family) continue;
    for (const ifaddrs* entry = list.get(); entry; entry = entry->ifa_next) {
      const std::string name = entry->ifa_name;
      const auto same = [&](const Interface& known) { return known.device.name == name; };
      if (!is_usable(*entry, family) || !filter.admits(name) || std::ranges::any_of(found, same)) {
        continue;
      }
      Interface next{describe(name), address_of(*entry)};
      next.device.counters = interface_counter_source(name);
      next.device.guid = found.size();
      found.push_back(next);
    }
  }
  return found;
}

/// Ranks are spread over the interfaces, so a management network must not be among them.
void keep_fastest(std::vector<Interface>& found) {
  const auto rate = [](const Interface& each) { return each.device.line_rate_bits_per_s; };
  const auto fastest = rate(*std::ranges::max_element(found, {}, rate));
  std::erase_if(found, [&](const Interface& each) { return rate(each) != fastest; });
  if (!fastest) found.resize(1);
}

}  // namespace

bool is_own_address(const Address& address) {
  const auto list = list_addresses();
  for (const ifaddrs* entry = list.get(); entry; entry = entry->ifa_next) {
    if (is_usable(*entry, address.any.sa_family) && address_of(*entry).host() == address.host()) {
      return true;
    }
  }
  return false;
}

std::vector<Interface> find_interfaces(const TransportSettings& settings) {
  const NameFilter& filter = settings.interfaces;
  std::vector<Interface> found =
      admitted(filter.empty() ? NameFilter{"^lo,docker,virbr,br-,veth,cni,flannel"} : filter,
               settings.address_family);
  if (filter.empty() && found.empty()) found = admitted(filter, settings.address_family);
  if (found.empty()) {
    throw Error{abi::Result::invalid_usage,
                fmt::format("no interface that is up and has an address matches "
                            "NCCL_SOCKET_IFNAME={}. Choose one from `ip -brief address`.",
                            filter.text())};
  }
  if (filter.empty()) keep_fastest(found);
  return found;
}

}  // namespace fabscope::plugin
