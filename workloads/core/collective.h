// The collectives: their names, their sizes, and the bytes that they put on a flat ring.
#pragma once

#include "workloads/core/operation.h"

namespace fabscope {

std::string_view name_of(Collective kind);
std::optional<Collective> find_collective(std::string_view name);

constexpr bool reduces(Collective kind) {
  return kind == Collective::allreduce || kind == Collective::reducescatter;
}

/// Whether each rank has an equal share of S.
constexpr bool is_shared_out(Collective kind) {
  return kind != Collective::allreduce && kind != Collective::broadcast;
}

/// What turns S / time into BusBW. It is the same whichever algorithm runs.
double algo_factor(Collective kind, int ranks);

/// S: the whole buffer on one rank.
Bytes size_of(const CollectiveCall& call);

/// Throws std::logic_error unless the buffers' sizes fit the collective and the group.
void validate(const CollectiveCall& call, int ranks);

/// AllToAll as its messages, each rank starting with its own neighbours.
Exchange as_exchange(const CollectiveCall& alltoall, Group group);

struct ByteRange {
  std::uint64_t offset;
  std::uint64_t bytes;
};

/// A ring cuts S into a block per rank. Where that does not divide, the first blocks have one
/// element more. `block` is taken modulo `ranks`, and may be negative.
ByteRange ring_block(const CollectiveCall& call, int ranks, int block);

struct Traffic {
  Bytes sent{0};
  Bytes received{0};
};

/// One member's bytes on a flat ring (a chain for Broadcast, direct messages for AllToAll).
Traffic flat_traffic(const CollectiveCall& call, Group group);

}  // namespace fabscope
