#include "plugin/health/gids.h"

#include <arpa/inet.h>

#include <bit>

#include "plugin/os/sysfs.h"

namespace fabscope::plugin {
namespace {

bool is_in_range(const GidBytes& gid, const GidWish& wish) {
  for (int bit = 0; bit < wish.prefix_bits; ++bit) {
    if ((gid[bit / 8] ^ wish.prefix[bit / 8]) & (0x80 >> bit % 8)) return false;
  }
  return true;
}

/// Higher is better.
int merit(const Gid& gid, const GidWish& wish) {
  const bool has_version = gid.type.ends_with(wish.roce_version == 2 ? "v2" : "v1");
  const bool has_family = gid.family() == (wish.ipv6 ? "IPv6" : "IPv4");
  return 4 * has_version + (gid.family() == "link-local" ? 0 : 1 + has_family);
}

}  // namespace

GidBytes Gid::bytes() const {
  GidBytes value{};
  ::inet_pton(AF_INET6, address.c_str(), value.data());
  return value;
}

std::string Gid::family() const {
  const auto value = std::bit_cast<in6_addr>(bytes());
  if (IN6_IS_ADDR_V4MAPPED(&value)) return "IPv4";
  return IN6_IS_ADDR_LINKLOCAL(&value) ? "link-local" : "IPv6";
}

std::vector<Gid> read_gids(const std::filesystem::path& port) {
  std::vector<Gid> table;
  for (const std::filesystem::path& file : entries(port / "gids")) {
    Gid gid{.index = static_cast<int>(std::strtol(file.filename().c_str(), nullptr, 10)),
            .address = read_line(file)};
    // An unused entry may have a prefix all the same.
    if (std::bit_cast<std::array<std::uint64_t, 2>>(gid.bytes())[1] == 0) continue;
    gid.type = read_line(port / "gid_attrs/types" / file.filename());
    gid.interface = read_line(port / "gid_attrs/ndevs" / file.filename());
    table.push_back(gid);
  }
  return table;
}

const Gid* choose_gid(const std::vector<Gid>& table, bool is_roce, const GidWish& wish) {
  const auto at = [&](int index) {
    const auto found = std::ranges::find(table, index, &Gid::index);
    return found == table.end() ? nullptr : &*found;
  };
  if (!is_roce) {
    const Gid* routable = at(wish.routable_index);
    return routable && floating_lid(routable->bytes()) != 0 ? routable : at(0);
  }
  if (wish.index >= 0) return at(wish.index);
  const Gid* best = nullptr;
  for (const Gid& gid : table) {
    if (!is_in_range(gid.bytes(), wish)) continue;
    if (!best || merit(gid, wish) > merit(*best, wish)) best = &gid;
  }
  return best;
}

}  // namespace fabscope::plugin
