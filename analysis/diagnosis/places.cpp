#include "analysis/diagnosis/places.h"

#include <fmt/format.h>

#include "plugin/record/spool_format.h"

namespace fabscope::causes {
namespace {

/// Ethernet's header. A real wire also has its checksum, preamble and gap.
constexpr double frame_bytes = 14;
constexpr double wire_bytes = 4 + 8 + 12;
constexpr double tcp_bytes = 20 + 20 + 12;           ///< IPv4, TCP and its timestamps.
constexpr double roce_bytes = 20 + 8 + 12 + 4;       ///< IPv4, UDP, BTH and ICRC.
constexpr double infiniband_bytes = 8 + 12 + 4 + 2;  ///< LRH, BTH, ICRC and VCRC.

/// An interface's MTU includes the IP and TCP headers, and an RDMA port's is all payload.
std::optional<double> header_share(const trace::RankTrace& trace, const trace::DeviceRow& device) {
  const double mtu = device.mtu;
  if (mtu <= tcp_bytes) return std::nullopt;
  const double ethernet = frame_bytes + (trace.integer("lab_burst_bytes") > 0 ? 0 : wire_bytes);
  const std::string transport = trace.text("transport");
  if (transport == "tcp") return (ethernet + tcp_bytes) / (mtu - tcp_bytes);
  if (transport != "verbs") return std::nullopt;
  return (device.link == "InfiniBand" ? infiniband_bytes : ethernet + roce_bytes) / mtu;
}

/// The gauge rises by as much as the time between its readings, unless some were given up.
std::vector<Interval> stalls_in(const trace::RankTrace& trace) {
  std::vector<Interval> stalls;
  const trace::CounterRow* before = nullptr;
  for (const trace::CounterRow& row : trace.counters) {
    if (row.device != trace::unknown || row.name != spool::stall_gauge) continue;
    if (before && 1.01 * static_cast<double>(row.value - before->value) >
                      static_cast<double>(row.time_ns - before->time_ns))
      stalls.emplace_back(before->time_ns, row.time_ns);
    before = &row;
  }
  return merged(std::move(stalls));
}

}  // namespace

std::vector<int> Places::add_rank(int rank, const trace::RankTrace& trace) {
  RankPlace& place = ranks_[rank];
  place.host = trace.text("host");
  if (trace.attributes.contains("clock_zero_unix_ns"))
    place.unix_offset_ns = trace.unix_offset_ns();
  burst_bytes_ = trace.integer("lab_burst_bytes");
  const std::int64_t cpus = trace.integer("cpus_for_job");
  ranks_share_cpus_ |= cpus > 0 && cpus < trace.integer("ranks_on_host");
  // NCCL's own transport does not say which NIC it took, so each rank counts as having one.
  const bool is_native = trace.text("transport") == "native";
  is_tcp_ = trace.text("transport") == "tcp";
  if (auto stalls = stalls_in(trace); !stalls.empty()) stalls_[rank] = std::move(stalls);

  std::vector<int> by_connection(trace.connections.size(), none);
  for (int connection = 0; connection < std::ssize(by_connection); ++connection) {
    const std::optional<int> nic = network_.nic_of(rank, connection);
    if (!nic) continue;
    const auto [entry, is_new] = port_by_key_.try_emplace(is_native ? rank : *nic, ports_.size());
    if (is_new) {
      const trace::DeviceRow& device = trace.devices[trace.connections[connection].device];
      Port& port = ports_.emplace_back(Port{place.host, is_native ? "" : std::string{device.name},
                                            is_native ? none : device.port});
      port.headers = header_share(trace, device);
      if (!is_native) port.nic = network_.nic(*nic);
      if (const auto rates = network_.line_rates()) {
        port.bytes_per_ns = (is_native ? rates->first : network_.nic_rate(*nic)).bits_per_s / 8e9;
      }
    }
    by_connection[connection] = entry->second;
    if (place.ports.insert(entry->second).second) ports_[entry->second].ranks.push_back(rank);
  }
  std::map<int, double> own_bytes;
  for (const trace::TotalRow& total : trace.totals) {
    const int port = total.connection == trace::unknown ? none : by_connection[total.connection];
    if (port == none) continue;
    own_bytes[port] += static_cast<double>(total.bytes);
    ports_[port].job_bytes[trace.connections[total.connection].direction != trace::sending] +=
        static_cast<double>(total.bytes);
  }
  owners_bytes_.resize(ports_.size(), -1);
  for (const int port : place.ports) {
    if (own_bytes[port] <= owners_bytes_[port]) continue;
    owners_bytes_[port] = own_bytes[port];
    ports_[port].owner = rank;
  }
  return by_connection;
}

/// A port with a smaller MTU is held to the headers of the others.
void Places::finish() {
  std::map<int, int> counts;
  const Port* usual = nullptr;
  for (const Port& port : ports_) ++counts[port.nic.mtu];
  for (const Port& port : ports_) {
    if (!usual || std::pair{counts[port.nic.mtu], port.nic.mtu} >
                      std::pair{counts[usual->nic.mtu], usual->nic.mtu})
      usual = &port;
  }
  if (!usual || !usual->headers) return;
  usual_mtu_ = usual->nic.mtu;
  for (Port& port : ports_) port.headers = usual->headers;
}

void Places::assume_rate(double bytes_per_ns) {
  rate_is_assumed_ = true;
  for (Port& port : ports_) port.bytes_per_ns = bytes_per_ns * (1 + port.headers.value_or(0));
}

int Places::port_of(int rank) const {
  const auto found = ranks_.find(rank);
  return found == ranks_.end() || found->second.ports.empty() ? none : *found->second.ports.begin();
}

Port Places::all_ports_of(int rank) const {
  Port all;
  for (const int port : ranks_.at(rank).ports) {
    all.bytes_per_ns += ports_[port].bytes_per_ns;
    all.headers = ports_[port].headers;
  }
  return all;
}

std::string Places::host_of(int rank) const {
  const auto found = ranks_.find(rank);
  return found == ranks_.end() ? "" : found->second.host;
}

Finding Places::finding_at(Cause cause, int rank, int port) const {
  Finding finding{.cause = cause, .rank = rank, .host = host_of(rank)};
  if (port == none) return finding;
  finding.device = ports_[port].device;
  if (ports_[port].number != none) finding.port = ports_[port].number;
  return finding;
}

std::string link_of(const Finding& finding) {
  const auto name = [](const auto& place) {
    if (!place.link.empty())
      return fmt::format("the link between {} and {}", place.link[0], place.link[1]);
    return fmt::format("rank {}'s link ({}{}on {})", place.rank.value(), place.device,
                       place.device.empty() ? "" : " ", place.host);
  };
  std::string names = name(finding);
  for (const Alternative& other : finding.alternatives) {
    if (!other.host.empty() || !other.link.empty()) names += " or " + name(other);
  }
  return names;
}

}  // namespace fabscope::causes
