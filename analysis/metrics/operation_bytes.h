// Joins a rank's operations with the transfers recorded for them, here and on other ranks.
#pragma once

#include "analysis/metrics/survey.h"

namespace fabscope {

/// Payload that one operation moved across one NIC's port.
struct PortBytes {
  std::int64_t operation;
  int nic;
  bool sent;
  bool forwarded;  ///< Through another rank's NIC.
  std::uint64_t bytes;
};

/// Ordered by operation.
std::vector<PortBytes> port_bytes(int rank, const trace::RankTrace& trace, const Survey& survey);

}  // namespace fabscope
