// A spool's `status` file, which its process rewrites twice a second. It is small however long the
// job has run, and shows that the process lives.
#pragma once

#include <optional>

#include "plugin/record/positions.h"
#include "plugin/record/spool_reading.h"
#include "plugin/record/step_clock.h"

namespace fabscope::spool {

inline constexpr const char* status_file = "status";

struct StatusHead {
  [[nodiscard]] std::int64_t seen_unix_ns() const { return clock_zero_unix_ns + seen_ns; }

  std::int64_t rank = unknown, ranks = unknown;
  Label<64> host;
  std::int64_t clock_zero_unix_ns = 0;
  std::int64_t seen_ns = unknown;
  std::int64_t progress_ns = unknown;  ///< Its last call, or end of an operation or a transfer.
  std::int64_t io_ns = unknown;        ///< When it last read or wrote files in bulk.
  std::int64_t is_in_checkpoint = 0;
  std::int64_t is_complete = 0;
  Step step;
};

/// Since the process began, as are all totals.
struct PortTotal {
  Label<32> device;
  std::array<std::uint64_t, 2> bytes{};  ///< By Direction.
};

/// Of the collectives that were timed on the GPU.
struct CollectiveTotal {
  Label<16> kind;
  std::int64_t ranks;
  std::int64_t bytes = 0, time_ns = 0;
};

struct Status : StatusHead {
  std::vector<PortTotal> ports;
  std::vector<CollectiveTotal> collectives;
  std::vector<Position> positions;
};

/// The file is rewritten in place, so a reader can meet half of each version.
inline std::vector<char> to_bytes(const Status& status) {
  std::vector<char> bytes;
  put(bytes, static_cast<const StatusHead&>(status));
  put_list(bytes, status.ports);
  put_list(bytes, status.collectives);
  for (const Position& position : status.positions) {
    put(bytes, static_cast<const PositionHead&>(position));
    put_list(bytes, position.calls);
    put_list(bytes, position.messages);
  }
  return checked(bytes);
}

/// Empty if the spool has none, or none that is whole.
inline std::optional<Status> read_status(const std::filesystem::path& spool) {
  const std::optional<std::vector<char>> all = read_checked(spool / status_file);
  if (!all) return std::nullopt;
  std::span<const char> bytes{*all};
  Status status{take_one<StatusHead>(bytes),
                take_list<PortTotal>(bytes),
                take_list<CollectiveTotal>(bytes),
                {}};
  while (!bytes.empty()) {
    status.positions.push_back(
        {take_one<PositionHead>(bytes), take_list<Call>(bytes), take_list<Messages>(bytes)});
  }
  return status;
}

}  // namespace fabscope::spool
