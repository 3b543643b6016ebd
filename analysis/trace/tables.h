// The trace's layout, declared once for writing and reading. docs/trace-format.md describes it.
// Each row type names its HDF5 group and visits its columns. An unknown number is -1. A column
// that an older version lacks reads as its member's default.
#pragma once

#include <boost/preprocessor/seq/for_each.hpp>
#include <boost/preprocessor/stringize.hpp>
#include <boost/preprocessor/variadic/to_seq.hpp>
#include <cstdint>
#include <string_view>

// These members are stored under their own names, so those never change.
#define FABSCOPE_COLUMN(r, Row, member) visit(BOOST_PP_STRINGIZE(member), &Row::member);
#define FABSCOPE_COLUMNS(Row, ...)                                                     \
  static void columns(auto&& visit) {                                                  \
    BOOST_PP_SEQ_FOR_EACH(FABSCOPE_COLUMN, Row, BOOST_PP_VARIADIC_TO_SEQ(__VA_ARGS__)) \
  }

namespace fabscope::trace {

inline constexpr std::int64_t format_version = 4;
inline constexpr int unknown = -1;

/// Points into the trace's pool of strings.
using Text = std::string_view;

struct PhaseRow {
  static constexpr const char* table = "phases";

  Text name;
  Text kind;  ///< measured, warmup, setup or check.
  std::int64_t iteration = unknown;
  std::uint8_t warmup = 1;  ///< 1 for every kind that the figures leave out.
  std::int32_t section = unknown;
  std::int64_t start_ns = unknown;
  std::int64_t end_ns = unknown;

  FABSCOPE_COLUMNS(PhaseRow, name, kind, iteration, warmup, section, start_ns, end_ns);
};

struct OperationRow {
  static constexpr const char* table = "operations";

  Text kind, group, stream, datatype, reduction, algorithm, protocol;
  std::int32_t phase = unknown;
  std::int32_t ranks = unknown;
  std::int32_t peer = unknown;
  std::uint64_t communicator = 0;
  std::int64_t sequence = unknown;
  std::int64_t after = unknown;
  std::int64_t size_bytes = unknown;
  std::int64_t sent_bytes = unknown;
  std::int64_t received_bytes = unknown;
  std::int64_t compute_ns = unknown;
  std::int64_t enqueued_ns = unknown;
  std::int64_t start_ns = unknown;
  std::int64_t end_ns = unknown;
  std::int64_t wrong = unknown;
  std::int32_t member = unknown;  ///< This rank's place in the communicator.
  std::int32_t channels = unknown;
  std::int64_t batch = unknown;  ///< The same for all that one kernel launch carries.

  /// Of a traced program: the emulator's point-to-point operations hold several.
  [[nodiscard]] bool is_message() const {
    return !is_emulated() && (kind == "send" || kind == "recv");
  }
  [[nodiscard]] bool is_to_itself() const { return is_message() && peer == member; }
  /// Whether the emulator made it, and so times it.
  [[nodiscard]] bool is_emulated() const { return compute_ns != unknown; }

  FABSCOPE_COLUMNS(OperationRow, kind, group, stream, datatype, reduction, algorithm, protocol,
                   phase, ranks, peer, communicator, sequence, after, size_bytes, sent_bytes,
                   received_bytes, compute_ns, enqueued_ns, start_ns, end_ns, wrong, member,
                   channels, batch);
};

/// A fact that a workload noted, with a time or with the operation that times it.
struct MarkRow {
  static constexpr const char* table = "marks";

  Text name;
  std::int32_t phase;
  std::int64_t subject, value, operation, time_ns;

  FABSCOPE_COLUMNS(MarkRow, name, phase, subject, value, operation, time_ns);
};

inline constexpr std::uint8_t sending = 0;
inline constexpr std::uint8_t receiving = 1;

struct TransferRow {
  static constexpr const char* table = "transfers";

  std::int64_t bytes;
  std::uint8_t direction;
  std::int32_t peer;
  std::int32_t origin;  ///< The rank whose operation it is. With PXN that is not always ours.
  std::int64_t operation;
  std::int32_t phase;
  std::int32_t connection;
  std::int32_t device;
  std::int32_t queue_pair;
  std::int32_t channel;
  std::int32_t tag;
  std::int64_t ready_ns;
  std::int64_t posted_ns;
  std::int64_t completed_ns;
  std::int64_t nic_completed_ns;
  std::int64_t kernel_completed_ns = unknown;
  std::int64_t sequence =
      unknown;  ///< With `tag` and the connection's `pair`, the same at both ends.
  std::uint8_t gpu = 0;

  FABSCOPE_COLUMNS(TransferRow, bytes, direction, peer, origin, operation, phase, connection,
                   device, queue_pair, channel, tag, ready_ns, posted_ns, completed_ns,
                   nic_completed_ns, kernel_completed_ns, sequence, gpu);
};

/// One queue pair's part of a transfer that took several.
struct ShareRow {
  static constexpr const char* table = "shares";

  std::int32_t connection, tag;
  std::int64_t sequence, operation;
  std::int32_t phase, queue_pair;
  std::int64_t bytes, completed_ns, nic_completed_ns;

  FABSCOPE_COLUMNS(ShareRow, connection, tag, sequence, operation, phase, queue_pair, bytes,
                   completed_ns, nic_completed_ns);
};

/// An operation's completed transfers on one connection. Exact even where `transfers` is capped.
struct TotalRow {
  static constexpr const char* table = "totals";

  std::int32_t origin = unknown;
  std::int64_t operation = unknown;
  std::int32_t connection = unknown;
  std::int64_t transfers = 0;
  std::int64_t bytes = 0;
  std::int64_t first_posted_ns = unknown;
  std::int64_t last_completed_ns = unknown;
  std::int64_t first_ready_ns = unknown;
  std::int64_t first_completed_ns = unknown;

  FABSCOPE_COLUMNS(TotalRow, origin, operation, connection, transfers, bytes, first_posted_ns,
                   last_completed_ns, first_ready_ns, first_completed_ns);
};

struct HistogramRow {
  static constexpr const char* table = "histograms";

  std::int32_t connection;
  std::int64_t below_ns;
  std::int64_t transfers;

  FABSCOPE_COLUMNS(HistogramRow, connection, below_ns, transfers);
};

struct ConnectionRow {
  static constexpr const char* table = "connections";

  std::uint8_t direction = sending;
  std::int32_t peer = unknown;
  std::int32_t device = unknown;
  std::int32_t flows = unknown;
  std::uint8_t local = 0;
  std::uint64_t pair = 0;
  std::int64_t opened_ns = unknown;
  Text timestamps = "software";  ///< Or kernel, or hardware.
  std::int32_t traffic_class = unknown;
  Text gpu_memory{};  ///< How it registered some.
  std::int64_t bytes = unknown;
  std::int64_t gpu_bytes = unknown;

  static void columns(auto&& visit) {
    visit("direction", &ConnectionRow::direction);
    visit("peer", &ConnectionRow::peer);
    visit("device", &ConnectionRow::device);
    visit("lanes", &ConnectionRow::flows);
    visit("local", &ConnectionRow::local);
    visit("pair", &ConnectionRow::pair);
    visit("opened_ns", &ConnectionRow::opened_ns);
    visit("timestamps", &ConnectionRow::timestamps);
    visit("traffic_class", &ConnectionRow::traffic_class);
    visit("gpu_memory", &ConnectionRow::gpu_memory);
    visit("bytes", &ConnectionRow::bytes);
    visit("gpu_bytes", &ConnectionRow::gpu_bytes);
  }
};

struct QueuePairRow {
  static constexpr const char* table = "queue_pairs";

  std::int32_t connection, number, peer_number, flow_label, udp_source_port;
  std::int64_t messages = 0;
  std::int64_t bytes = 0;

  FABSCOPE_COLUMNS(QueuePairRow, connection, number, peer_number, flow_label, udp_source_port,
                   messages, bytes);
};

struct DeviceRow {
  static constexpr const char* table = "devices";

  /// The kernel does its counting, as for a veth or Soft-RoCE.
  [[nodiscard]] bool is_software() const { return pci_path.empty(); }
  [[nodiscard]] const char* observation_point() const { return is_software() ? "endpoint" : "nic"; }

  Text name, pci_path, driver, firmware;
  std::int32_t port = unknown;
  std::int32_t mtu = unknown;
  std::int64_t line_rate_bits_per_s = unknown;
  Text model{}, link{};
  std::int32_t bonded_ports = 0;
  std::int64_t clock_error_ns = unknown;
  std::int64_t counter_refresh_ns = unknown;

  FABSCOPE_COLUMNS(DeviceRow, name, pci_path, driver, firmware, port, mtu, line_rate_bits_per_s,
                   model, link, bonded_ports, clock_error_ns, counter_refresh_ns);
};

struct CounterRow {
  static constexpr const char* table = "counters";

  Text name;
  std::int32_t device;
  std::int64_t time_ns;
  std::uint64_t value;

  FABSCOPE_COLUMNS(CounterRow, name, device, time_ns, value);
};

struct CounterDeltaRow {
  static constexpr const char* table = "counter_deltas";

  Text name;
  std::int32_t device;
  std::int32_t phase;  ///< The first row of those that it covers; `unknown` for the whole run.
  std::int64_t from_ns, to_ns;
  std::uint64_t delta;

  FABSCOPE_COLUMNS(CounterDeltaRow, name, device, phase, from_ns, to_ns, delta);
};

struct ClockRow {
  static constexpr const char* table = "clock";

  std::int64_t local_ns;
  std::int64_t offset_ns;
  std::int64_t error_ns;

  FABSCOPE_COLUMNS(ClockRow, local_ns, offset_ns, error_ns);
};

}  // namespace fabscope::trace
