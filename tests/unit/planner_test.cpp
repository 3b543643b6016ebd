#include "workloads/planning/planner.h"

#include "tests/support/expect.h"
#include "tests/support/rank_tour.h"
#include "workloads/planning/predicted_carrier.h"

namespace fabscope::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ThrowsMessage;

constexpr BitRate megabyte_per_ms{8e9};

/// On four hosts, with neither headers nor latency.
std::vector<RankPlan> plan(Task (*workload)(Rank&), std::optional<BitRate> line_rate) {
  Cluster cluster{4};
  cluster.hardware.line_rate = line_rate;
  PredictedCarrier carrier{cluster};
  return fabscope::plan(workload, cluster, carrier);
}

/// Each stage computes for 1 ms and passes 1 MB on, for three micro-batches.
Task pipeline(Rank& rank) {
  const int stage = rank.world().index;
  const Allocation memory = rank.allocate({1'000'000});
  const auto link = [&](int first) { return rank.group("link", {first, first + 1}); };
  for (int batch = 0; batch < 3; ++batch) {
    if (stage > 0) {
      rank.exchange(link(stage - 1), rank.stream("compute"),
                    {"p2p", Datatype::uint8, {}, {{0, memory.buffer()}}});
    }
    const Ticket computed = rank.compute(rank.stream("compute"), 1ms);
    if (stage < 3) {
      rank.exchange(link(stage), {rank.stream("send"), computed},
                    {"p2p", Datatype::uint8, {{1, memory.buffer()}}, {}});
    }
  }
  co_await rank.wait_for_all();
}

TEST(Planner, FindsAPipelinesBubbles) {
  // The first batch takes 4 computes and 3 sends; each further one a receive and a compute.
  const auto plans = plan(pipeline, megabyte_per_ms);
  EXPECT_NEAR(plans[3].operations.back().end.count(), 7e-3 + 2 * 2e-3, 1e-12);
  // With no network cost, m + p - 1 computes.
  EXPECT_NEAR(plan(pipeline, std::nullopt)[3].operations.back().end.count(), 6e-3, 1e-12);
}

TEST(Planner, RunsTheWholeOfRank) {
  const auto plans = plan(tour, megabyte_per_ms);
  const auto dispatch = std::ranges::find(plans[3].operations, "dispatch", &PlannedOperation::kind);
  ASSERT_NE(dispatch, plans[3].operations.end());
  EXPECT_EQ(dispatch->fabric.sent.count, (0 + 1 + 2) * 100'000);
  EXPECT_EQ(dispatch->fabric.received.count, 3 * 3 * 100'000);
  EXPECT_NEAR((dispatch->end - dispatch->start).count(), 0.9e-3, 1e-12);
}

Task all_send_first(Rank& rank) {
  const Allocation memory = rank.allocate({4});
  const Group world = rank.world();
  rank.exchange(world, rank.stream("a"),
                {"p2p", Datatype::uint8, {{(world.index + 1) % 4, memory.buffer()}}, {}});
  rank.exchange(world, rank.stream("b"),
                {"p2p", Datatype::uint8, {}, {{(world.index + 3) % 4, memory.buffer()}}});
  co_await rank.wait_for_all();
}

TEST(Planner, FindsADeadlockThatTheGroupsOrderCauses) {
  EXPECT_THAT([] { plan(all_send_first, std::nullopt); },
              ThrowsMessage<std::logic_error>(HasSubstr("deadlocks")));
}

Task disagree(Rank& rank) {
  const Allocation memory = rank.allocate({rank.world().index == 2 ? 8U : 4U});
  rank.collective(rank.world(), rank.stream("a"),
                  {Collective::broadcast, Datatype::uint8, memory.buffer(), memory.buffer()});
  co_await rank.wait_for_all();
}

TEST(Planner, FindsRanksThatDisagree) {
  EXPECT_THAT([] { plan(disagree, std::nullopt); },
              ThrowsMessage<std::logic_error>(HasSubstr("different collectives")));
}

}  // namespace
}  // namespace fabscope::testing
