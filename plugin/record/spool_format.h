// The spool: what a recorded process leaves on disk until it is sealed into HDF5.
//
//   DIR/spool/HOST-PID/events        blocks of set-up and names; locked while in use
//                      events.N      a segment's events and counters, and its totals once folded
//                      transfers.N   its transfers, until they are folded
//                      summary       exact totals of the segments below some N; see summary.h
//                      ring.N        a thread's mapped ring, holding what is not drained yet
//                      open          mapped slots of the transfers in flight
//                      status        how the process stands now; see status.h
//   DIR/spool/roll/RANK              RollEntries; making the file claims the rank
//
// A restarted job has all of this again in DIR/attempt-2, and so on.
//
// Files of blocks only grow, a block at a time, and a ring's tail moves only after its block is
// written. A segment is folded or removed only once the summary holds it. So whenever the process
// is killed, each record is in the summary, in a whole block or still in its ring.
//
// Version 1 has no summary, and all blocks but those of transfers are in `events`.
//
// Older spools must stay readable. So kinds are only added, and a block only grows at its end,
// where a reader takes the members' defaults for what is missing.
#pragma once

#include <cstdint>
#include <type_traits>

namespace fabscope::spool {

inline constexpr std::uint32_t version = 2;
inline constexpr std::uint32_t magic = 0x50534600 + version;  // "FSP" and the version

constexpr bool is_magic(std::uint32_t word) { return word <= magic && word > magic - version; }

inline constexpr const char* spools_folder = "spool";
inline constexpr const char* roll_folder = "roll";
inline constexpr const char* rank_file_format = "rank-{:05}.h5";
inline constexpr const char* events_file = "events";
inline constexpr const char* open_file = "open";
inline constexpr const char* summary_file = "summary";
inline constexpr const char* events_prefix = "events.";
inline constexpr const char* transfers_prefix = "transfers.";
inline constexpr const char* ring_prefix = "ring.";

/// A gauge: for how long the process has stood still, read at each stall's start and end.
inline constexpr const char* stall_gauge = "process_stalled_ns";

/// A time, rank, id or count that is not known.
inline constexpr int unknown = -1;

/// A string, by its number in the order of the `name` blocks. 0 is the empty string.
using Name = std::uint32_t;

enum class BlockKind : std::uint32_t {
  attribute,     ///< key, NUL, value
  name,          ///< `first` is the Name; the text
  device,        ///< `first` is the index; Device
  connection,    ///< `first` is the id; Connection. A later one replaces it.
  clock,         ///< Clock
  events,        ///< `first` is the position in `ring`; Event records
  transfers,     ///< `first` is the position in `ring`; Transfer records
  folded,        ///< `first` is the segment that this replaces; see Folded
  queue_pairs,   ///< `first` is the connection; QueuePairs
  device_clock,  ///< `first` is the device; DeviceClock
  counters,      ///< `first` is the device; CounterReading, CounterValues
  file_io,       ///< The TimeSpan in which the program read or wrote files in bulk.
};

struct BlockHeader {
  std::uint32_t magic;
  BlockKind kind;
  std::uint32_t ring;
  std::uint32_t bytes;  ///< Of the payload that follows.
  std::uint64_t first;
};

/// The start of a ring file. Records follow; position p is in slot p % capacity.
struct RingHeader {
  std::uint32_t magic;
  BlockKind kind;
  std::uint64_t capacity;
  alignas(64) std::uint64_t head;  ///< Records accepted.
  std::uint64_t lost;              ///< Records refused because the ring or the disk was full.
  alignas(64) std::uint64_t tail;  ///< Records drained.
};

inline constexpr std::size_t record_bytes = 64;

/// Of all that a process may keep on disk, so much is for its windows.
constexpr std::uint64_t summary_bytes(std::uint64_t keep_bytes) {
  return keep_bytes < 128 << 20 ? keep_bytes / 16 : 8 << 20;
}

/// An operation's identity, packed into the integer that NCCL carries as a profiler event handle.
/// It holds no pointer, because with PXN it is read in another process. Zero means none.
class Attribution {
 public:
  constexpr Attribution() = default;
  explicit constexpr Attribution(std::uint64_t bits) : bits_{bits} {}
  constexpr Attribution(int rank, std::int64_t operation)
      : bits_{field(rank, rank_shift, rank_bits) | field(operation, 0, operation_bits)} {}

  /// For an operation that a sampled trace leaves out, with all of its transfers.
  static constexpr Attribution skipped() { return {unknown, (1LL << operation_bits) - 2}; }
  [[nodiscard]] constexpr bool is_skipped() const { return operation() == skipped().operation(); }

  [[nodiscard]] constexpr Attribution on_channel(int channel) const {
    return Attribution{bits_ ? bits_ | field(channel, channel_shift, channel_bits) : 0};
  }
  [[nodiscard]] constexpr std::uint64_t bits() const { return bits_; }
  [[nodiscard]] constexpr std::int64_t operation() const { return value(0, operation_bits); }
  [[nodiscard]] constexpr int rank() const {
    return static_cast<int>(value(rank_shift, rank_bits));
  }
  [[nodiscard]] constexpr int channel() const {
    return static_cast<int>(value(channel_shift, channel_bits));
  }

 private:
  // Each field holds its value plus one, so that zero is `unknown`. The top two bits stay clear.
  static constexpr int operation_bits = 35, rank_bits = 20, channel_bits = 7;
  static constexpr int rank_shift = operation_bits, channel_shift = rank_shift + rank_bits;

  static constexpr std::uint64_t field(std::int64_t value, int shift, int bits) {
    const auto stored = static_cast<std::uint64_t>(value + 1);
    return stored >> bits ? 0 : stored << shift;
  }
  [[nodiscard]] constexpr std::int64_t value(int shift, int bits) const {
    return static_cast<std::int64_t>((bits_ >> shift) & ((1ULL << bits) - 1)) - 1;
  }

  std::uint64_t bits_ = 0;
};

struct Transfer {
  enum Flag : std::uint8_t {
    plain = 0,
    on_gpu = 1,
    /// No transfer, but one queue pair's part of the one with the same connection, tag and number.
    share = 2,
  };

  std::int64_t ready_ns;      ///< The first attempt to post it.
  std::int64_t posted_ns;     ///< `unknown` while the receiver is not ready.
  std::int64_t completed_ns;  ///< `unknown` while in flight.
  std::int64_t stamp;         ///< Its completion, on the device's clock.
  std::uint64_t attribution;
  /// From 1 for each connection and tag, so the same at both ends. 0 marks a free slot of `open`.
  std::uint64_t sequence : 56;
  std::uint64_t flags : 8;
  std::uint32_t bytes;  ///< For a receive in flight, its capacity.
  std::uint32_t connection;
  std::int32_t tag;
  std::int32_t queue_pair;  ///< `unknown` if it took none, or several.
};

enum class Direction : std::uint8_t { send, receive };

struct Device {
  Name name, pci_path, driver, firmware;
  std::int32_t port;
  std::int32_t mtu;
  std::int64_t line_rate_bits_per_s;  ///< `unknown` for a software device.
  Name model = 0, link = 0;
  std::int64_t bonded_ports = 0;
  double clock_ticks_per_s = 0;  ///< 0 if it has no clock.
  std::uint64_t clock_mask = 0;
};

enum class Stamps : std::uint32_t { none, kernel, nic };

struct Connection {
  std::uint64_t pair;  ///< The same at both ends.
  std::int64_t opened_ns;
  std::int32_t peer;
  std::int32_t device;
  std::int32_t flows;  ///< Sockets or queue pairs.
  Direction direction;
  std::uint8_t local;  ///< TCP within a host, or verbs within a port: no byte crosses a port.
  Stamps stamps = Stamps::none;
  std::int32_t traffic_class = unknown;
  Name gpu_memory = 0;  ///< How it has registered some: dma-buf or peer-memory.
  /// On NCCL's own transport, the peer is known only by its place in a communicator.
  std::int32_t peer_member = unknown;
  std::uint64_t short_communicator = 0;
};

/// A rank is this member of the communicator with this short id, or this end of a connection.
struct RollEntry {
  static constexpr RollEntry end_of(std::uint64_t pair, Direction direction) {
    return {pair, direction == Direction::send ? -1 : -2};
  }

  std::uint64_t id;
  std::int64_t place;
};

struct QueuePair {
  std::int32_t number, peer_number, flow_label, udp_source_port;
};

/// A device's clock read `ticks` at `local_ns`, give or take `error_ns`.
struct DeviceClock {
  std::int64_t local_ns;
  std::uint64_t ticks;
  std::int64_t error_ns;
};

inline constexpr std::uint64_t unreadable = UINT64_MAX;

struct CounterReading {
  std::int64_t local_ns;
  std::int64_t refresh_ns;  ///< How often the driver renews them; 0 if on every reading.
  std::int64_t at_barrier;  ///< 1 if no rank had work under way.
};

/// A reading leaves out the counters that have not changed.
struct CounterValue {
  std::uint64_t name;
  std::uint64_t value;
};

/// Rank 0's clock reads `local_ns + offset_ns`, give or take `error_ns`.
struct Clock {
  std::int64_t local_ns;
  std::int64_t offset_ns;
  std::int64_t error_ns;
};

enum class PhaseKind : std::uint32_t { measured, warmup, setup, check };

struct PhaseBegin {
  std::int64_t time_ns;
  std::int64_t iteration;
  Name name;
  PhaseKind kind;
  std::int32_t section;  ///< How many barriers came before it.
};

/// What was asked for, by the emulator or in a call to NCCL.
struct Operation {
  std::int64_t enqueued_ns;
  std::int64_t size_bytes;  ///< S, as nccl-tests counts it.
  std::int32_t phase;
  std::int32_t ranks;
  std::int32_t peer;  ///< The root of a collective or the peer of a send or receive, in the group.
  Name kind, group, datatype, reduction, stream;
};

/// What the emulator alone knows of an operation.
struct Load {
  std::int64_t compute_ns;  ///< As configured.
  std::int64_t sent_bytes;  ///< Of point-to-point messages, to and from other ranks.
  std::int64_t received_bytes;
  std::int64_t after;  ///< An operation that it waits for; for a check, the one that it checks.
};

/// How the library carries an operation out.
struct Method {
  std::uint64_t communicator;
  std::int64_t sequence;
  Name algorithm, protocol;
};

/// A Method, and more.
struct Task {
  Method method;
  std::int64_t batch;  ///< The same for all that one kernel launch carries.
  std::int32_t member;
  std::int32_t channels;
};

/// Some of an operation's channels.
struct Kernel {
  std::int64_t gpu_start_ns;  ///< INT64_MAX if none of them started here.
  std::int64_t gpu_end_ns;
  std::int64_t end_seen_ns;  ///< On the host's clock.
  std::int64_t channels;     ///< That have ended.
};

struct Outcome {
  std::int64_t operation;
  std::int64_t start_ns;
  std::int64_t end_ns;
  std::int64_t wrong;  ///< Elements, for a check.
};

struct Mark {
  std::int64_t subject, value, operation, time_ns;
  Name name;
  std::int32_t phase;
};

enum class EventKind : std::uint64_t {
  phase_begin,
  phase_end,
  operation,
  load,
  method,
  outcome,
  task,
  kernel,
  mark
};

struct Event {
  EventKind kind;
  std::int64_t id;  ///< Of the phase or the operation. Each counts up from 0.
  union {
    PhaseBegin phase_begin;
    std::int64_t phase_end_ns;
    Operation operation;
    Load load;
    Method method;
    Outcome outcome;
    Task task;
    Kernel kernel;
    Mark mark;
  };
};

/// All transfers of one operation on one connection.
struct Total {
  std::uint64_t attribution;
  std::uint64_t connection;
  std::uint64_t transfers;
  std::uint64_t bytes;
  std::int64_t first_posted_ns;
  std::int64_t last_completed_ns;
};

/// More of a Total.
struct Beginning {
  std::int64_t first_ready_ns;
  std::int64_t first_completed_ns;
};

/// Transfers on a connection that took less than 2^bucket ns, but at least half of that.
struct Bucket {
  std::uint32_t connection;
  std::uint32_t bucket;
  std::uint64_t transfers;
};

/// All that one queue pair carried, or with `unknown` the transfers that took none or several.
struct QueuePairTotal {
  std::uint32_t connection;
  std::int32_t queue_pair;
  std::uint64_t messages;  ///< Transfers and shares of transfers.
  std::uint64_t bytes;
  std::uint64_t gpu_bytes;  ///< Of whole transfers.
};

/// Then come the Totals and the Buckets; and then a count of the shares among the records, each
/// total's Beginning, and QueuePairTotals.
struct Folded {
  std::uint64_t records;  ///< Given up.
  std::uint64_t totals, buckets;
};

static_assert(sizeof(Transfer) == record_bytes && sizeof(Event) == record_bytes);
static_assert(std::is_trivially_copyable_v<Event> && sizeof(RingHeader) % record_bytes == 0);

}  // namespace fabscope::spool
