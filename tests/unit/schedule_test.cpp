#include "emulator/host/schedule.h"

#include <fmt/format.h>

#include <bit>
#include <map>
#include <random>

#include "tests/support/expect.h"
#include "workloads/core/collective.h"
#include "workloads/fabric/pairs.h"

namespace fabscope::testing {
namespace {

using host::Flow;
using host::Schedule;

std::uint64_t bytes_of(const Schedule& schedule, bool sends) {
  std::uint64_t bytes = 0;
  for (const Flow& flow : schedule.flows) {
    for (const host::Hop& hop : flow.hops) bytes += flow.sends == sends ? hop.buffer.bytes : 0;
  }
  return bytes;
}

/// Plays a ring with no buffering at all: a hop happens only when both ends may post it.
void expect_ring_to_finish(const std::vector<Schedule>& ranks) {
  std::vector<std::size_t> sent(ranks.size());
  for (bool moved = true; moved;) {
    moved = false;
    for (std::size_t from = 0; from < ranks.size(); ++from) {
      const int before = ranks[from].flows[0].peer, to = ranks[from].flows[1].peer;
      const auto& sends = ranks[from].flows[1].hops;
      const auto& receives = ranks[to].flows[0].hops;
      ASSERT_EQ(sends.size(), receives.size());
      const std::size_t next = sent[from];
      if (next == sends.size() || sends[next].needs > sent[before] ||
          receives[next].needs > sent[to]) {
        continue;
      }
      ASSERT_EQ(sends[next].buffer.bytes, receives[next].buffer.bytes);
      ++sent[from];
      moved = true;
    }
  }
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    EXPECT_EQ(sent[rank], ranks[rank].flows[1].hops.size()) << "deadlock";
  }
}

std::vector<Schedule> schedules_of(const CollectiveCall& call, const Cluster& cluster, int rank,
                                   host::SmallAllReduce algorithm = host::SmallAllReduce::ring) {
  const host::Rings rings = cluster.rings(fabric::first_ranks(cluster.ranks()));
  return host::make_schedules(call, {0, cluster.ranks(), rank}, rings,
                              {2, 0, rings.size() * host::staging_size.count}, algorithm);
}

TEST(Schedule, MovesThePlannedBytesAndNeverDeadlocks) {
  std::mt19937_64 random{7};
  for (int trial = 0; trial < 600; ++trial) {
    const auto kind = static_cast<Collective>(trial % 5);
    const int ranks = 2 + static_cast<int>(random() % 8);
    const int per_host = trial % 3 ? 1 : 2 + static_cast<int>(random() % 3);
    const bool whole = kind == Collective::allreduce || kind == Collective::broadcast;
    // Often just beside a whole number of pieces, where a short block has an empty one.
    const std::uint64_t count =
        trial % 2 ? random() % (1 << random() % 24) : (random() % 12 << 17) * ranks + random() % 4;
    const std::uint64_t size = 4 * count * (whole ? 1 : ranks);
    const CollectiveCall call{kind,
                              Datatype::float32,
                              {0, 0, size / (kind == Collective::allgather ? ranks : 1)},
                              {1, 0, size / (kind == Collective::reducescatter ? ranks : 1)},
                              Reduction::sum,
                              static_cast<int>(random() % ranks)};
    SCOPED_TRACE(fmt::format("{} {}/{} {}", name_of(kind), ranks, per_host, size));

    std::map<int, std::vector<Schedule>> by_ring;
    std::uint64_t total = 0;
    for (int index = 0; index < ranks; ++index) {
      for (const Schedule& schedule : schedules_of(call, {ranks, per_host}, index)) {
        by_ring[schedule.channel].push_back(schedule);
        total += bytes_of(schedule, true);
        if (per_host > 1) continue;
        const Traffic planned = flat_traffic(call, {0, ranks, index});
        ASSERT_EQ(bytes_of(schedule, true), planned.sent.count);
        ASSERT_EQ(bytes_of(schedule, false), planned.received.count);
      }
    }
    EXPECT_EQ(total, (kind == Collective::allreduce ? 2 : 1) * size * (ranks - 1));
    if (kind == Collective::alltoall) continue;
    for (const auto& ring : by_ring) expect_ring_to_finish(ring.second);
  }
}

/// A rank of a tree, whose buffers hold how many ranks' inputs have been summed in them.
struct TreeRank {
  Schedule schedule;
  std::map<std::pair<int, std::uint64_t>, int> sums{{{0, 0}, 1}};
  std::map<int, int> arrived{};  ///< By sender.
  std::size_t receives_done = 0;

  int& at(Buffer buffer) { return sums[{buffer.allocation, buffer.offset}]; }
};

/// Takes all hops that are free to go, and returns whether there was one.
bool step_tree(std::vector<TreeRank>& ranks) {
  std::vector<std::tuple<int, int, int>> sent;
  bool moved = false;
  for (int index = 0; TreeRank & rank : ranks) {
    std::erase_if(rank.schedule.flows, [&](const Flow& flow) {
      const host::Hop& hop = flow.hops.at(0);
      if (rank.receives_done < (flow.sends ? hop.needs : hop.follows)) return false;
      if (flow.sends) {
        sent.emplace_back(index, flow.peer, rank.at(hop.buffer));
      } else {
        if (!rank.arrived.contains(flow.peer)) return false;
        rank.at(hop.buffer) = rank.arrived[flow.peer] + (hop.addend ? rank.at(*hop.addend) : 0);
        ++rank.receives_done;
      }
      return moved = true;
    });
    ++index;
  }
  for (const auto& [from, to, sum] : sent) ranks[to].arrived[from] = sum;
  return moved;
}

TEST(Schedule, OfATreeSumsEachRankOnceInFewStepsAndWithTheRingsBytesInAll) {
  const CollectiveCall call{Collective::allreduce, Datatype::float32, {0, 0, 1000}, {1, 0, 1000}};
  for (unsigned size = 3; size <= 70; ++size) {
    std::vector<TreeRank> ranks;
    std::uint64_t total = 0;
    for (int index = 0; std::cmp_less(index, size); ++index) {
      ranks.push_back(
          {schedules_of(call, static_cast<int>(size), index, host::SmallAllReduce::tree).at(0)});
      total += bytes_of(ranks.back().schedule, true);
    }
    unsigned steps = 0;
    while (step_tree(ranks)) ++steps;
    EXPECT_LE(steps, 2 * std::bit_width(size)) << size;
    EXPECT_EQ(total, 2 * 1000 * (size - 1));
    for (TreeRank& rank : ranks) {
      EXPECT_THAT(rank.schedule.flows, IsEmpty()) << size;
      EXPECT_EQ(rank.at(call.output), size);
    }
  }
}

}  // namespace
}  // namespace fabscope::testing
