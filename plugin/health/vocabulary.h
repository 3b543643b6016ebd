// One name for each thing that ports count, and where each driver keeps it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace fabscope::plugin {

/// A place that holds counters. A port has some of them.
enum class Origin {
  // `ethtool -S`, summed over the interfaces.
  mlx5_port,      ///< The physical port, which a virtual function cannot see.
  mlx5_function,  ///< This function's traffic.
  bnxt_en,
  ice,
  // The RDMA port's hw_counters/.
  mlx5_ib,
  bnxt_re,
  irdma,
  rxe,
  // The RDMA port's counters/.
  infiniband,    ///< On an InfiniBand link.
  mlx5_traffic,  ///< On either link. They count RDMA alone.
  // The kernel's statistics, summed over the interfaces.
  link,           ///< Any interface.
  link_traffic,   ///< Where no traffic bypasses the kernel.
  link_hardware,  ///< A real NIC whose driver's own names are not known.
  // /proc/net/snmp and /proc/net/netstat, for the whole network namespace.
  tcp,
  tcp_extended,
};

/// What a counter does at the end of its range.
struct Range {
  int bits = 64;
  bool sticks = false;  ///< Stays at its maximum, as InfiniBand's do. Otherwise it wraps.
};

struct Spelling {
  Origin origin;
  std::string names;  ///< Several, joined by `+`, are added.
  Range range;
  std::uint64_t scale = 1;
};

struct Word {
  std::string name;
  bool is_fault;
  std::vector<Spelling> spellings;  ///< The first that a port has is used.
};

const std::vector<Word>& vocabulary();

}  // namespace fabscope::plugin
