#include "analysis/diagnosis/hangs.h"

#include "tests/support/expect.h"
#include "workloads/core/random.h"

namespace fabscope::testing {
namespace {

constexpr std::int64_t second_ns = 1'000'000'000;
using Ranks = std::vector<int>;

/// Ranks whose calls are all made at time 0.
class Standstill : public ::testing::Test {
 protected:
  static constexpr int ranks = 6;
  const Ranks all{0, 1, 2, 3, 4, 5}, first_stage{0, 1, 2}, last_stage{3, 4, 5};

  Standstill() {
    for (const Ranks& group : {all, first_stage, last_stage}) call(group, group, true);
  }

  void call(const Ranks& group, const Ranks& callers, bool ends = false,
            const char* kind = "allreduce", std::int64_t size = 1024, int peer = 0) {
    for (const int rank : callers) {
      const auto member = static_cast<int>(std::ranges::find(group, rank) - group.begin());
      const std::uint64_t id = 10 * group.size() + group.front();
      spool::PositionHead& head = positions_[rank].add(
          {id, static_cast<int>(group.size()), member, "g", kind, ++operations_, size, 0, peer});
      head.sees_ends = 1;
      head.launched = operations_;
      if (ends) head.finished = operations_;
    }
  }

  /// Causes and ranks, with -1 for none.
  std::vector<std::pair<Cause, int>> after(std::int64_t seconds,
                                           const std::function<void(spool::Status&)>& change = {}) {
    std::vector<spool::Status> statuses(ranks);
    for (int rank = 0; spool::Status & each : statuses) {
      each.positions = positions_[rank].all();
      each.rank = rank++;
      each.ranks = ranks;
      each.progress_ns = 0;
      each.seen_ns = seconds * second_ns;
      if (change) change(each);
    }
    std::vector<std::pair<Cause, int>> found;
    findings = causes::find_hangs(statuses, causes::JobState::running).findings;
    found.reserve(findings.size());
    for (const Finding& each : findings) found.emplace_back(each.cause, each.rank.value_or(-1));
    return found;
  }

  std::vector<Finding> findings;

 private:
  std::array<spool::Positions, ranks> positions_;
  std::int64_t operations_ = 0;
};

TEST_F(Standstill, IsNoHangIfNobodyWaits) { EXPECT_THAT(after(3600), IsEmpty()); }

TEST_F(Standstill, NamesTheAbsentRankAndNotAStageThatWaitsForItsPeers) {
  call(last_stage, {3, 5});
  call(all, first_stage);
  EXPECT_THAT(after(4), IsEmpty());
  EXPECT_THAT(after(7), ElementsAre(std::pair{Cause::hang, 4}));
  EXPECT_THAT(
      findings[0].evidence,
      HasSubstr(
          "Its last collectives, newest first: collective 1 of group g (allreduce of 1 KiB)"));
  EXPECT_EQ(findings[0].lost, Seconds{7});
}

TEST_F(Standstill, FollowsAPipelinesMessages) {
  call(all, {3}, true, "send", 8, 0);
  call(all, {0}, true, "recv", 8, 3);
  call(all, {0}, false, "recv", 8, 3);
  call(first_stage, {1, 2});
  EXPECT_THAT(after(7), ElementsAre(std::pair{Cause::hang, 3}));
  EXPECT_THAT(findings[0].summary, HasSubstr("its send to rank 0"));
}

TEST_F(Standstill, WaitsLongerForANewCallAndForACheckpoint) {
  call(all, {1, 2, 3, 4, 5}, false, "broadcast");
  EXPECT_THAT(after(50), IsEmpty());
  EXPECT_THAT(after(70), ElementsAre(std::pair{Cause::hang, 0}));
  const auto writes = [](spool::Status& each) { each.io_ns = each.seen_ns; };
  EXPECT_THAT(after(500, writes), IsEmpty());
  EXPECT_THAT(after(500, [](spool::Status& each) { each.is_in_checkpoint = 1; }), IsEmpty());
  EXPECT_THAT(after(700, writes), ElementsAre(std::pair{Cause::hang, 0}));
}

TEST_F(Standstill, NamesAProcessThatFrozeInsideACall) {
  call(all, all);
  call(first_stage, {1});
  EXPECT_THAT(after(4, [](spool::Status& each) { each.seen_ns *= each.rank != 5; }),
              ElementsAre(std::pair{Cause::hang, 5}));
  EXPECT_THAT(findings[0].summary, HasSubstr("frozen or gone"));
}

TEST_F(Standstill, NamesTheFewWhoCalledAnother) {
  call(all, {0, 1, 3, 4, 5});
  call(all, {2}, false, "allreduce", 2048);
  EXPECT_THAT(after(3), ElementsAre(std::pair{Cause::mismatch, 2}));
}

TEST_F(Standstill, BlamesNeitherOfTwoEqualSides) {
  call(all, first_stage);
  call(all, last_stage, false, "allgather");
  EXPECT_THAT(after(3), ElementsAre(std::pair{Cause::mismatch, -1}));
}

TEST_F(Standstill, NamesTheRankThatWentOnToAnotherGroup) {
  call(all, {0, 1, 2, 3, 5});
  call(last_stage, {4});
  EXPECT_THAT(after(7), ElementsAre(std::pair{Cause::mismatch, 4}));
}

TEST_F(Standstill, NamesBothEndsOfAMessageThatWasLeftOut) {
  call(all, {0, 1, 2, 3, 4});
  call(all, {5}, false, "recv", 8, 1);
  EXPECT_THAT(after(7), ElementsAre(std::pair{Cause::mismatch, 5}));
  EXPECT_EQ(findings[0].alternatives.at(0).rank, 1);
}

TEST_F(Standstill, BlamesNoRankForDataThatIsStuck) {
  call(last_stage, last_stage);
  call(all, first_stage);
  EXPECT_THAT(after(7), ElementsAre(std::pair{Cause::hang, -1}));
  EXPECT_THAT(findings[0].summary, HasSubstr("stuck in collective 2"));
}

TEST(StepClock, FindsThePeriodThroughLayersLoggingAndAPause) {
  for (const auto& [layers, has_embedding] :
       {std::pair{12, false}, {12, true}, {2, false}, {1, false}}) {
    spool::StepClock clock;
    for (std::int64_t step = 0; step < 100; ++step) {
      const std::int64_t start = 1000 * step + (step > 90 ? 50'000 : 0) + step * 7 % 20;
      for (std::int64_t layer = 0; layer < layers; ++layer)
        clock.add_call(1, 1000, start + 400 + 30 * layer);
      if (has_embedding) clock.add_call(2, 3000, start + 900);
      if (step % 10 == 0) clock.add_call(3, 4, start + 950);
    }
    EXPECT_NEAR(clock.step().time_ns, 1000, 20);
    EXPECT_FALSE(clock.step().is_marked);
  }
}

TEST(StepClock, TakesNoMultipleOfAStepThatJitters) {
  for (std::int64_t seed = 0; seed < 20; ++seed) {
    spool::StepClock clock;
    Random random{seed};
    for (std::int64_t step = 0; step < 200; ++step)
      clock.add_call(1, 1000, 1000 * step + static_cast<std::int64_t>(random.below(700)));
    EXPECT_NEAR(clock.step().time_ns, 1000, 50) << seed;
  }
}

TEST(StepClock, PrefersMarksAndNeedsRepeats) {
  spool::StepClock clock;
  for (std::int64_t step = 0; step < 9; ++step) {
    EXPECT_EQ(clock.step().time_ns, step < 5 ? -1 : 700);
    clock.add_phase("step", 700 * step, false);
    clock.add_call(1, 8, 300 * step);
  }
  EXPECT_TRUE(clock.step().is_marked);
  for (std::int64_t step = 9; step < 50; ++step) clock.add_call(1, 8, 300 * step);
  EXPECT_EQ(clock.step().time_ns, 300);
}

}  // namespace
}  // namespace fabscope::testing
