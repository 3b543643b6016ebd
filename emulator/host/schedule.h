// Cuts a collective or an exchange into transfers, and says what each must wait for.
#pragma once

#include <vector>

#include "workloads/core/operation.h"

namespace fabscope::host {

/// The largest transfer.
inline constexpr std::uint64_t max_piece_bytes = 512 << 10;
/// The largest transfers in flight on a link.
inline constexpr std::size_t pipeline_depth = 8;
/// Where partial sums wait to be passed on. Each ring of a group has one.
inline constexpr Bytes staging_size{pipeline_depth * max_piece_bytes};

struct Hop {
  Buffer buffer;
  /// How many hops in the other direction must be done first: the receives whose data this sends
  /// on, or the send that empties the slot that this receives into.
  std::size_t needs = 0;
  /// For a receive, what to reduce into it, and whether that ends the reduction.
  std::optional<Buffer> addend;
  bool is_total = false;
  std::size_t follows = 0;  ///< How many other receives must be done before `addend` is ready.
};

/// The transfers to or from one peer, in order.
struct Flow {
  int peer;
  bool sends;
  std::vector<Hop> hops;
  /// To register before the first hop, even if there is none.
  std::vector<int> allocations;
};

struct LocalCopy {
  Buffer from;
  Buffer to;
};

struct Schedule {
  std::vector<Flow> flows;
  std::vector<LocalCopy> copies;
  const char* algorithm = nullptr;  ///< Null for direct messages.
  Datatype datatype = Datatype::uint8;
  Reduction reduction = Reduction::sum;
  bool passes_on = false;  ///< Hops wait for each other.
  int channel = 0;         ///< Its ring. Each has links of its own.
};

/// For a small AllReduce. A plan has the ring's bytes. The tree sends as many in all, in far fewer
/// steps, but between other ranks.
enum class SmallAllReduce { ring, tree };
/// From FABSCOPE_HOST_ALGORITHM. Throws InputError on a value that names none.
SmallAllReduce chosen_algorithm();

/// Each is an order of a group's members.
using Rings = std::vector<std::vector<int>>;

/// A share of the data on each ring, for Broadcast as a chain; or for AllToAll direct messages.
/// They run at once.
std::vector<Schedule> make_schedules(const CollectiveCall& call, Group group, const Rings& rings,
                                     Buffer staging,
                                     SmallAllReduce algorithm = SmallAllReduce::ring);
Schedule make_schedule(const Exchange& exchange, Group group);

}  // namespace fabscope::host
