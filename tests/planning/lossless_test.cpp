// What the simulator's switches do. htsim's figures are from ultraethernet/uet-htsim at 40ccb05:
// htsim_roce at 400G with links of 1 us, lossless input queues, and pauses at 64 packets.
#include <numeric>

#include "tests/planning/simulated.h"

namespace fabscope::testing {
namespace {

using Lossless = Simulated;

const std::string like_htsim = "header-bytes = 64\necn = false\nbuffer = '8M'\n";
const std::string one_spine = "ranks-per-leaf = 8\nspines = 1\nuplink-rate = '400G'\n";
const std::string incast = "incast --np 16 --size 4M -n 1 -w 0 ";

void expect_within_a_tenth(double ours, double htsim) {
  fmt::print("{:.1f} us, and htsim {:.1f}\n", ours, htsim);
  EXPECT_NEAR(ours / htsim, 1, 0.1);
}

TEST_F(Lossless, ASingleFlowTakesAsLongAsInHtsim) {
  simulate(flows({{0, 24}}), one_spine + like_htsim);
  expect_within_a_tenth(flow_us(0), 50.85);
}

TEST_F(Lossless, AnIncastTakesAsLongAsInHtsim) {
  std::map<int, int> receivers;
  for (int rank = 16; rank < 32; ++rank) receivers[rank] = 0;
  simulate(flows(receivers), one_spine + like_htsim);
  std::vector<double> times;
  times.reserve(receivers.size());
  for (const auto& [sender, receiver] : receivers) times.push_back(flow_us(sender));
  expect_within_a_tenth(std::ranges::min(times), 646);
  expect_within_a_tenth(std::ranges::max(times), 691);
  EXPECT_EQ(counted("drops"), 0);
}

TEST_F(Lossless, AVictimBesideAnIncastTakesAsLongAsInHtsim) {
  std::map<int, int> receivers{{2, 16}};
  for (const int rank : {0, 1, 8, 9, 25, 26, 27, 28}) receivers[rank] = 24;
  simulate(flows(receivers), one_spine + like_htsim);
  for (const auto& [sender, htsim] : {std::pair{2, 342.5}, {0, 346}, {8, 335}, {25, 210}})
    expect_within_a_tenth(flow_us(sender), htsim);
}

class Permutation : public Simulated {
 protected:
  /// Of 1,024 flows. The two simulators hash differently, so on three tiers htsim's figures are
  /// means over nine seeds.
  void expect_times(const std::string& topology, double mean, double median, double p95) {
    simulate("permutation --np 1024 --size 2M -n 1 -w 0 --window 1", topology + like_htsim);
    std::vector<double> times(1024);
    for (int rank = 0; rank < 1024; ++rank) times[rank] = flow_us(rank);
    std::ranges::sort(times);
    expect_within_a_tenth(std::reduce(times.begin(), times.end()) / 1024, mean);
    expect_within_a_tenth(times[512], median);
    expect_within_a_tenth(times[972], p95);
  }
};

TEST_F(Permutation, OnTwoTiersTakesAsLongAsInHtsim) {
  expect_times("ranks-per-leaf = 32\nspines = 32\n", 115.7, 106.6, 199.0);
}

TEST_F(Permutation, LongOnThreeTiersTakesAsLongAsInHtsim) {
  expect_times("ranks-per-leaf = 8\nspines = 8\nleaves-per-pod = 8\ncores-per-spine = 8\n", 143.4,
               140.2, 220.0);
}

TEST_F(Lossless, AStalledReceiverSlowsOtherFlowsAndDropsNothing) {
  const std::string job = flows({{0, 24}, {1, 25}, {2, 16}, {8, 9}}, "16M");
  simulate(job, one_spine);
  const double victim = flow_us(2), bystander = flow_us(8);
  simulate(job + " --fault stalled-receiver:rank=24,until=3ms", one_spine);
  EXPECT_GT(flow_us(2), 2 * victim);
  EXPECT_EQ(flow_us(8), bystander);
  EXPECT_GT(counted("pfc_pauses", "spine"), 0);
  EXPECT_EQ(counted("drops") + on_nics("rx_discards", 32), 0);
}

TEST_F(Lossless, TheWatchdogFreesTheOthersByDropping) {
  const std::string job =
      flows({{0, 24}, {2, 16}}, "16M") + " --fault stalled-receiver:rank=24,until=20ms";
  simulate(job, one_spine);
  EXPECT_GT(flow_us(2), 19'000);
  simulate(job, one_spine + "pfc-watchdog = '1ms'");
  EXPECT_LT(flow_us(2), 3000);
  EXPECT_GT(counted("pfc_watchdog_total", "leaf3"), 0);
  EXPECT_GT(counted("drops", "leaf3"), 0);
}

TEST_F(Lossless, TooLittleHeadroomDropsPacketsWhichAreSentAgain) {
  const double healthy = jct(incast);
  EXPECT_EQ(counted("drops"), 0);
  EXPECT_GT(jct(incast + "--fault low-headroom:leaf=0,size=8K"), healthy);
  EXPECT_GT(counted("drops", "leaf0"), 0);
  EXPECT_EQ(counted("drops", "leaf0"), counted("drops"));
  EXPECT_GT(on_nics("sequence_naks", 16) + on_nics("ack_timeouts", 16), 0);
}

TEST_F(Lossless, AWrongPriorityMakesItsLeafLossy) {
  simulate(incast + "--fault wrong-priority:leaf=0");
  EXPECT_GT(counted("drops", "leaf0"), 0);
  EXPECT_EQ(counted("drops", "leaf0"), counted("drops"));
}

TEST_F(Lossless, WithoutEcnPausesDoItsWork) {
  const std::string job = "incast --np 4 --size 64M -n 1 -w 0 ";
  const std::string topology = std::string{small} + "ecn-min = '100K'\necn-max = '400K'";
  simulate(job, topology);
  const double pauses = counted("pfc_pauses");
  EXPECT_GT(on_nics("cnps_handled", 4), 0);
  simulate(job + "--fault ecn-off:leaf=0", topology);
  EXPECT_EQ(counted("ecn_marked_packets"), 0);
  EXPECT_GT(counted("pfc_pauses"), 2 * pauses);
}

TEST_F(Lossless, ACyclicDependencyDeadlocksUntilTheWatchdogActs) {
  const std::string job = "alltoall --np 16 --size 64M -n 1 -w 0 --fault cyclic-dependency";
  const std::string topology = "ranks-per-leaf = 4\nspines = 2\necn = false\nbuffer = '2M'\n";
  EXPECT_EQ(attempt(job, topology + "pfc-watchdog = '0s'").status, 1);
  EXPECT_EQ(counted("drops"), 0);
  EXPECT_GT(jct(job, topology), 0.2);
  EXPECT_GT(counted("pfc_watchdog_total"), 0);
}

TEST_F(Lossless, InfinibandWaitsForCreditsAndNeitherPausesNorDrops) {
  // 15 senders put 4 MiB each through one port, in packets of 4,096 + 82 bytes.
  const double wire_s = 15 * 1024 * 4178 * 8 / 400e9;
  std::map<int, int> receivers;
  for (int rank = 1; rank < 16; ++rank) receivers[rank] = 0;
  EXPECT_NEAR(jct(flows(receivers, "4M"), std::string{small} + "link = 'infiniband'") / wire_s,
              1.01, 0.01);
  EXPECT_GT(on_nics("tx_wait_ticks", 16), 0);
  EXPECT_EQ(counted("drops") + counted("pfc_pauses"), 0);
}

TEST_F(Lossless, FlowletsBeatEcmpAndSprayBeatsBoth) {
  for (const int seed : {1, 2, 3}) {
    const auto time = [&](const char* balancing) {
      return jct("permutation --np 32 --size 16M -n 1 -w 0 --window 1",
                 fmt::format("{}seed = {}\nbalancing = '{}'", small, seed, balancing));
    };
    const double flowlets = time("flowlet");
    EXPECT_LT(flowlets, time("ecmp"));
    EXPECT_LT(time("spray"), flowlets);
  }
}

}  // namespace
}  // namespace fabscope::testing
