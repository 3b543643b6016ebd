// Where NCCL keeps what its kernel reads. Only the fields that the stand-in uses have names. What
// has moved between releases is in structs of its own, and `Release` says where they are.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace fabscope::cuda_double::layout {

template <std::size_t Count>
using Skip = std::array<std::byte, Count>;

/// In the order of every array that has an entry for each.
enum Protocol : std::uint8_t { ll, ll128, simple };

/// A connection's buffer has this many slots.
inline constexpr std::uint64_t slots = 8;

struct Connection {
  std::array<std::byte*, 3> buffers;
  Skip<24> registrations;
  std::uint64_t* filled;  ///< Slots, since the connection was made.
  std::uint64_t* emptied;
  Skip<8> flags;
  int simple_slot_bytes;
  Skip<20> direct_access;
  std::byte* slot_table;  ///< For the proxy, so null between two GPUs. See `Release::slot`.
  std::uint64_t position;
  Skip<40> rest;
};

/// The first of each pair is for collectives, the second for sends and receives.
struct Peer {
  std::array<Connection, 2> to;
  std::array<Connection, 2> from;
};

struct Channel {
  Peer** peers;
  int previous;
  int next;
  int* ring;  ///< The ranks in ring order, from ours.
};

/// Further on in a channel. A rank that is not there is -1.
struct Tree {
  int depth;
  int parent;
  std::array<int, 3> children;
};

/// When a work item started or ended. Each channel has a ring of these, by the item's number.
struct Stamp {
  std::uint64_t number;
  std::uint64_t time_ns;
};
inline constexpr std::size_t stamps = 64;

struct Communicator {
  int rank;
  int ranks;
  Skip<8> hosts;
  std::array<int, 3> buffer_bytes;
  Skip<12> rest;
  std::uint32_t* queue_read_to;  ///< By channel, and only before 2.27.
};

/// Further on in the communicator.
struct Tables {
  std::uint32_t* aborted;
  std::byte* channels;
  Skip<8> local_ranks;
  void* started;  ///< By channel: a ring of stamps, or before 2.27 the latest item's number.
  void* ended;
};

enum class Storage : std::uint8_t { in_arguments, in_queue, with_graph };

/// The kernel's argument. A batch per active channel follows it.
struct Launch {
  std::byte* communicator;
  std::uint64_t channel_mask;
  Storage storage;
  std::uint32_t work_mask;
  std::byte* work;
};

enum WorkKind : std::uint8_t { messages, collective, registered, merged_broadcast };

struct Batch {
  std::uint32_t to_next : 14;  ///< In batches; 0 ends the channel's list.
  std::uint32_t goes_on_in_next : 1;
  std::uint32_t kind : 2;
  std::uint32_t function : 11;
  std::uint32_t first_offset;
  std::uint64_t present;  ///< A bit per work item from that offset.
};

/// Its elements are spread over a run of channels. The first and the last have their own share.
struct Collective {
  std::uint8_t first_channel;
  std::uint8_t last_channel;
  Skip<1> threads;
  std::uint8_t has_factor_by_address : 1;
  std::uint8_t : 6;
  std::uint8_t is_profiled : 1;
  std::uint32_t root;
};

/// These two are further on in a collective.
struct Buffers {
  std::byte* output;
  const std::byte* input;
};
struct Shares {
  std::array<std::size_t, 3> counts;  ///< First, each middle one, last.
  std::uint64_t chunk_grains;         ///< Likewise, in 21 bits each.
  std::uint64_t factor;
};

/// A send and a receive. Each array has the send first.
struct Messages {
  std::array<std::byte*, 2> data;
  std::array<std::size_t, 2> bytes;
  std::array<int, 2> peer;
  std::uint8_t all_channels;
  std::uint8_t first_channel;
  std::array<std::uint8_t, 2> channels;
  std::array<std::uint8_t, 2> chunk;  ///< A float with three bits of mantissa.
  std::uint8_t uses_ll : 2;           ///< A bit for each.
  std::uint8_t registered : 4;
  std::uint8_t is_profiled : 1;
};

/// This channel's part of one of several broadcasts that go round the ring together.
struct MergedBroadcast {
  int hops;  ///< From the root to this rank.
  int chunk_bytes;
  const std::byte* input;
  std::byte* output;
  std::size_t bytes;
  Skip<16> rest;
};

static_assert(sizeof(Connection) == 152 && offsetof(Connection, position) == 104);
static_assert(offsetof(Communicator, queue_read_to) == 40);
static_assert(sizeof(Launch) == 32 && sizeof(Batch) == 16);
static_assert(sizeof(Collective) == 8 && sizeof(Messages) == 48 && sizeof(MergedBroadcast) == 48);

/// An entry of a slot table. It starts with an int that is 1 if the slot is in a shared buffer.
struct SlotEntry {
  std::size_t bytes;
  std::size_t offset_at;  ///< An int: where in that buffer.
  std::size_t size_at;    ///< 64 bits: what the proxy is to send.
};

/// What differs between releases. Offsets are in bytes.
struct Release {
  constexpr explicit Release(int version)
      : has_stamps{version >= 2'27'00},
        reports_queue_reading{version < 2'27'00},
        scatters_message_parts{version < 2'28'00},
        tables_at{version < 2'27'00 ? 56U : 48U},
        tree_at{version < 2'29'00 ? 32U : 40U},
        channel_bytes{version < 2'32'06 ? 368U : 400U},
        work_count_at{tree_at + (version < 2'32'06 ? 320U : 344U)},
        first_allreduce_row{version < 2'29'00 ? 16U : 19U},
        buffers_at{version / 100 == 2'30 ? 24U : 8U},
        shares_at{version / 100 == 2'30 ? 80U : 56U},
        collective_bytes{version / 100 == 2'30 ? 128U : 96U},
        slot{version < 2'32'00 ? SlotEntry{24, 4, 8} : SlotEntry{32, 8, 16}} {}

  bool has_stamps;
  bool reports_queue_reading;
  bool scatters_message_parts;  ///< A message's parts take channels in bit-reversed order.
  std::size_t tables_at;
  std::size_t tree_at;
  std::size_t channel_bytes;
  std::size_t work_count_at;        ///< In a channel, 64 bits: how many work items have run on it.
  std::size_t first_allreduce_row;  ///< In the table of functions.
  std::size_t buffers_at;
  std::size_t shares_at;
  std::size_t collective_bytes;
  SlotEntry slot;
};

/// The field at an offset that `Release` gives.
template <typename T>
T& field(void* object, std::size_t offset) {
  return *reinterpret_cast<T*>(static_cast<std::byte*>(object) + offset);
}

}  // namespace fabscope::cuda_double::layout
