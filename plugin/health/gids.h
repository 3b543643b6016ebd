// A port's table of global identifiers (GIDs), and which entry a job uses.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace fabscope::plugin {

using GidBytes = std::array<std::uint8_t, 16>;

struct Gid {
  int index = 0;
  std::string type;       ///< "RoCE v2" or "IB/RoCE v1"; empty if it cannot be read.
  std::string address;    ///< Eight groups of four digits.
  std::string interface;  ///< Empty on InfiniBand.

  [[nodiscard]] GidBytes bytes() const;
  /// "IPv4", "IPv6" or "link-local".
  [[nodiscard]] std::string family() const;
};

struct GidWish {
  int index = -1;  ///< If set, it decides alone on RoCE.
  int roce_version = 2;
  bool ipv6 = false;
  /// The first `prefix_bits` of the GID must equal these. IPv4 is mapped into IPv6.
  GidBytes prefix{};
  int prefix_bits = 0;
  int routable_index = 1;  ///< Where InfiniBand's subnet manager puts a GID with a floating LID.
};

/// The entries that are in use. `port` is such as /sys/class/infiniband/mlx5_0/ports/1.
std::vector<Gid> read_gids(const std::filesystem::path& port);

/// On RoCE: the wished version, and in it the wished address family, then any routable address,
/// then a link-local one. On InfiniBand: the one with a floating LID, or else the first. Null if
/// the wish cannot be met.
const Gid* choose_gid(const std::vector<Gid>& table, bool is_roce, const GidWish& wish);

/// The local identifier (LID) by which other InfiniBand subnets reach this GID; 0 if it has none.
inline std::uint16_t floating_lid(const GidBytes& gid) {
  return static_cast<std::uint16_t>(gid[4] << 8 | gid[5]);
}

/// The floating LID is part of the prefix, and differs between the leaves of one subnet.
inline bool in_same_subnet(const GidBytes& one, const GidBytes& other) {
  return one[6] == other[6] && one[7] == other[7];
}

}  // namespace fabscope::plugin
