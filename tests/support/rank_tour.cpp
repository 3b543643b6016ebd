#include "tests/support/rank_tour.h"

#include <stdexcept>

namespace fabscope::testing {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t unit = 100'000;

void expect(bool holds, const char* what) {
  if (!holds) throw std::logic_error{what};
}

/// As in training: two gradient buckets on two groups, overlapped with compute.
Task overlap(Rank& rank) {
  const int self = rank.world().index;
  const std::array groups{rank.group("rows", {self / 2 * 2, self / 2 * 2 + 1}),
                          rank.group("columns", {self % 2, self % 2 + 2})};
  const std::array streams{rank.stream("rows"), rank.stream("columns")};
  const Stream compute = rank.stream("compute");
  const Allocation memory = rank.allocate({4 * unit});
  std::array<Ticket, 2> sums;
  const auto pattern = [&](int bucket, Pattern::Kind kind) {
    return Pattern{kind,
                   Datatype::float32,
                   Reduction::sum,
                   false,
                   static_cast<std::uint32_t>(groups[bucket].index),
                   2,
                   static_cast<std::uint64_t>(bucket)};
  };
  co_await rank.barrier();
  {
    const Phase phase = rank.phase("overlap");
    for (const int bucket : {0, 1}) {
      const Buffer input = memory.buffer().part(bucket, 4);
      rank.compute(compute, 5ms);
      // Were the order between streams not kept, the sum would be of zeroes.
      const Ticket ready = rank.fill(compute, input, pattern(bucket, Pattern::Kind::contribution));
      sums[bucket] = rank.collective(
          groups[bucket], {streams[bucket], ready},
          {Collective::allreduce, Datatype::float32, input, memory.buffer().part(2 + bucket, 4)});
    }
  }
  co_await rank.barrier();
  for (const int bucket : {0, 1}) {
    rank.check(compute, sums[bucket], memory.buffer().part(2 + bucket, 4),
               pattern(bucket, Pattern::Kind::result));
  }
  co_await rank.wait_for_all();
}

/// As in a mixture of experts: rank r receives r units from each rank, itself included.
Task uneven(Rank& rank) {
  const int self = rank.world().index;
  const Stream stream = rank.stream("compute");
  const Allocation out = rank.allocate({16 * unit});
  const Allocation in = rank.allocate({16 * unit});
  Exchange exchange{"dispatch", Datatype::uint8};
  for (int peer = 0; peer < 4; ++peer) {
    exchange.sends.push_back({peer, out.buffer().part(peer, 4).slice(0, unit * peer)});
    exchange.receives.push_back({peer, in.buffer().part(peer, 4).slice(0, unit * self)});
    rank.fill(stream, exchange.sends.back().buffer,
              Pattern::message(Datatype::uint8, 0, self, peer));
  }
  co_await rank.barrier();
  Ticket dispatched;
  {
    const Phase phase = rank.phase("uneven");
    dispatched = rank.exchange(rank.world(), stream, exchange);
  }
  co_await rank.barrier();
  for (const auto& [peer, buffer] : exchange.receives) {
    rank.check(stream, dispatched, buffer, Pattern::message(Datatype::uint8, 0, peer, self));
  }
  co_await rank.wait_for_all();
}

/// As in serving: a request arrives at a set time, and is passed round as a note.
Task relay(Rank& rank) {
  const int self = rank.world().index;
  if (self == 0) {
    const Wake arrival{.at = rank.now() + 20ms};
    co_await rank.wait(arrival);
    expect(rank.now() >= *arrival.at, "woken early");
    rank.post_note(1, {0});
  }
  const Wake note_or_patience{.at = rank.now() + 100s, .on_note = true};
  co_await rank.wait(note_or_patience);
  std::optional<Note> note = rank.take_note();
  expect(note && note->from == (self + 3) % 4 && std::ssize(note->values) == note->from + 1,
         "the note did not come round");
  note->values.push_back(self);
  if (self != 0) rank.post_note((self + 1) % 4, note->values);

  Wake first;
  first.any_of.push_back(rank.compute(rank.stream("rows"), 1ms));
  first.any_of.push_back(rank.compute({rank.stream("columns"), first.any_of[0]}, 1ms));
  co_await rank.wait(first);
  expect(rank.test(first.any_of[0]), "woken before anything finished");
  co_await rank.wait_for_all();
}

}  // namespace

Task tour(Rank& rank) {
  co_await overlap(rank);
  co_await uneven(rank);
  co_await relay(rank);
}

}  // namespace fabscope::testing
