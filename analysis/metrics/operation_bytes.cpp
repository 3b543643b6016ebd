#include "analysis/metrics/operation_bytes.h"

#include <algorithm>

namespace fabscope {
namespace {

/// NCCL's LL protocol fills half of each line with flags, and LL128 a sixteenth.
std::uint64_t payload(std::int64_t wire_bytes, trace::Text protocol) {
  const auto bytes = static_cast<std::uint64_t>(wire_bytes);
  if (protocol == "LL") return bytes / 2;
  return protocol == "LL128" ? bytes / 16 * 15 : bytes;
}

}  // namespace

std::vector<PortBytes> port_bytes(int rank, const trace::RankTrace& trace, const Survey& survey) {
  std::vector<PortBytes> all;
  const auto add = [&](int carrier, const trace::TotalRow& total, bool sent) {
    const std::optional<int> nic = survey.network.nic_of(carrier, total.connection);
    if (!nic || total.operation < 0 || total.operation >= std::ssize(trace.operations)) return;
    all.push_back({total.operation, *nic, sent, carrier != rank,
                   payload(total.bytes, trace.operations[total.operation].protocol),
                   sent ? total.first_ready_ns : total.first_completed_ns,
                   total.last_completed_ns});
  };
  for (const trace::TotalRow& total : trace.totals) {
    if (total.origin != rank || total.connection == trace::unknown) continue;
    add(rank, total, trace.connections[total.connection].direction == trace::sending);
  }
  if (const auto found = survey.forwarded.find(rank); found != survey.forwarded.end()) {
    for (const Forwarded& part : found->second) add(part.carrier, part.total, true);
  }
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
