// Joins a rank's operations with the transfers recorded for them, here and on other ranks.
#pragma once

#include <cmath>
#include <span>

#include "analysis/analyzers/common/survey.h"

namespace fabscope {

/// So many bytes in so many: NCCL's LL protocol fills half of each line with flags, and LL128 a
/// sixteenth.
constexpr std::pair<unsigned, unsigned> payload_share(trace::Text protocol) {
  if (protocol == "LL") return {1, 2};
  return protocol == "LL128" ? std::pair{15U, 16U} : std::pair{1U, 1U};
}

/// What one operation moved on one connection that crosses a NIC's port.
struct PortBytes {
  std::int64_t operation;
  int nic;
  bool sent;
  bool forwarded;       ///< Through another rank's NIC.
  std::uint64_t bytes;  ///< Without the flags of NCCL's LL protocols, but with their padding.
  std::int64_t transfers;
  /// When the first send was ready, or the first receive had completed.
  std::int64_t first_ns;
  std::int64_t last_completed_ns;
  int peer;
};

/// Ordered by operation.
std::vector<PortBytes> port_bytes(int rank, const trace::RankTrace& trace, const Survey& survey);

/// The payload that crossed each NIC, in each direction.
class NicBytes {
 public:
  void add(std::span<const PortBytes> parts) {
    for (const PortBytes& part : parts) bytes_[{part.nic, part.sent}] += part.bytes;
  }
  /// The longest that any of it takes at its NIC's rate. Empty without bytes or line rates.
  [[nodiscard]] std::optional<Seconds> busiest_time(const Network& network) const;

 private:
  std::map<std::pair<int, bool>, std::uint64_t> bytes_;
};

/// The payload of some sends. Under LL and LL128 each transfer is padded to whole lines, so its
/// size only bounds the payload. The algorithm then says what a connection carries, and that is
/// taken where it lies within the bounds.
struct Payload {
  static Payload sent(const trace::OperationRow& operation, std::span<const PortBytes> parts);

  Payload& operator+=(const Payload& other);
  /// For a sum over all ranks, which is exact even where NCCL's channels are uneven.
  [[nodiscard]] double total() const {
    return is_padded() ? static_cast<double>(maximum) : std::round(by_algorithm);
  }
  [[nodiscard]] bool is_padded() const;
  /// For one rank, to within a line for each transfer.
  [[nodiscard]] std::uint64_t nearest() const;

  std::uint64_t minimum = 0;
  std::uint64_t maximum = 0;
  double by_algorithm = 0;
};

/// The part of an operation's time in which it neither had anything with the fabric nor waited for
/// it: before its first send was ready, unless that followed a receive, and after its last
/// transfer. Empty if the trace is too old to say.
std::optional<std::int64_t> intra_node_ns(const trace::OperationRow& operation,
                                          std::span<const PortBytes> parts);

}  // namespace fabscope
