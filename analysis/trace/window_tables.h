// The tables that cover all of a run, whatever detail was kept. Their times are Unix times.
#pragma once

#include "analysis/trace/tables.h"

namespace fabscope::trace {

/// Calls of one sort in one window. They count as they are made, and are timed as they end.
struct OperationWindowRow {
  static constexpr const char* table = "operation_windows";
  static constexpr Text checkpoint = "checkpoint";  ///< As a kind, it has only `time_ns`.

  std::int64_t start_unix_ns, end_unix_ns;
  std::int32_t series;  ///< The same for rows that differ only in their window.
  Text kind, group, phase_name, datatype;
  std::uint64_t communicator;
  std::int32_t member, ranks;
  std::int64_t size_bytes, calls, bytes, timed_calls, timed_bytes, time_ns, busy_ns, max_ns;

  FABSCOPE_COLUMNS(OperationWindowRow, start_unix_ns, end_unix_ns, series, kind, group, phase_name,
                   datatype, communicator, member, ranks, size_bytes, calls, bytes, timed_calls,
                   timed_bytes, time_ns, busy_ns, max_ns);
};

struct ConnectionWindowRow {
  static constexpr const char* table = "connection_windows";

  std::int64_t start_unix_ns, end_unix_ns;
  std::int32_t connection;
  std::int64_t transfers, bytes, busy_ns;

  FABSCOPE_COLUMNS(ConnectionWindowRow, start_unix_ns, end_unix_ns, connection, transfers, bytes,
                   busy_ns);
};

struct CounterWindowRow {
  static constexpr const char* table = "counter_windows";

  std::int64_t start_unix_ns, end_unix_ns;
  Text name;
  std::int32_t device;
  std::uint64_t delta;

  FABSCOPE_COLUMNS(CounterWindowRow, start_unix_ns, end_unix_ns, name, device, delta);
};

/// A member's messages with one peer, or with no peer its collectives, which count as sent.
struct CallCountRow {
  static constexpr const char* table = "call_counts";

  std::uint64_t communicator;
  Text group;
  std::int32_t member, ranks, peer;
  std::int64_t sent, received;

  FABSCOPE_COLUMNS(CallCountRow, communicator, group, member, ranks, peer, sent, received);
};

/// A stretch of which a table has every row.
struct DetailRow {
  static constexpr const char* table = "detail";

  Text of;  ///< operations or transfers.
  std::int64_t start_unix_ns, end_unix_ns;
  /// Its first row of `operations`, and how many operations the rank had made before that one.
  std::int64_t first_row = unknown, first_number = unknown;

  FABSCOPE_COLUMNS(DetailRow, of, start_unix_ns, end_unix_ns, first_row, first_number);
};

}  // namespace fabscope::trace
