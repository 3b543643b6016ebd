#include "plugin/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdlib>
#include <limits>
#include <sstream>

#include "plugin/error.h"

namespace fabscope::plugin {
namespace {

std::string text(const char* name, const std::string& fallback = {}) {
  const char* value = std::getenv(name);
  return value && *value ? value : fallback;
}

template <typename Integer>
Integer number(const char* name, Integer fallback, long long low, long long high) {
  const std::string value = text(name);
  if (value.empty()) return fallback;
  char* end = nullptr;
  errno = 0;
  const long long parsed = std::strtoll(value.c_str(), &end, 0);
  if (errno != 0 || *end != '\0' || parsed < low || parsed > high) {
    throw Error{abi::Result::invalid_usage,
                fmt::format("{}={} is not a whole number from {} to {}. Correct or unset it.", name,
                            value, low, high)};
  }
  return static_cast<Integer>(parsed);
}

/// The value of the first variable that a launcher has set.
int from_launcher(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (!text(name).empty()) return number(name, -1, 0, std::numeric_limits<int>::max());
  }
  return -1;
}

}  // namespace

NameFilter::NameFilter(std::string_view text) : text_{text} {
  exclude_ = text.starts_with('^');
  text.remove_prefix(exclude_ ? 1 : 0);
  exact_ = text.starts_with('=');
  text.remove_prefix(exact_ ? 1 : 0);
  std::istringstream list{std::string{text}};
  for (std::string item; std::getline(list, item, ',');) {
    const std::size_t colon = item.find(':');
    Entry entry{item.substr(0, colon), std::nullopt};
    if (colon != std::string::npos) entry.port = std::strtol(&item[colon + 1], nullptr, 10);
    if (!entry.name.empty()) entries_.push_back(entry);
  }
}

bool NameFilter::admits(std::string_view name, int port) const {
  if (empty()) return true;
  const bool listed = std::ranges::any_of(entries_, [&](const Entry& entry) {
    return (exact_ ? name == entry.name : name.starts_with(entry.name)) &&
           entry.port.value_or(port) == port;
  });
  return listed != exclude_;
}

RecordSettings RecordSettings::from_environment() {
  RecordSettings s;
  s.folder = text("FABSCOPE_OUT");
  s.ring_folder = text("FABSCOPE_RING_DIR");
  s.ring_records = std::bit_ceil(number("FABSCOPE_RING_RECORDS", s.ring_records, 16, 1 << 26));
  s.max_transfers = number("FABSCOPE_MAX_TRANSFERS", s.max_transfers, 16, 1LL << 40);
  // torchrun's RANK comes first: under srun, Slurm's variables count hosts, not its workers.
  s.rank = from_launcher({"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"});
  s.ranks = from_launcher({"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS"});
  return s;
}

TransportSettings TransportSettings::from_environment() {
  TransportSettings s;
  s.transport = text("FABSCOPE_TRANSPORT", s.transport);
  s.force_flush = number("FABSCOPE_FORCE_FLUSH", s.force_flush, 0, 1);
  s.interfaces = NameFilter{text("NCCL_SOCKET_IFNAME")};
  s.tcp_sockets = number("FABSCOPE_TCP_SOCKETS", s.tcp_sockets, 0, 16);
  s.tcp_congestion = text("FABSCOPE_TCP_CONGESTION");
  s.verbs_disabled = number("NCCL_IB_DISABLE", s.verbs_disabled, 0, 1);
  s.verbs_ports = NameFilter{text("NCCL_IB_HCA")};
  s.gid_index = number("NCCL_IB_GID_INDEX", s.gid_index, -1, 255);
  s.traffic_class = number("NCCL_IB_TC", s.traffic_class, -1, 255);
  s.service_level = std::max(0, number("NCCL_IB_SL", s.service_level, -1, 15));
  s.timeout = number("NCCL_IB_TIMEOUT", s.timeout, 0, 31);
  // The field has three bits; job scripts often ask for more.
  s.retry_count = std::min(7, number("NCCL_IB_RETRY_CNT", s.retry_count, 0, 255));
  return s;
}

}  // namespace fabscope::plugin
