// The settings of the recorder and the transports, from the environment. docs/plugin.md has them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plugin/health/gids.h"
#include "plugin/health/name_filter.h"

namespace fabscope::plugin {

class Environment;

struct RecordSettings {
  std::string folder;       ///< Empty: do not record.
  std::string ring_folder;  ///< Empty: beside the spool, unless that is a network file system.
  std::uint64_t ring_records = 1 << 17;
  std::uint64_t max_transfers = 1 << 24;
  std::uint64_t keep = 1 << 30;   ///< Bytes on disk.
  int counter_interval_ms = 100;  ///< 0: read no counters.
  std::string require;    ///< For the analysis, which alone can tell whether all of it held.
  bool transfers = true;  ///< Or operations alone.
  /// For a traced program. They give each call work for NCCL's proxy, and each one in a CUDA graph
  /// a host callback. Before 2.32 NCCL gives a communicator all of them or none.
  enum class KernelTimes : std::uint8_t { never, always, unless_graphs_stay_on_hosts };
  KernelTimes kernel_times = KernelTimes::unless_graphs_stay_on_hosts;
  std::uint64_t sample = 1;  ///< Of a traced program, one operation in this many is recorded.
  bool is_emulated = false;
  NameFilter rdma_ports{""};
  int local_rank = -1;
  int rank = -1;
  int ranks = -1;

  static constexpr std::uint64_t min_keep = 1 << 20, max_keep = 1ULL << 44;
  /// The emulator's figures need all of its operations.
  [[nodiscard]] std::uint64_t keep_bytes() const { return is_emulated ? UINT64_MAX : keep; }

  /// Throws on a value that cannot be used, naming the variable.
  static RecordSettings from_environment();
};

/// Throws on a value that cannot be used, naming the variable.
GidWish gid_wish(Environment& env);

inline constexpr int max_queue_pairs = 256;

struct VerbsSettings {
  static constexpr int default_timeout = 20;

  bool disabled = false;
  std::string library = "libibverbs.so.1";
  NameFilter ports;
  GidWish gid;
  int queue_pairs = 1;
  bool split = false;  ///< Each transfer over all queue pairs, instead of each on the next one.
  int traffic_class = -1;
  int flow_label = 0;  ///< 0: each queue pair has its own.
  int offer_traffic_class = -1;
  int service_level = -1;
  int pkey_index = 0;
  int timeout = default_timeout;
  int retry_count = 7;
  int relaxed_ordering = 2;   ///< 0 never, 1 always, 2 where the library has it.
  int adaptive_routing = -2;  ///< Negative: on InfiniBand.
  std::int64_t adaptive_routing_threshold = 8192;
  bool inline_data = true;
  bool negotiates_options = true;  ///< Enhanced connection establishment.
  bool flushes = true;
  bool data_direct = true;
  int link_timeout_ms = -1;  ///< Negative: for as long as the device retries.
  /// The NCCL_IB_ variables that are set, and that this transport has no use for.
  std::vector<std::string> ignored;
};

/// Fallbacks that are errors instead.
struct Requirements {
  bool hardware_timestamps = false;
  bool gpudirect = false;
  bool verbs = false;  ///< Also follows from each of the others.
};

struct TransportSettings {
  std::string transport = "auto";
  Requirements required;
  bool timestamps = true;  ///< Ask the NIC or the kernel for its own.
  bool force_flush = false;
  std::string sysfs = "/sys";
  std::string root_address;  ///< NCCL_COMM_ID, whose subnet the set-up interface is in.
  NameFilter interfaces;
  int address_family = 0;  ///< 0: IPv4 where an interface has it.
  int tcp_sockets = 0;     ///< 0: chosen from the link's speed.
  std::string tcp_congestion;
  VerbsSettings verbs;

  /// Throws on a value that cannot be used, naming the variable.
  static TransportSettings from_environment();
};

}  // namespace fabscope::plugin
