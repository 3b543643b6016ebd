#include "plugin/transport/verbs/gid.h"

#include <fmt/format.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>

#include "plugin/error.h"
#include "plugin/sysfs.h"

namespace fabscope::plugin {
namespace {

std::optional<Gid> read_gid(const Adapter& adapter, std::uint8_t port, int index) {
  Gid gid{index};
  if (verbs().query_gid(adapter.context(), port, index, &gid.value) != 0 ||
      gid.value.global.interface_id == 0) {
    return std::nullopt;
  }
  const auto attribute = [&](const char* name) {
    return read_line(adapter.sysfs() / fmt::format("ports/{}/gid_attrs/{}/{}", port, name, index));
  };
  gid.type = attribute("types");
  gid.interface = attribute("ndevs");
  return gid;
}

bool is_in_range(const ibv_gid& gid, const GidWish& wish) {
  for (int bit = 0; bit < wish.prefix_bits; ++bit) {
    if ((gid.raw[bit / 8] ^ wish.prefix[bit / 8]) & (0x80 >> bit % 8)) return false;
  }
  return true;
}

/// Higher is better.
int merit(const Gid& gid, const GidWish& wish) {
  const auto address = std::bit_cast<in6_addr>(gid.value);
  const bool has_version = gid.type.ends_with(wish.roce_version == 2 ? "v2" : "v1");
  const bool has_family = IN6_IS_ADDR_V4MAPPED(&address) != wish.ipv6;
  return 4 * has_version + (IN6_IS_ADDR_LINKLOCAL(&address) ? 0 : 1 + has_family);
}

}  // namespace

Gid choose_gid(const Adapter& adapter, std::uint8_t port, const ibv_port_attr& attributes,
               const GidWish& wish) {
  const bool is_roce = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
  const bool is_fixed = !is_roce || wish.index >= 0;
  const int first = is_roce ? std::max(wish.index, 0) : 0;
  const int end = is_fixed ? first + 1 : std::min(attributes.gid_tbl_len, 256);
  std::optional<Gid> best;
  for (int index = first; index < end; ++index) {
    const std::optional<Gid> gid = read_gid(adapter, port, index);
    if (!gid || (!is_fixed && !is_in_range(gid->value, wish))) continue;
    if (!best || merit(*gid, wish) > merit(*best, wish)) best = gid;
  }
  if (best) return *best;
  const std::string problem =
      is_fixed               ? fmt::format("at index {}. Correct or unset NCCL_IB_GID_INDEX", first)
      : wish.prefix_bits > 0 ? "in NCCL_IB_ADDR_RANGE. Correct or unset it"
                             : "at all. Give its interface an address";
  throw Error{abi::Result::system_error,
              fmt::format("{}:{} has no GID {}.", adapter.name(), port, problem)};
}

}  // namespace fabscope::plugin
