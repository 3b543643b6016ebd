#include "plugin/settings.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <limits>
#include <sstream>

#include "plugin/environment.h"
#include "plugin/error.h"
#include "plugin/os/launcher.h"

namespace fabscope::plugin {
namespace {

constexpr int largest = std::numeric_limits<int>::max();

Error bad_value(const char* name, const std::string& value, std::string_view problem) {
  return {abi::Result::invalid_usage,
          fmt::format("{}={}: {} Correct or unset it.", name, value, problem)};
}

/// The value of the first variable that a launcher has set.
int from_launcher(Environment& env, std::span<const char* const> names) {
  for (const char* name : names) {
    if (!env.text(name).empty()) return env.number(name, -1, 0, largest);
  }
  return -1;
}

/// 0 if it is not set.
int family_in(Environment& env, const char* name) {
  const std::string value = env.text(name);
  if (value == "AF_INET") return AF_INET;
  if (value == "AF_INET6") return AF_INET6;
  if (value.empty()) return 0;
  throw bad_value(name, value, "this is neither AF_INET nor AF_INET6.");
}

Requirements requirements(const std::string& list) {
  Requirements needs;
  std::istringstream names{list};
  for (std::string name; std::getline(names >> std::ws, name, ',');) {
    needs.verbs = true;
    if (name == "hardware-timestamps") {
      needs.hardware_timestamps = true;
    } else if (name == "gpudirect") {
      needs.gpudirect = true;
    } else if (name != "verbs") {
      throw bad_value("FABSCOPE_REQUIRE", list,
                      "it takes hardware-timestamps, gpudirect and verbs.");
    }
  }
  return needs;
}

VerbsSettings verbs_settings(Environment& env) {
  VerbsSettings s;
  const auto flag = [&](const char* name, bool fallback) {
    return env.number(name, int{fallback}, 0, largest) != 0;
  };
  s.disabled = flag("NCCL_IB_DISABLE", s.disabled);
  s.library = env.text("NCCL_IBVERBS_LIB", s.library);
  s.ports = NameFilter{env.text("NCCL_IB_HCA")};
  s.gid = gid_wish(env);
  s.data_direct = flag("NCCL_IB_DATA_DIRECT", s.data_direct);
  s.queue_pairs = env.number("NCCL_IB_QPS_PER_CONNECTION", s.queue_pairs, 1, max_queue_pairs);
  s.split = flag("NCCL_IB_SPLIT_DATA_ON_QPS", s.split);
  s.traffic_class = env.number("NCCL_IB_TC", s.traffic_class, -1, 255);
  s.offer_traffic_class = env.number("NCCL_IB_FIFO_TC", s.offer_traffic_class, -1, 255);
  s.service_level = env.number("NCCL_IB_SL", s.service_level, -1, 15);
  s.pkey_index = env.number("NCCL_IB_PKEY", s.pkey_index, 0, 65535);
  // The fields have five and three bits; job scripts often ask for more.
  s.timeout = std::min(31, env.number("NCCL_IB_TIMEOUT", s.timeout, 0, largest));
  s.retry_count = std::min(7, env.number("NCCL_IB_RETRY_CNT", s.retry_count, 0, largest));
  s.relaxed_ordering = env.number("NCCL_IB_PCI_RELAXED_ORDERING", s.relaxed_ordering, 0, 2);
  s.adaptive_routing = env.number("NCCL_IB_ADAPTIVE_ROUTING", s.adaptive_routing, -2, largest);
  if (const int bytes = env.number("NCCL_IB_AR_THRESHOLD", -2, -2, largest); bytes != -2) {
    s.adaptive_routing_threshold = bytes;
  }
  s.inline_data = flag("NCCL_IB_USE_INLINE", s.inline_data);
  s.negotiates_options = flag("NCCL_IB_ECE_ENABLE", s.negotiates_options);
  s.flushes = !flag("NCCL_GDR_FLUSH_DISABLE", false);
  s.link_timeout_ms = env.number("FABSCOPE_LINK_TIMEOUT_MS", s.link_timeout_ms, -1, largest);
  s.ignored = env.unread("NCCL_IB_");
  return s;
}

}  // namespace

GidWish gid_wish(Environment& env) {
  GidWish wish;
  wish.index = env.number("NCCL_IB_GID_INDEX", wish.index, -1, 255);
  wish.routable_index = env.number("NCCL_IB_ROUTABLE_FLID_GID_INDEX", wish.routable_index, 0, 255);
  wish.roce_version = env.number("NCCL_IB_ROCE_VERSION_NUM", wish.roce_version, 1, 2);
  wish.ipv6 = family_in(env, "NCCL_IB_ADDR_FAMILY") == AF_INET6;
  const std::string range = env.text("NCCL_IB_ADDR_RANGE");
  if (range.empty()) return wish;

  const std::size_t slash = std::min(range.find('/'), range.size() - 1);
  const std::string address = (wish.ipv6 ? "" : "::ffff:") + range.substr(0, slash);
  const char* const end = range.data() + range.size();
  int bits = -1;
  if (range[slash] != '/' || std::from_chars(&range[slash + 1], end, bits).ptr != end || bits < 0 ||
      bits > (wish.ipv6 ? 128 : 32) ||
      ::inet_pton(AF_INET6, address.c_str(), wish.prefix.data()) != 1) {
    throw bad_value("NCCL_IB_ADDR_RANGE", range,
                    "this is no range of NCCL_IB_ADDR_FAMILY, like 10.1.0.0/16.");
  }
  wish.prefix_bits = bits + (wish.ipv6 ? 0 : 96);
  return wish;
}

RecordSettings RecordSettings::from_environment() {
  Environment env;
  RecordSettings s;
  s.folder = env.text("FABSCOPE_OUT");
  s.ring_folder = env.text("FABSCOPE_RING_DIR");
  s.keep = env.number("FABSCOPE_KEEP_BYTES", s.keep, min_keep, max_keep);
  // A ring takes 64 bytes a record, and no more than a 32nd of that room.
  s.ring_records =
      std::clamp<std::uint64_t>(std::bit_floor(s.keep / 32 / 64), 1 << 14, s.ring_records);
  s.ring_records = std::bit_ceil(env.number("FABSCOPE_RING_RECORDS", s.ring_records, 16, 1 << 26));
  s.max_transfers = env.number("FABSCOPE_MAX_TRANSFERS", s.max_transfers, 16, 1LL << 40);
  s.counter_interval_ms =
      env.number("FABSCOPE_COUNTER_INTERVAL_MS", s.counter_interval_ms, 0, 3'600'000);
  s.require = env.text("FABSCOPE_REQUIRE");
  const std::string record = env.text("FABSCOPE_RECORD", "all");
  if (record != "all" && record != "operations") {
    throw bad_value("FABSCOPE_RECORD", record, "it takes all or operations.");
  }
  s.transfers = record == "all";
  s.sample = env.number("FABSCOPE_SAMPLE", s.sample, 1, largest);
  s.kernel_times =
      env.number("FABSCOPE_KERNEL_TIMES", s.sample > 1 ? KernelTimes::never : s.kernel_times, 0, 1);
  s.rdma_ports = NameFilter{env.text("NCCL_IB_HCA")};
  s.local_rank = from_launcher(env, launcher::local_rank);
  // torchrun's RANK comes first: under srun, Slurm's variables count hosts, not its workers.
  s.rank = from_launcher(env, launcher::rank);
  s.ranks = from_launcher(env, launcher::size);
  return s;
}

TransportSettings TransportSettings::from_environment() {
  Environment env;
  TransportSettings s;
  s.transport = env.text("FABSCOPE_TRANSPORT", s.transport);
  s.required = requirements(env.text("FABSCOPE_REQUIRE"));
  s.timestamps = env.number("FABSCOPE_TIMESTAMPS", s.timestamps, 0, 1);
  s.force_flush = env.number("FABSCOPE_FORCE_FLUSH", s.force_flush, 0, 1);
  s.sysfs = env.text("SYSFS_PATH", s.sysfs);
  s.root_address = env.text("NCCL_COMM_ID");
  s.interfaces = NameFilter{env.text("NCCL_SOCKET_IFNAME")};
  s.address_family = family_in(env, "NCCL_SOCKET_FAMILY");
  s.tcp_sockets = env.number("FABSCOPE_TCP_SOCKETS", s.tcp_sockets, 0, 16);
  s.tcp_congestion = env.text("FABSCOPE_TCP_CONGESTION");
  s.verbs = verbs_settings(env);
  return s;
}

}  // namespace fabscope::plugin
