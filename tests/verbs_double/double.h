// A libibverbs whose NICs are all in one process. It follows rdma-core's mlx5 provider in what it
// offers and refuses, and aborts on what would be undefined there. Tests set it up and read it
// through this header; the plugin loads it by NCCL_IBVERBS_LIB.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace fabscope::verbs_double {

struct Behaviour {
  /// Its devices, with their link layers and GIDs, are those under class/infiniband here. Empty
  /// stands for SYSFS_PATH.
  std::string sysfs;

  std::uint64_t clock_khz = 156'250;  ///< What it claims.
  double drift_ppm = 0;               ///< How far it is off at first,
  double drift_ppm_per_s = 0;         ///< and how that changes.
  std::uint64_t first_ticks = 0;
  std::uint64_t clock_mask = 0x7FFF'FFFF'FFFF'FFFF;
  bool maps_clock = true;  ///< Not with pages above 4 KiB.
  bool refuses_stamped_queues = false;
  bool refuses_stamped_pairs = false;  ///< As a NIC whose clock is in real-time mode does.

  bool has_dma_buf = true;
  bool has_peer_memory = true;
  /// If set, the function below /sys by which alone a NIC reaches a GPU, as on a GB300.
  std::string data_direct_path;
  double pair_bits_per_s = 0;  ///< 0: a write takes no time.
  std::int64_t acknowledgement_ns = 1500;
  bool drops_everything = false;
};

struct Write {
  std::uint32_t from_pair, to_pair;
  std::uint32_t bytes;
  bool has_immediate, is_inline;
  std::int64_t arrived_ns, acknowledged_ns;  ///< On CLOCK_MONOTONIC.
};

struct Registration {
  std::uintptr_t address;
  std::size_t bytes;
  unsigned access;
  bool is_dma_buf;
};

struct Pair {
  ibv_qp_attr attributes;  ///< Those that it was given, over all of its states.
  std::uint32_t options;   ///< Of enhanced connection establishment.
};

struct State {
  Behaviour behaviour;
  std::vector<Write> writes;
  std::map<std::uint32_t, Registration> registrations;  ///< The live ones, by key.
  std::map<std::uint32_t, Pair> pairs;                  ///< The live ones, by number.
};

/// Only while no device is open.
extern "C" State* reset_verbs_double(const Behaviour& behaviour);

/// Like the events of a port, or a fatal one. While a port is down, what is posted to or from it is
/// retried for its queue pair's nominal time.
void raise_event(int nic, ibv_event_type type);

/// Memory whose addresses the CPU cannot touch. A NIC's writes reach it only once that NIC has
/// read from a GPU after them.
class GpuMemory {
 public:
  explicit GpuMemory(std::size_t bytes);
  GpuMemory(const GpuMemory&) = delete;
  GpuMemory& operator=(const GpuMemory&) = delete;
  ~GpuMemory();

  std::span<std::byte> addresses;
  std::span<std::byte> content;  ///< As a kernel would see it.
  int dma_buf;
};

}  // namespace fabscope::verbs_double
