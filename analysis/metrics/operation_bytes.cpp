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
  const auto add = [&](int carrier, int connection, std::int64_t operation, std::int64_t bytes,
                       bool sent) {
    const std::optional<int> nic = survey.network.nic_of(carrier, connection);
    if (!nic || operation < 0 || operation >= std::ssize(trace.operations)) return;
    all.push_back({operation, *nic, sent, carrier != rank,
                   payload(bytes, trace.operations[operation].protocol)});
  };
  for (const trace::TotalRow& total : trace.totals) {
    if (total.origin != rank || total.connection == trace::unknown) continue;
    add(rank, total.connection, total.operation, total.bytes,
        trace.connections[total.connection].direction == trace::sending);
  }
  if (const auto found = survey.forwarded.find(rank); found != survey.forwarded.end()) {
    for (const Forwarded& part : found->second) {
      add(part.carrier, part.connection, part.operation, part.bytes, true);
    }
  }
  std::ranges::stable_sort(all, {}, &PortBytes::operation);
  return all;
}

}  // namespace fabscope
