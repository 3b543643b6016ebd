#pragma once

#include <limits>

#include "analysis/analyzers/common/network.h"

namespace fabscope {

/// A measured iteration's place in the run. It is the same on every rank.
struct Position {
  std::int32_t section = std::numeric_limits<std::int32_t>::max();
  std::int64_t iteration = 0;

  auto operator<=>(const Position&) const = default;
};

/// Bytes that one rank sent for another's operation (PXN).
struct Forwarded {
  int carrier;
  int peer;
  trace::TotalRow total;
};

/// What must be known of all ranks before any one's operations can be measured.
struct Survey {
  void add_rank(int rank, const trace::RankTrace& trace);
  /// Whether the emulator's operation is a measured one, in an iteration that all ranks finished.
  [[nodiscard]] bool counts(const trace::RankTrace& trace,
                            const trace::OperationRow& operation) const;

  RunInfo run;
  Network network;
  /// The first iteration that some rank did not finish. From there on nothing is counted.
  Position cutoff;
  std::map<int, std::vector<Forwarded>> forwarded;  ///< By originator.
  bool lacks_transfers = false;                     ///< Only operations were recorded.
  /// On its own transport, NCCL 2.27 keeps quiet about some grouped messages.
  bool may_lack_messages = false;
  /// The collectives of which NCCL reported only the call, like "allgather, allreduce".
  std::string unreported;
  std::int64_t recorded_bytes = 0;      ///< Sent, in any phase.
  std::int64_t unattributed_bytes = 0;  ///< Of those.
};

}  // namespace fabscope
