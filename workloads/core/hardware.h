// What sets the pace of a cluster's traffic: its GPUs, their links, and the library that uses them.
#pragma once

#include <optional>

#include "workloads/core/units.h"

namespace fabscope {

/// From NVIDIA's data sheets.
struct GpuModel {
  /// Large matrix products reach about 70% of the peak, and attention less.
  [[nodiscard]] double achieved_flops() const { return 0.65 * peak_flops; }
  [[nodiscard]] double achieved_gbytes_per_s() const { return 0.8 * peak_gbytes_per_s; }

  std::string_view name;
  BitRate nvlink_rate;  ///< In one direction.
  bool has_nvls;        ///< Its hosts' NVSwitches reduce.
  Bytes memory;
  double peak_flops;  ///< Dense, in 16 bits.
  double peak_gbytes_per_s;
};

/// Throws InputError.
GpuModel parse_gpu(std::string_view name);
/// By the name that the driver gives it. Empty for a card that may lack NVLink.
std::optional<GpuModel> gpu_called(std::string_view product);

inline constexpr int max_nvlink_domain = 72;

enum class Algorithm : std::uint8_t { ring, tree, nvls, nvls_tree, direct };
/// As NCCL calls it. Direct messages have no name.
std::string_view name_of(Algorithm algorithm);

/// Those that AllReduce may take.
struct Algorithms {
  /// A list in the form of NCCL_ALGO. Throws InputError.
  static Algorithms parse(std::string_view list);

  [[nodiscard]] bool has(Algorithm one) const { return (bits >> static_cast<int>(one) & 1) != 0; }
  void remove(Algorithm one) { bits &= ~(1U << static_cast<int>(one)); }

  unsigned bits = ~0U;
};

/// What multiplies a payload on the wire.
struct Framing {
  [[nodiscard]] double payload_share() const {
    return static_cast<double>(payload_bytes) / static_cast<double>(payload_bytes + header_bytes);
  }

  std::int64_t payload_bytes = 4096;  ///< The most in a packet.
  /// RoCE v2 on IPv4, with Ethernet's preamble and gap.
  std::int64_t header_bytes = 82;
};

/// As it is made, nothing but the line rate takes time.
struct Hardware {
  /// GPUs under NCCL on RoCE. Without a `gpu` its links are not known.
  static Hardware with_nccl(std::optional<BitRate> line_rate, const std::optional<GpuModel>& gpu);
  /// The host backend's, on RDMA or else on TCP.
  static Hardware without_nccl(std::optional<BitRate> line_rate, bool has_rdma);

  std::optional<BitRate> line_rate;    ///< For each GPU.
  std::optional<BitRate> nvlink_rate;  ///< Without it, bytes inside a host take no time.
  double payload_share = 1;            ///< Of the line rate, after headers.
  Seconds latency{0};                  ///< Of a message that NCCL does not carry.
  bool nccl_runs_collectives = false;
  bool nccl_sends_messages = false;
  bool has_nvls = false;
  Algorithms algorithms;
};

}  // namespace fabscope
