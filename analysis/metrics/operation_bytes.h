// Joins a rank's operations with the transfers recorded for them, here and on other ranks.
#pragma once

#include <span>

#include "analysis/metrics/survey.h"

namespace fabscope {

/// Payload that one operation moved across one NIC's port.
struct PortBytes {
  std::int64_t operation;
  int nic;
  bool sent;
  bool forwarded;  ///< Through another rank's NIC.
  std::uint64_t bytes;
  /// When the first send was ready, or the first receive had completed.
  std::int64_t first_ns;
  std::int64_t last_completed_ns;
};

/// Ordered by operation.
std::vector<PortBytes> port_bytes(int rank, const trace::RankTrace& trace, const Survey& survey);

/// The part of an operation's time in which it neither had anything with the fabric nor waited for
/// it: before its first send was ready, unless that followed a receive, and after its last
/// transfer. Empty if the trace is too old to say.
std::optional<std::int64_t> intra_node_ns(const trace::OperationRow& operation,
                                          std::span<const PortBytes> parts);

}  // namespace fabscope
