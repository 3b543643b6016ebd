// The trace's layout, declared once for writing and reading. docs/trace-format.md describes it.
// Each row type names its HDF5 group and visits its columns. An unknown number is -1. A column
// that an older version lacks reads as its member's default.
#pragma once

#include <cstdint>
#include <string_view>

namespace fabscope::trace {

inline constexpr std::int64_t format_version = 3;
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

  static void columns(auto&& visit) {
    visit("name", &PhaseRow::name);
    visit("kind", &PhaseRow::kind);
    visit("iteration", &PhaseRow::iteration);
    visit("warmup", &PhaseRow::warmup);
    visit("section", &PhaseRow::section);
    visit("start_ns", &PhaseRow::start_ns);
    visit("end_ns", &PhaseRow::end_ns);
  }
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

  static void columns(auto&& visit) {
    visit("kind", &OperationRow::kind);
    visit("group", &OperationRow::group);
    visit("stream", &OperationRow::stream);
    visit("datatype", &OperationRow::datatype);
    visit("reduction", &OperationRow::reduction);
    visit("algorithm", &OperationRow::algorithm);
    visit("protocol", &OperationRow::protocol);
    visit("phase", &OperationRow::phase);
    visit("ranks", &OperationRow::ranks);
    visit("peer", &OperationRow::peer);
    visit("communicator", &OperationRow::communicator);
    visit("sequence", &OperationRow::sequence);
    visit("after", &OperationRow::after);
    visit("size_bytes", &OperationRow::size_bytes);
    visit("sent_bytes", &OperationRow::sent_bytes);
    visit("received_bytes", &OperationRow::received_bytes);
    visit("compute_ns", &OperationRow::compute_ns);
    visit("enqueued_ns", &OperationRow::enqueued_ns);
    visit("start_ns", &OperationRow::start_ns);
    visit("end_ns", &OperationRow::end_ns);
    visit("wrong", &OperationRow::wrong);
    visit("member", &OperationRow::member);
    visit("channels", &OperationRow::channels);
    visit("batch", &OperationRow::batch);
  }
};

/// A fact that a workload noted, with a time or with the operation that times it.
struct MarkRow {
  static constexpr const char* table = "marks";

  Text name;
  std::int32_t phase;
  std::int64_t subject, value, operation, time_ns;

  static void columns(auto&& visit) {
    visit("name", &MarkRow::name);
    visit("phase", &MarkRow::phase);
    visit("subject", &MarkRow::subject);
    visit("value", &MarkRow::value);
    visit("operation", &MarkRow::operation);
    visit("time_ns", &MarkRow::time_ns);
  }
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

  static void columns(auto&& visit) {
    visit("bytes", &TransferRow::bytes);
    visit("direction", &TransferRow::direction);
    visit("peer", &TransferRow::peer);
    visit("origin", &TransferRow::origin);
    visit("operation", &TransferRow::operation);
    visit("phase", &TransferRow::phase);
    visit("connection", &TransferRow::connection);
    visit("device", &TransferRow::device);
    visit("queue_pair", &TransferRow::queue_pair);
    visit("channel", &TransferRow::channel);
    visit("tag", &TransferRow::tag);
    visit("ready_ns", &TransferRow::ready_ns);
    visit("posted_ns", &TransferRow::posted_ns);
    visit("completed_ns", &TransferRow::completed_ns);
    visit("nic_completed_ns", &TransferRow::nic_completed_ns);
    visit("kernel_completed_ns", &TransferRow::kernel_completed_ns);
    visit("sequence", &TransferRow::sequence);
    visit("gpu", &TransferRow::gpu);
  }
};

/// One queue pair's part of a transfer that took several.
struct ShareRow {
  static constexpr const char* table = "shares";

  std::int32_t connection, tag;
  std::int64_t sequence, operation;
  std::int32_t phase, queue_pair;
  std::int64_t bytes, completed_ns, nic_completed_ns;

  static void columns(auto&& visit) {
    visit("connection", &ShareRow::connection);
    visit("tag", &ShareRow::tag);
    visit("sequence", &ShareRow::sequence);
    visit("operation", &ShareRow::operation);
    visit("phase", &ShareRow::phase);
    visit("queue_pair", &ShareRow::queue_pair);
    visit("bytes", &ShareRow::bytes);
    visit("completed_ns", &ShareRow::completed_ns);
    visit("nic_completed_ns", &ShareRow::nic_completed_ns);
  }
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

  static void columns(auto&& visit) {
    visit("origin", &TotalRow::origin);
    visit("operation", &TotalRow::operation);
    visit("connection", &TotalRow::connection);
    visit("transfers", &TotalRow::transfers);
    visit("bytes", &TotalRow::bytes);
    visit("first_posted_ns", &TotalRow::first_posted_ns);
    visit("last_completed_ns", &TotalRow::last_completed_ns);
    visit("first_ready_ns", &TotalRow::first_ready_ns);
    visit("first_completed_ns", &TotalRow::first_completed_ns);
  }
};

struct HistogramRow {
  static constexpr const char* table = "histograms";

  std::int32_t connection;
  std::int64_t below_ns;
  std::int64_t transfers;

  static void columns(auto&& visit) {
    visit("connection", &HistogramRow::connection);
    visit("below_ns", &HistogramRow::below_ns);
    visit("transfers", &HistogramRow::transfers);
  }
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

  static void columns(auto&& visit) {
    visit("connection", &QueuePairRow::connection);
    visit("number", &QueuePairRow::number);
    visit("peer_number", &QueuePairRow::peer_number);
    visit("flow_label", &QueuePairRow::flow_label);
    visit("udp_source_port", &QueuePairRow::udp_source_port);
    visit("messages", &QueuePairRow::messages);
    visit("bytes", &QueuePairRow::bytes);
  }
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

  static void columns(auto&& visit) {
    visit("name", &DeviceRow::name);
    visit("pci_path", &DeviceRow::pci_path);
    visit("driver", &DeviceRow::driver);
    visit("firmware", &DeviceRow::firmware);
    visit("port", &DeviceRow::port);
    visit("mtu", &DeviceRow::mtu);
    visit("line_rate_bits_per_s", &DeviceRow::line_rate_bits_per_s);
    visit("model", &DeviceRow::model);
    visit("link", &DeviceRow::link);
    visit("bonded_ports", &DeviceRow::bonded_ports);
    visit("clock_error_ns", &DeviceRow::clock_error_ns);
    visit("counter_refresh_ns", &DeviceRow::counter_refresh_ns);
  }
};

struct CounterRow {
  static constexpr const char* table = "counters";

  Text name;
  std::int32_t device;
  std::int64_t time_ns;
  std::uint64_t value;

  static void columns(auto&& visit) {
    visit("name", &CounterRow::name);
    visit("device", &CounterRow::device);
    visit("time_ns", &CounterRow::time_ns);
    visit("value", &CounterRow::value);
  }
};

struct CounterDeltaRow {
  static constexpr const char* table = "counter_deltas";

  Text name;
  std::int32_t device;
  std::int32_t phase;  ///< The first row of those that it covers; `unknown` for the whole run.
  std::int64_t from_ns, to_ns;
  std::uint64_t delta;

  static void columns(auto&& visit) {
    visit("name", &CounterDeltaRow::name);
    visit("device", &CounterDeltaRow::device);
    visit("phase", &CounterDeltaRow::phase);
    visit("from_ns", &CounterDeltaRow::from_ns);
    visit("to_ns", &CounterDeltaRow::to_ns);
    visit("delta", &CounterDeltaRow::delta);
  }
};

struct ClockRow {
  static constexpr const char* table = "clock";

  std::int64_t local_ns;
  std::int64_t offset_ns;
  std::int64_t error_ns;

  static void columns(auto&& visit) {
    visit("local_ns", &ClockRow::local_ns);
    visit("offset_ns", &ClockRow::offset_ns);
    visit("error_ns", &ClockRow::error_ns);
  }
};

}  // namespace fabscope::trace
