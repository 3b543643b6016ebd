#include "emulator/host/schedule.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <utility>

#include "workloads/core/collective.h"
#include "workloads/input/input_error.h"

namespace fabscope::host {
namespace {

/// A ring takes this many pieces of each block all the way round before it starts on the next
/// ones. That keeps them in the cache, and the link busy while one is being reduced. Staging has
/// room for twice as many, so a receive never waits for a send that waits for it.
constexpr std::uint64_t window = pipeline_depth / 2;
constexpr std::uint64_t min_piece_bytes = 256 << 10;
/// Up to here a step saved is worth more than the reduction saved.
constexpr std::uint64_t max_swap_bytes = 2 << 20;
constexpr std::uint64_t max_tree_bytes = 64 << 10;

/// Calls `visit(offset, bytes)` for each piece.
template <typename Visit>
void for_each_piece(std::uint64_t bytes, Visit&& visit) {
  for (std::uint64_t offset = 0; offset < bytes; offset += max_piece_bytes) {
    visit(offset, std::min(max_piece_bytes, bytes - offset));
  }
}

void add_copy(Schedule& schedule, Buffer from, Buffer to) {
  if (from.bytes != to.bytes) throw std::logic_error{"a message to oneself has two sizes"};
  for_each_piece(from.bytes, [&](std::uint64_t offset, std::uint64_t bytes) {
    schedule.copies.push_back({from.slice(offset, bytes), to.slice(offset, bytes)});
  });
}

/// A rank's place on one of its group's rings.
class RingPlace {
 public:
  RingPlace(const Rings& rings, int ring, Group group)
      : channel{ring},
        size{group.size},
        count_{rings.size()},
        order_{rings[ring]},
        position_{static_cast<int>(std::ranges::find(order_, group.index) - order_.begin())} {}

  /// The member that is so many places further on.
  [[nodiscard]] int member(int distance) const {
    return order_[((position_ + distance) % size + size) % size];
  }

  /// The part of `whole` that takes this ring.
  [[nodiscard]] ByteRange share(ByteRange whole, Datatype datatype) const {
    const std::uint64_t element = size_of(datatype);
    const auto start = [&](std::uint64_t ring) {
      return divide_up(whole.bytes / element * ring, count_) * element;
    };
    return {whole.offset + start(channel), start(channel + 1) - start(channel)};
  }

  int channel;
  int size;

 private:
  std::uint64_t count_;
  std::span<const int> order_;
  int position_;
};

Schedule between_neighbours(const CollectiveCall& call, const RingPlace& place, Buffer staging) {
  Flow in{place.member(-1), false, {}, {call.output.allocation}};
  Flow out{place.member(1), true, {}, {call.input.allocation, call.output.allocation}};
  if (reduces(call.kind)) {
    in.allocations.push_back(staging.allocation);
    out.allocations.push_back(staging.allocation);
  }
  return {{std::move(in), std::move(out)},
          {},
          "RING",
          call.datatype,
          call.reduction,
          true,
          place.channel};
}

Schedule chain(const CollectiveCall& call, const RingPlace& place) {
  Schedule schedule = between_neighbours(call, place, {});
  auto& receives = schedule.flows[0].hops;
  auto& sends = schedule.flows[1].hops;
  const bool is_root = place.member(0) == call.root;
  const bool is_last = schedule.flows[1].peer == call.root;
  const ByteRange share = place.share({0, call.output.bytes}, call.datatype);
  for_each_piece(share.bytes, [&](std::uint64_t offset, std::uint64_t bytes) {
    const Buffer piece = (is_root ? call.input : call.output).slice(share.offset + offset, bytes);
    if (!is_root) receives.push_back({piece});
    if (!is_last) sends.push_back({piece, receives.size()});
  });
  if (is_root && place.channel == 0) add_copy(schedule, call.input, call.output);
  return schedule;
}

/// AllReduce on two ranks: the same bytes as on a ring, in one step, but each rank reduces them
/// all.
Schedule swap_and_reduce(const CollectiveCall& call, const RingPlace& place, Buffer staging) {
  Schedule schedule = between_neighbours(call, place, staging);
  schedule.algorithm = "PAIR";
  schedule.passes_on = false;
  for_each_piece(call.input.bytes, [&](std::uint64_t offset, std::uint64_t bytes) {
    const Buffer own = call.input.slice(offset, bytes);
    schedule.flows[0].hops.push_back({call.output.slice(offset, bytes), 0, own, true});
    schedule.flows[1].hops.push_back({own});
  });
  return schedule;
}

/// AllReduce up two binary trees, one for each half of the ranks, whose roots swap their sums, and
/// down again.
Schedule tree(const CollectiveCall& call, Group group, Buffer staging) {
  const int half = (group.size + 1) / 2;
  const int first = group.index < half ? 0 : half;
  const int members = group.index < half ? half : group.size - half;
  const int place = group.index - first;
  const int above = place == 0 ? half - first : first + (place - 1) / 2;
  std::vector<int> children;
  for (const int child : {2 * place + 1, 2 * place + 2}) {
    if (child < members) children.push_back(first + child);
  }

  Schedule schedule{{}, {}, "TREE", call.datatype, call.reduction, true};
  const auto add = [&](int peer, bool sends, const Hop& hop) {
    Flow& flow = schedule.flows.emplace_back(Flow{peer, sends, {}, {hop.buffer.allocation}});
    if (hop.buffer.bytes > 0) flow.hops.push_back(hop);
  };
  Buffer sum = call.input;
  for (std::size_t i = 0; i < children.size(); ++i) {
    const Buffer slot = staging.slice(i * max_tree_bytes, sum.bytes);
    add(children[i], false, {.buffer = slot, .addend = std::exchange(sum, slot), .follows = i});
  }
  add(above, false,
      {call.output, 0, place == 0 ? std::optional{sum} : std::nullopt, true, children.size()});
  add(above, true, {sum, children.size()});
  for (const int child : children) add(child, true, {call.output, children.size() + 1});
  return schedule;
}

/// An empty call makes the connections of all sizes.
void add_connections(Schedule& schedule, const std::vector<Flow>& flows) {
  for (const Flow& flow : flows) {
    const auto same = std::ranges::find_if(schedule.flows, [&](const Flow& other) {
      return other.peer == flow.peer && other.sends == flow.sends;
    });
    if (same == schedule.flows.end()) schedule.flows.push_back(flow);
  }
}

/// At each step a rank sends on the block that it received in the step before.
class Ring {
 public:
  Ring(const CollectiveCall& call, const RingPlace& place, Buffer staging)
      : call_{call},
        place_{place},
        staging_{staging},
        schedule_{between_neighbours(call, place, staging)},
        reducing_steps_{reduces(call.kind) ? place.size - 1 : 0},
        steps_{reducing_steps_ + (call.kind == Collective::reducescatter ? 0 : place.size - 1)},
        first_block_{reduces(call.kind) ? -1 : 0},
        // The blocks have two sizes at most.
        largest_block_{std::max(share_of(0).bytes, share_of(place.size - 1).bytes)},
        piece_bytes_{std::clamp(divide_up(largest_block_, window * 4096) * 4096, min_piece_bytes,
                                max_piece_bytes)} {}

  Schedule make() {
    const std::uint64_t pieces = divide_up(largest_block_, piece_bytes_);
    for (std::uint64_t first = 0; first < pieces; first += window) {
      const std::uint64_t count = std::min(window, pieces - first);
      for (int step = 0; step < steps_; ++step) {
        for (std::uint64_t place = 0; place < count; ++place) {
          send(step, first + place, held_[place]);
          receive(step, first + place, held_[place]);
        }
      }
    }
    if (call_.kind == Collective::allgather && place_.channel == 0) {
      add_copy(schedule_, call_.input, call_.output.part(place_.member(0), place_.size));
    }
    return std::move(schedule_);
  }

 private:
  /// A piece that has come in and goes out at the next step.
  struct Held {
    Buffer buffer;
    std::size_t receives;
    std::optional<std::size_t> slot;
  };

  [[nodiscard]] ByteRange share_of(int member) const {
    return place_.share(ring_block(call_, place_.size, member), call_.datatype);
  }

  /// A piece's place in S, in the block of the member that is `distance` further on. A short
  /// block's last piece can be empty.
  [[nodiscard]] ByteRange range(int distance, std::uint64_t piece) const {
    const ByteRange whole = share_of(place_.member(distance));
    const std::uint64_t start = std::min(piece * piece_bytes_, whole.bytes);
    return {whole.offset + start, std::min(piece_bytes_, whole.bytes - start)};
  }

  /// Where a piece lies in a buffer that may hold just one block.
  [[nodiscard]] Buffer in(Buffer buffer, ByteRange piece) const {
    return buffer.slice(piece.offset % buffer.bytes, piece.bytes);
  }

  void send(int step, std::uint64_t piece, const Held& held) {
    const ByteRange part = range(first_block_ - step, piece);
    if (part.bytes == 0) return;
    auto& sends = schedule_.flows[1].hops;
    sends.push_back(step == 0 ? Hop{in(call_.input, part)} : Hop{held.buffer, held.receives});
    if (step > 0 && held.slot) emptied_by_[*held.slot] = sends.size();
  }

  void receive(int step, std::uint64_t piece, Held& held) {
    const ByteRange part = range(first_block_ - step - 1, piece);
    if (part.bytes == 0) return;
    Hop hop{.is_total = step == reducing_steps_ - 1};
    if (step < reducing_steps_) hop.addend = in(call_.input, part);
    held.slot.reset();
    if (step < reducing_steps_ - 1) {
      held.slot = slots_used_++ % pipeline_depth;
      hop.buffer = staging_.slice(*held.slot * max_piece_bytes, part.bytes);
      hop.needs = emptied_by_[*held.slot];
    } else {
      hop.buffer = in(call_.output, part);
    }
    auto& receives = schedule_.flows[0].hops;
    receives.push_back(hop);
    held.buffer = hop.buffer;
    held.receives = receives.size();
  }

  const CollectiveCall& call_;
  RingPlace place_;
  Buffer staging_;
  Schedule schedule_;
  int reducing_steps_;
  int steps_;
  int first_block_;
  std::uint64_t largest_block_;
  std::uint64_t piece_bytes_;
  std::array<Held, window> held_{};
  std::size_t slots_used_ = 0;
  std::array<std::size_t, pipeline_depth> emptied_by_{};
};

void add_flows(Schedule& schedule, const std::vector<Message>& messages, bool sends, int self) {
  std::map<int, std::size_t> flow_of;
  for (const Message& message : messages) {
    if (message.peer == self) continue;
    const auto [entry, is_new] = flow_of.try_emplace(message.peer, schedule.flows.size());
    if (is_new) schedule.flows.push_back({message.peer, sends});
    Flow& flow = schedule.flows[entry->second];
    if (std::ranges::count(flow.allocations, message.buffer.allocation) == 0) {
      flow.allocations.push_back(message.buffer.allocation);
    }
    for_each_piece(message.buffer.bytes, [&](std::uint64_t offset, std::uint64_t bytes) {
      flow.hops.push_back({message.buffer.slice(offset, bytes)});
    });
  }
}

}  // namespace

SmallAllReduce chosen_algorithm() {
  const char* const value = std::getenv("FABSCOPE_HOST_ALGORITHM");
  const std::string_view name = value && *value ? value : "ring";
  if (name == "ring" || name == "tree")
    return name == "ring" ? SmallAllReduce::ring : SmallAllReduce::tree;
  throw InputError{
      fmt::format("FABSCOPE_HOST_ALGORITHM={}: it takes ring or tree. Correct or unset it.", name)};
}

std::vector<Schedule> make_schedules(const CollectiveCall& call, Group group, const Rings& rings,
                                     Buffer staging, SmallAllReduce algorithm) {
  std::vector<Schedule> schedules;
  const bool is_allreduce = call.kind == Collective::allreduce;
  const bool takes_tree = algorithm == SmallAllReduce::tree && is_allreduce && group.size > 2 &&
                          call.input.bytes <= max_tree_bytes;
  if (group.size == 1) {
    add_copy(schedules.emplace_back(), call.input, call.output);
  } else if (call.kind == Collective::alltoall) {
    schedules.push_back(make_schedule(as_exchange(call, group), group));
  } else if (is_allreduce && group.size == 2 && call.input.bytes <= max_swap_bytes) {
    schedules.push_back(swap_and_reduce(call, {rings, 0, group}, staging));
  } else if (takes_tree && call.input.bytes > 0) {
    schedules.push_back(tree(call, group, staging));
  } else {
    const auto count = static_cast<int>(rings.size());
    for (int ring = 0; ring < count; ++ring) {
      const RingPlace place{rings, ring, group};
      schedules.push_back(call.kind == Collective::broadcast
                              ? chain(call, place)
                              : Ring{call, place, staging.part(ring, count)}.make());
    }
    if (takes_tree) add_connections(schedules.front(), tree(call, group, staging).flows);
  }
  return schedules;
}

Schedule make_schedule(const Exchange& exchange, Group group) {
  Schedule schedule;
  add_flows(schedule, exchange.receives, false, group.index);
  add_flows(schedule, exchange.sends, true, group.index);

  const auto is_own = [&](const Message& message) { return message.peer == group.index; };
  if (std::ranges::count_if(exchange.sends, is_own) !=
      std::ranges::count_if(exchange.receives, is_own)) {
    throw std::logic_error{"a message to oneself needs its receive in the same exchange"};
  }
  auto receive = exchange.receives.begin();
  for (const Message& send : exchange.sends) {
    if (!is_own(send)) continue;
    receive = std::find_if(receive, exchange.receives.end(), is_own);
    add_copy(schedule, send.buffer, (receive++)->buffer);
  }
  return schedule;
}

}  // namespace fabscope::host
