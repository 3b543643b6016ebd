#include "analysis/diagnosis/places.h"

#include <fmt/format.h>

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
      if (const auto rates = network_.line_rates()) {
        port.bytes_per_ns = (is_native ? rates->first : network_.nic_rate(*nic)).bits_per_s / 8e9;
      }
    }
    by_connection[connection] = entry->second;
    if (place.ports.insert(entry->second).second) ports_[entry->second].ranks.push_back(rank);
  }
  return by_connection;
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
    return fmt::format("rank {}'s link ({}{}on {})", place.rank.value(), place.device,
                       place.device.empty() ? "" : " ", place.host);
  };
  const std::optional<Alternative>& other = finding.alternative;
  return name(finding) + (other && !other->host.empty() ? " or " + name(*other) : "");
}

}  // namespace fabscope::causes
