#include "analysis/analyzers/common/operation_bytes.h"

#include <algorithm>

#include "workloads/core/collective.h"

namespace fabscope {
namespace {

std::uint64_t payload(std::int64_t wire_bytes, trace::Text protocol) {
  const auto [parts, whole] = payload_share(protocol);
  return static_cast<std::uint64_t>(wire_bytes) / whole * parts;
}

/// An LL line holds 8 bytes, and LL128 sends 1,920 at a time.
std::uint64_t max_padding(trace::Text protocol) { return protocol == "LL" ? 7 : 1919; }

/// What all channels together put on one edge of the ring or the tree; 0 if that is not known.
double bytes_per_edge(const trace::OperationRow& operation) {
  const auto size = static_cast<double>(operation.size_bytes);
  const auto kind = find_collective(operation.kind);
  if (operation.algorithm == "RING") return size * (kind ? algo_factor(*kind, operation.ranks) : 1);
  return operation.algorithm == "TREE" ? size : 0;
}

/// Of point-to-point traffic, whose protocol no event names. Empty for a ring or a tree.
std::optional<std::int64_t> bytes_asked_for(const trace::OperationRow& operation) {
  if (operation.is_message()) return operation.size_bytes;
  const auto kind = find_collective(operation.kind);
  if (kind == Collective::alltoall)
    return operation.size_bytes / operation.ranks * (operation.ranks - 1);
  return kind || !operation.is_emulated() ? std::nullopt : std::optional{operation.sent_bytes};
}

}  // namespace

std::optional<Seconds> NicBytes::busiest_time(const Network& network) const {
  std::optional<Seconds> longest;
  if (!network.line_rates()) return longest;
  for (const auto& [port, bytes] : bytes_) {
    if (bytes > 0)
      longest = std::max(longest, std::optional{Bytes{bytes} / network.nic_rate(port.first)});
  }
  return longest;
}

Payload Payload::sent(const trace::OperationRow& operation, std::span<const PortBytes> parts) {
  std::uint64_t bytes = 0;
  std::uint64_t transfers = 0;
  int edges = 0;
  for (const PortBytes& part : parts) {
    if (!part.sent) continue;
    bytes += part.bytes;
    transfers += part.transfers;
    ++edges;
  }
  if (const auto asked = bytes_asked_for(operation); asked >= 0) {
    bytes = std::min<std::uint64_t>(bytes, *asked);
  } else if (operation.protocol.starts_with("LL")) {
    return {bytes - std::min(bytes, transfers * max_padding(operation.protocol)), bytes,
            bytes_per_edge(operation) * edges / std::max(operation.channels, 1)};
  }
  return {bytes, bytes, static_cast<double>(bytes)};
}

Payload& Payload::operator+=(const Payload& other) {
  minimum += other.minimum;
  maximum += other.maximum;
  by_algorithm += other.by_algorithm;
  return *this;
}

bool Payload::is_padded() const {
  return minimum < maximum &&
         (by_algorithm + 1 < static_cast<double>(minimum) ||
          by_algorithm - 1 > static_cast<double>(maximum) || by_algorithm == 0);
}

std::uint64_t Payload::nearest() const {
  return std::clamp<std::uint64_t>(std::llround(by_algorithm), minimum, maximum);
}

std::vector<PortBytes> port_bytes(int rank, const trace::RankTrace& trace, const Survey& survey) {
  std::vector<PortBytes> all;
  all.reserve(trace.totals.size());
  const auto add = [&](int carrier, int peer, const trace::TotalRow& total, bool sent) {
    const std::optional<int> nic = survey.network.nic_of(carrier, total.connection);
    if (!nic || total.operation < 0 || total.operation >= std::ssize(trace.operations)) return;
    all.push_back({total.operation, *nic, sent, carrier != rank,
                   payload(total.bytes, trace.operations[total.operation].protocol),
                   total.transfers, sent ? total.first_ready_ns : total.first_completed_ns,
                   total.last_completed_ns, peer});
  };
  for (const trace::TotalRow& total : trace.totals) {
    if (total.origin != rank || total.connection == trace::unknown) continue;
    const trace::ConnectionRow& connection = trace.connections[total.connection];
    add(rank, connection.peer, total, connection.direction == trace::sending);
  }
  if (const auto found = survey.forwarded.find(rank); found != survey.forwarded.end()) {
    const std::int64_t first = trace.integer("first_operation");
    for (Forwarded part : found->second) {
      part.total.operation -= first;
      add(part.carrier, part.peer, part.total, true);
    }
  }
  if (!std::ranges::is_sorted(all, {}, &PortBytes::operation))
    std::ranges::stable_sort(all, {}, &PortBytes::operation);
  return all;
}

std::optional<std::int64_t> intra_node_ns(const trace::OperationRow& operation,
                                          std::span<const PortBytes> parts) {
  if (parts.empty()) return operation.end_ns - operation.start_ns;
  const PortBytes& first = *std::ranges::min_element(parts, {}, &PortBytes::first_ns);
  if (first.first_ns == trace::unknown) return std::nullopt;
  const std::int64_t last_ns =
      std::ranges::max_element(parts, {}, &PortBytes::last_completed_ns)->last_completed_ns;
  const auto within = [&](std::int64_t time_ns) {
    return std::max(operation.start_ns, std::min(time_ns, operation.end_ns));
  };
  const std::int64_t from_ns = first.sent ? within(first.first_ns) : operation.start_ns;
  return (from_ns - operation.start_ns) + (operation.end_ns - within(last_ns));
}

}  // namespace fabscope
