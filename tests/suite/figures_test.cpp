// The fabric workloads' figures, from made-up trials whose values are known.
#include "analysis/analyzers/common/formulas.h"
#include "analysis/analyzers/fabric/trial.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

using fabric::RecordedLoad;
using fabric::RecordedTrial;

constexpr std::int64_t ms = 1'000'000;

/// Windows of 1 MB, one after the other, that take these milliseconds.
RecordedLoad flow_of(int from, int to, std::int64_t start_ms,
                     const std::vector<std::pair<int, int>>& counts_and_ms) {
  RecordedLoad load{.label = "flow", .size = {1'000'000}, .from = from, .to = to};
  load.nics = {{{{from, BitRate{1e9}}}, {{to, BitRate{1e9}}}}};
  std::int64_t now = start_ms * ms;
  for (const auto& [count, each] : counts_and_ms) {
    for (int i = 0; i < count; ++i) {
      load.start_ns.push_back(now);
      load.end_ns.push_back(now += each * ms);
      load.bytes += load.size.count;
    }
  }
  return load;
}

RecordedLoad allreduces(const std::string& label,
                        const std::vector<std::pair<int, int>>& counts_and_ms) {
  RecordedLoad load = flow_of(-1, -1, 0, counts_and_ms);
  load.label = label;
  load.ranks = 2;
  load.collectives["allreduce"] = load.times();
  return load;
}

RecordedTrial trial_of(const std::vector<RecordedLoad>& loads) {
  RecordedTrial trial;
  for (const RecordedLoad& load : loads) trial.loads[std::ssize(trial.loads)] = load;
  return trial;
}

Section last_of(fabric::Results (*make)(const fabric::Context&), Json settings,
                const std::vector<RecordedTrial>& trials, bool complete = true) {
  Report report{.complete = complete};
  report.setup.line_rate = BitRate{1e9};
  settings["workload"] = "made-up";
  return make({settings, report, trials}).back();
}

TEST(FabricFigures, GoodputAndFairnessFollowTheirDefinitions) {
  // 30, 10 and 10 MB into one rank in 600 ms. JFI is 5² / (3 x 11).
  const Section result =
      last_of(fabric::flow_results, {},
              {trial_of({flow_of(1, 0, 0, {{30, 20}}), flow_of(2, 0, 0, {{10, 60}}),
                         flow_of(3, 0, 0, {{10, 60}})})});
  EXPECT_NEAR(*result.figure("jfi"), 25.0 / 33, 1e-12);
  EXPECT_NEAR(*result.figure("goodput_bits_per_s"), 400e6 / 0.6, 1);
  // The worst has 80 Mbit in that time, and its share is a third of the receiver's link.
  EXPECT_NEAR(*result.figure("line_rate_fraction"), 3 * 0.08 / 0.6, 1e-9);
  EXPECT_NEAR(*result.figure("flow_max_bits_per_s"), 400e6, 1);
  EXPECT_FALSE(result.figure("losses")) << "no port counted them";
}

TEST(FabricFigures, ShareOfLineRateIsTheWorstFlowsBesideTheMedian) {
  // 1 MB takes 8 ms at line rate. The last flow stays inside a host.
  RecordedLoad inside = flow_of(6, 7, 0, {{10, 1}});
  inside.nics = {};
  const Section result =
      last_of(fabric::flow_results, {},
              {trial_of({flow_of(0, 1, 0, {{40, 8}}), flow_of(2, 3, 0, {{32, 10}}),
                         flow_of(4, 5, 0, {{10, 32}}), inside})});
  EXPECT_NEAR(*result.figure("line_rate_fraction"), 0.25, 1e-9);
  EXPECT_NEAR(*result.figure("line_rate_fraction_p50"), 0.8, 1e-9);
}

TEST(FabricFigures, PercentilesAreByNearestRank) {
  std::vector<Seconds> times(2000);
  for (std::size_t i = 0; i < times.size(); ++i) times[i] = Seconds{2000 - i};
  Section result;
  fabric::add_times(result, "t", "T", times, true);
  EXPECT_EQ(result.figure("t_min_s"), 1);
  EXPECT_EQ(result.figure("t_p99_s"), 1980);
  EXPECT_EQ(result.figure("t_p999_s"), 1998);
}

TEST(FabricFigures, FlowsHaveConvergedWhenAllStayNearTheFairShare) {
  // From 1 s on they share 3 to 1 for 600 ms, and then evenly.
  const Json settings{{"interval_s", 0.2}};
  const RecordedLoad first = flow_of(1, 0, 0, {{100, 10}, {30, 20}, {40, 30}});
  const Section result = last_of(fabric::convergence_results, settings,
                                 {trial_of({first, flow_of(2, 0, 1000, {{10, 60}, {40, 30}})})});
  EXPECT_NEAR(*result.figure("convergence_s"), 0.8, 1e-9);  // The first even interval's end.
  EXPECT_NEAR(*result.figure("fair_share_bits_per_s"), 8e6 / 0.03, 1);

  const Section never = last_of(fabric::convergence_results, settings,
                                {trial_of({first, flow_of(2, 0, 1000, {{30, 60}})})});
  EXPECT_EQ(never.figure("converged"), 0);
  EXPECT_FALSE(never.figure("convergence_s"));
}

TEST(FabricFigures, TheInterferenceFactorIsOverTheSameIterations) {
  const Section result = last_of(
      fabric::tenant_results, {},
      {trial_of({allreduces("first", {{100, 10}})}), trial_of({allreduces("second", {{50, 20}})}),
       trial_of({allreduces("first", {{66, 15}}), allreduces("second", {{50, 20}})})});
  EXPECT_NEAR(*result.figure("interference_factor"), 1.5, 1e-12);
  EXPECT_NEAR(*result.figure("second_interference_factor"), 1, 1e-12);
}

TEST(FabricFigures, AFailureHasZeroImpactIfItsIterationIsWithinTheSteadyP99) {
  const auto with_stall = [](int stall_ms, bool complete = true) {
    return last_of(fabric::failover_results, {{"fail_at_s", 1.1}, {"fail_window_s", 0.5}},
                   {trial_of({allreduces(
                       "job", {{95, 10}, {5, 12}, {20, 10}, {1, stall_ms}, {60, 10}, {1, 900}})})},
                   complete);
  };
  EXPECT_EQ(with_stall(12).figure("zero_impact"), 1);
  EXPECT_EQ(with_stall(13).figure("zero_impact"), 0);
  EXPECT_NEAR(*with_stall(210).figure("failover_s"), 0.2, 1e-9);
  EXPECT_FALSE(with_stall(12, false).figure("zero_impact")) << "a trace may just be missing";
  EXPECT_FALSE(with_stall(12, false).figure("failover_s"));
}

TEST(FabricFigures, ABurstIsAbsorbedOnlyIfItsLossesAreKnownToBeNone) {
  const auto absorbed = [](const std::vector<std::optional<int>>& losses) {
    std::vector<RecordedTrial> trials;
    for (const auto& count : losses) {
      RecordedTrial& trial = trials.emplace_back(trial_of({flow_of(1, 0, 0, {{2, 10}})}));
      trial.loads[0].size = {1000 * trials.size()};
      if (!count) continue;
      trial.counters.add("rdma_tx_packets", 100);
      trial.counters.add("sequence_naks", *count);
    }
    return last_of(fabric::burst_results, {}, trials).figure("absorbed_bytes");
  };
  EXPECT_EQ(absorbed({0, 0, 3, 0}), 2000);
  EXPECT_EQ(absorbed({3, 0}), 0);
  EXPECT_EQ(absorbed({std::nullopt, 0}), std::nullopt);
  EXPECT_EQ(absorbed({0, std::nullopt, 0}), 1000);
}

TEST(FabricFigures, APortsPauseFramesAreThoseOfAllItsCounters) {
  trace::RankTrace rank;
  for (const std::uint64_t second : {0, 1}) {
    const auto now = static_cast<std::int64_t>(second) * 1000 * ms;
    rank.counters.push_back({"pfc_rx_pauses_prio3", 0, now, 100 * second});
    rank.counters.push_back({"pfc_tx_pauses_prio3", 0, now, 50 * second});
    rank.counters.push_back({"pfc_tx_pauses_prio3", 1, now, 120 * second});
  }
  fabric::Watch watch;
  watch.add_rank(rank, 0, 1000 * ms, Seconds{1});
  EXPECT_THAT(watch.pauses, ElementsAre(150));
}

TEST(FabricFigures, VariationIsPositiveForANegativeMean) {
  EXPECT_NEAR(*variation_of(std::vector{-1.0, -3.0}), std::sqrt(2) / 2, 1e-12);
}

TEST(FabricFigures, ASoakFindsDriftALeakAndAPauseStorm) {
  trace::RankTrace rank;
  std::uint64_t paused_us = 0;
  std::vector<std::pair<int, int>> iterations;
  for (std::int64_t minute = 0; minute <= 60; ++minute) {
    paused_us += minute == 21 ? 45'000'000 : 0;
    const std::int64_t now = minute * 60'000 * ms;
    rank.counters.push_back({"process_private_bytes", trace::unknown, now,
                             static_cast<std::uint64_t>(minute) * 50'000});
    rank.counters.push_back({"process_descriptors", trace::unknown, now, minute < 2 ? 10U : 30U});
    rank.counters.push_back({"pfc_rx_pause_us_prio3", 0, now, paused_us});
    iterations.emplace_back(6, 9500 + minute * 1000 / 60);  // From 9.5 to 10.5 s.
  }
  RecordedTrial trial = trial_of({allreduces("job", iterations)});
  trial.counter_names = {"pfc_rx_pause_us_prio3"};
  trial.watch.add_rank(rank, 0, 3'600'000 * ms, Seconds{60});
  const Section result = last_of(fabric::soak_results, {{"interval_s", 60}}, {trial});
  EXPECT_NEAR(*result.figure("drift"), 0.1, 0.005);
  EXPECT_NEAR(*result.figure("memory_growth_bytes_per_h"), 3e6, 1);
  EXPECT_EQ(result.figure("descriptor_growth"), 0) << "they were opened at the start";
  EXPECT_FALSE(result.figure("registration_growth"));
  EXPECT_EQ(result.figure("pause_storms"), 1);
  EXPECT_THAT(result.notes,
              AllOf(Contains(HasSubstr("POSSIBLE LEAK")), Contains(HasSubstr("from 1200 s"))));
}

}  // namespace
}  // namespace fabscope::testing
