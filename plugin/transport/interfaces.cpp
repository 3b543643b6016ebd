#include "plugin/transport/interfaces.h"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "plugin/error.h"
#include "plugin/health/net_devices.h"
#include "plugin/os/sysfs.h"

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
  if (device.driver == "bonding" || device.driver.starts_with("802.1Q")) return true;
  return !device.pci_path.empty() && !is_paravirtual(device.driver);
}

Device describe(const std::string& name, const std::string& sysfs) {
  Device device;
  device.name = name;
  device.pci_path = resolve(sysfs + "/class/net/" + name + "/device");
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

bool has_address(const ifaddrs& entry, int family) {
  if (!entry.ifa_addr || entry.ifa_addr->sa_family != family) return false;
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

/// Each interface once, IPv4 first.
std::vector<const ifaddrs*> addressed(const ifaddrs* list, int only_family) {
  std::vector<const ifaddrs*> found;
  for (const int family : {AF_INET, AF_INET6}) {
    if (only_family != 0 && family != only_family) continue;
    for (const ifaddrs* entry = list; entry; entry = entry->ifa_next) {
      const auto same = [&](const ifaddrs* known) {
        return std::string_view{known->ifa_name} == entry->ifa_name;
      };
      if (has_address(*entry, family) && std::ranges::none_of(found, same)) found.push_back(entry);
    }
  }
  return found;
}

bool is_running(const ifaddrs& entry) { return entry.ifa_flags & IFF_RUNNING; }

/// `root` is HOST:PORT or [ADDRESS]:PORT.
bool shares_subnet(const ifaddrs& entry, const std::string& root) {
  std::string host = root.substr(0, root.rfind(':'));
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  const addrinfo wish{.ai_family = entry.ifa_addr->sa_family};
  addrinfo* found = nullptr;
  if (host.empty() || !entry.ifa_netmask ||
      ::getaddrinfo(host.c_str(), nullptr, &wish, &found) != 0) {
    return false;
  }
  const auto network = [&](const sockaddr* address) {
    const bool is_v4 = wish.ai_family == AF_INET;
    const std::size_t first =
        is_v4 ? offsetof(sockaddr_in, sin_addr) : offsetof(sockaddr_in6, sin6_addr);
    std::vector<int> bytes;
    for (std::size_t i = first; i < first + (is_v4 ? 4 : 16); ++i) {
      bytes.push_back(reinterpret_cast<const std::uint8_t*>(address)[i] &
                      reinterpret_cast<const std::uint8_t*>(entry.ifa_netmask)[i]);
    }
    return bytes;
  };
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner{found, ::freeaddrinfo};
  return network(found->ai_addr) == network(entry.ifa_addr);
}

/// NCCL's order of preference; lower is better.
int setup_preference(const ifaddrs& entry, const TransportSettings& settings) {
  if (!settings.interfaces.empty()) return 0;
  const std::string_view name = entry.ifa_name;
  if (name.starts_with("ib")) return 0;
  if (shares_subnet(entry, settings.root_address)) return 1;
  if (name.starts_with("docker")) return 3;
  if (name.starts_with("lo")) return 4;
  return name.starts_with("virbr") ? 5 : 2;
}

Error no_interface(const NameFilter& filter) {
  return {abi::Result::invalid_usage,
          fmt::format("no interface that is up and has an address matches "
                      "NCCL_SOCKET_IFNAME={}. Choose one from `ip -brief address`.",
                      filter.text())};
}

}  // namespace

bool is_own_address(const Address& address) {
  const auto list = list_addresses();
  for (const ifaddrs* entry = list.get(); entry; entry = entry->ifa_next) {
    if (is_running(*entry) && has_address(*entry, address.any.sa_family) &&
        address_of(*entry).host() == address.host()) {
      return true;
    }
  }
  return false;
}

Interfaces find_interfaces(const TransportSettings& settings) {
  const auto list = list_addresses();
  std::map<std::string, Interface> by_name;
  std::vector<HostPort> ports;
  for (const ifaddrs* entry : addressed(list.get(), settings.address_family)) {
    const Device device = describe(entry->ifa_name, settings.sysfs);
    const bool running = is_running(*entry);
    // A NIC with an address and no link is a rail that is down. A bridge is just idle.
    if (!running && device.pci_path.empty()) continue;
    by_name[device.name] = {device, address_of(*entry)};
    ports.push_back({.device = device.name,
                     .state = running ? "ACTIVE" : "DOWN",
                     .has_link = running,
                     .rate_bits_per_s = device.line_rate_bits_per_s.value_or(0),
                     .pci_path = device.pci_path});
  }
  Interfaces found{choose_interfaces(std::move(ports), settings.sysfs, settings.interfaces)};
  if (found.choice.rails.empty()) throw no_interface(settings.interfaces);
  if (const std::string problem = found.choice.problem(); !problem.empty()) {
    throw Error{abi::Result::invalid_usage, problem};
  }
  for (const HostPort& rail : found.choice.rails) {
    Device& device = found.chosen.emplace_back(by_name.at(rail.device)).device;
    device.counters = interface_counter_source(rail.device);
    device.guid = found.chosen.size() - 1;
  }
  return found;
}

Address setup_address(const TransportSettings& settings) {
  const auto list = list_addresses();
  std::vector<const ifaddrs*> usable = addressed(list.get(), settings.address_family);
  std::erase_if(usable, [&](const ifaddrs* entry) {
    return !is_running(*entry) || !settings.interfaces.admits(entry->ifa_name);
  });
  if (usable.empty()) throw no_interface(settings.interfaces);
  return address_of(**std::ranges::min_element(
      usable, {}, [&](const ifaddrs* entry) { return setup_preference(*entry, settings); }));
}

}  // namespace fabscope::plugin
