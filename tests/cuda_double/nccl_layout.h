// Where NCCL 2.28.9 keeps what its kernel reads. Only the fields that the stand-in uses have names.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace fabscope::cuda_double::layout {

template <std::size_t Count>
using Skip = std::array<std::byte, Count>;

/// A connection's buffer has this many slots.
inline constexpr std::uint64_t slots = 8;

/// What the kernel and the proxy tell each other about a slot.
struct Slot {
  int is_in_shared_buffer;
  int offset;
  std::int64_t bytes;
  Skip<8> rest;
};

struct Connection {
  Skip<16> other_protocols;
  std::byte* buffer;
  Skip<24> registrations;
  std::uint64_t* filled;  ///< Slots, since the connection was made.
  std::uint64_t* emptied;
  Skip<8> flags;
  int slot_bytes;
  Skip<20> direct_access;
  Slot* slot_table;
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
  Skip<344> rest;
};

struct Communicator {
  int rank;
  int ranks;
  Skip<48> rest;
  Channel* channels;
};

/// The kernel's argument. A batch per active channel follows it.
struct Launch {
  Communicator* communicator;
  std::uint64_t channel_mask;
  std::uint8_t work_is_elsewhere;
  std::uint32_t work_mask;
  std::byte* work;
};

struct Batch {
  std::uint32_t to_next : 14;  ///< In batches; 0 ends the channel's list.
  std::uint32_t : 1;
  std::uint32_t is_collective : 2;
  std::uint32_t function : 15;
  std::uint32_t first_offset;
  std::uint64_t present;  ///< A bit per work item from that offset.
};

/// Its elements are spread over a run of channels. The first and the last have their own share.
struct Collective {
  std::uint8_t first_channel;
  std::uint8_t last_channel;
  std::uint32_t root;
  std::byte* output;
  const std::byte* input;
  Skip<32> registered;
  std::array<std::size_t, 3> counts;  ///< First, each middle one, last.
  std::uint64_t chunk_grains;         ///< Likewise, in 21 bits each. A grain is 512 bytes.
  Skip<8> rest;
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
};

static_assert(sizeof(Connection) == 152 && offsetof(Connection, position) == 104);
static_assert(sizeof(Channel) == 368 && offsetof(Communicator, channels) == 56);
static_assert(sizeof(Launch) == 32 && sizeof(Batch) == 16 && sizeof(Slot) == 24);
static_assert(sizeof(Collective) == 96 && sizeof(Messages) == 48);

}  // namespace fabscope::cuda_double::layout
