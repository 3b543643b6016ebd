// The diagnosis on simulated fabrics. What a fault cost is measured against a run without it.
#include "tests/planning/simulated.h"

namespace fabscope::testing {
namespace {

using ::testing::Each;
using ::testing::StartsWith;

class Blaming : public Simulated {
 protected:
  static constexpr const char* one_leaf = "ranks-per-host = 1\nranks-per-leaf = 4\nspines = 1\n";
  static constexpr const char* rails =
      "kind = 'rail'\nranks-per-host = 8\ngpu = 'h100'\nranks-per-leaf = 2\nspines = "
      "2\nclock-error = '25us'\n";
  static constexpr const char* hosts_of_8 =
      "ranks-per-host = 8\ngpu = 'h100'\nspines = 4\nclock-error = '25us'\n";
  static constexpr const char* wide = "ranks-per-leaf = 2\nspines = 2\noversubscription = 0.5\n";

  /// Like "slow_link 2" or "slow_link leaf0-spine1", in order.
  static std::set<std::string> blamed(const Json& report) {
    std::set<std::string> all;
    for (const Json& each : report["findings"]) {
      const Json& link = each["link"];
      all.insert(each["cause"].get<std::string>() +
                 (!link.is_null()
                      ? " " + link[0].get<std::string>() + "-" + link[1].get<std::string>()
                  : each["rank"].is_null() ? ""
                                           : " " + each["rank"].dump()));
    }
    return all;
  }

  Json expect(const std::string& job, const std::string& faults,
              const std::set<std::string>& expected, const std::string& topology = one_leaf) {
    const Json healthy = simulate(job, topology);
    EXPECT_THAT(blamed(healthy), IsEmpty());
    std::string flags;
    for (const std::string& fault : words(faults)) flags += " --fault " + fault;
    const Json report = simulate(job + flags, topology);
    EXPECT_EQ(blamed(report), expected) << report["findings"];
    if (report["gap"]["job"].is_null()) return report;
    double lost = 0;
    for (const Json& each : report["findings"]) lost += each["lost_s"].get<double>();
    const double loss =
        report["job"]["jct_s"].get<double>() - healthy["job"]["jct_s"].get<double>();
    EXPECT_NEAR(lost / loss, 1, 0.15);
    return report;
  }

  /// Gives each rank of the second host a fault, which ends with "rank=". Returns the one finding.
  Json expect_host(const std::string& job, const std::string& fault, const std::string& topology) {
    const double healthy_s = simulate(job, topology)["job"]["jct_s"];
    std::string flags;
    for (int rank = 8; rank < 16; ++rank) flags += " --fault " + fault + std::to_string(rank);
    const Json report = simulate(job + flags, topology);
    EXPECT_EQ(report["findings"].size(), 1) << report["findings"];
    const Json& finding = report["findings"].at(0);
    EXPECT_EQ(finding["ranks"], Json::array({8, 9, 10, 11, 12, 13, 14, 15})) << job;
    EXPECT_THAT(finding["summary"].get<std::string>(), StartsWith("one fault at 8 ranks of host1"));
    EXPECT_NEAR(
        finding["lost_s"].get<double>() / (report["job"]["jct_s"].get<double>() - healthy_s), 1,
        0.15)
        << job;
    return finding;
  }

  /// With nothing but the traces.
  Json blind() {
    for (const char* name : {"topology.toml", "paths.csv", "switch-counters.csv"})
      std::filesystem::remove(out / name);
    return Json::parse(fabscope({"analyze", out, "--json"}).out);
  }

  const std::string model = std::string{" --np 4 --model "} + llama;
  const std::string allreduce = "allreduce --np 4 --size 32M -n 6";
};

TEST_F(Blaming, ASlowLinkUnderAKvTransfer) {
  expect("kv-transfer --context 2048 -n 3 -w 0" + model, "slow-link:rank=0,rate=200G",
         {"slow_link 0"});
}

TEST_F(Blaming, ASlowLinkUnderTensorParallelTraining) {
  expect("training --tp 2 --scale 1/16 --compute 200ms -n 1 -w 0" + model,
         "slow-link:rank=1,rate=200G,direction=rx", {"slow_link 1"});
}

TEST_F(Blaming, TheReceiverAndNotItsSender) {
  const std::string fault = "slow-link:rank=3,rate=200G,direction=rx";
  expect("bisection --np 4 --size 8M --window 4 -n 4", fault, {"slow_link 3"});
  EXPECT_THAT(blamed(blind()), ElementsAre("slow_link 3"));
  expect(
      "serving --context 2048 --output-tokens 2 --requests 8 --rate 200 --token-time 1us "
      "--decode-time 100us" +
          model,
      fault, {"slow_link 3"});
}

TEST_F(Blaming, TwoFaultsAtOnce) {
  expect("alltoall --np 4 --size 32M -n 4", "slow-link:rank=1,rate=200G slow-link:rank=3,rate=200G",
         {"slow_link 1", "slow_link 3"});
  expect(allreduce, "slow-link:rank=1,rate=200G slow-link:rank=2,rate=200G",
         {"slow_link 1", "slow_link 2"});
  expect(allreduce, "straggler:rank=1,delay=1ms straggler:rank=3,delay=1ms",
         {"straggler 1", "straggler 3"});
}

TEST_F(Blaming, FaultsAtDifferentTimesEachWithItsOwn) {
  const Json findings = expect("allreduce --np 4 --size 32M -n 20",
                               "slow-link:rank=0,rate=100G,direction=tx,from=1ms,until=9ms "
                               "slow-link:rank=2,rate=200G,direction=tx,from=15ms,until=23ms",
                               {"slow_link 0", "slow_link 2"})["findings"];
  EXPECT_NEAR(findings[0]["lost_s"], 0.006, 0.001);
  EXPECT_NEAR(findings[1]["lost_s"], 0.004, 0.001);
  EXPECT_LT(findings[0]["end_unix_s"], findings[1]["start_unix_s"]);
}

TEST_F(Blaming, ASlowLinkUnderSmallMessagesThatWaitForEachOther) {
  expect(std::string{"kv-transfer --np 16 --context 128 -n 4 --model "} + llama,
         "slow-link:rank=1,rate=200G,direction=tx straggler:rank=5,delay=400us",
         {"slow_link 1", "straggler 5"}, rails);
}

TEST_F(Blaming, AReceiverThatLeavesGapsShorterThanARoundTrip) {
  expect("sendrecv --np 16 --size 12M -n 4", "slow-receiver:rank=0,rate=280G", {"slow_receiver 0"},
         rails);
}

TEST_F(Blaming, ASlowPortAmongCollisionsByHowSlowlyItsQueueDrains) {
  const Json report = simulate(
      "bisection --np 32 --size 2M --window 4 -n 4 --fault "
      "slow-link:rank=12,rate=120G,direction=rx",
      "link = 'infiniband'\nranks-per-host = 8\ngpu = 'h100'\nranks-per-leaf = 8\nspines = 4\n");
  std::set<std::string> found = blamed(report);
  found.erase("path_imbalance");
  EXPECT_THAT(found, ElementsAre("slow_link 12"));
}

TEST_F(Blaming, AnUplinkOfTheSecondPodByTheNameThatItsFaultGives) {
  const Json report =
      simulate("alltoall --np 8 --size 32M -n 4 --fault slow-link:leaf=3,spine=2,rate=50G",
               std::string{wide} + "leaves-per-pod = 2\ncores-per-spine = 2\n");
  EXPECT_THAT(blamed(report), Contains("slow_link leaf3-spine2"));
  EXPECT_THAT(fabscope({"analyze", out}).out, HasSubstr("of simulated time"));
}

TEST_F(Blaming, AnUplinkByItsPathsOrByItsCounters) {
  const std::string job = "alltoall --np 8 --size 32M -n 4";
  for (const char* balancing : {"", "balancing = 'spray'\n"}) {
    for (const auto& [fault, cause] : {std::pair{"slow-link:leaf=1,spine=0,rate=50G", "slow_link"},
                                       {"loss:leaf=1,spine=0,percent=1", "packet_loss"}}) {
      const Json report = simulate(job + " --fault " + fault, std::string{wide} + balancing);
      EXPECT_THAT(blamed(report), ElementsAre(std::string{cause} + " leaf1-spine0")) << balancing;
      EXPECT_EQ(report["findings"].at(0)["rank"], nullptr);
      // Without them it names no rank, unless with the fabric as its alternative.
      for (const Json& finding : blind()["findings"]) {
        EXPECT_TRUE(finding["rank"].is_null() || finding["alternatives"].dump().find(
                                                     "between the switches") != std::string::npos)
            << finding;
      }
    }
  }
}

TEST_F(Blaming, ASlowRailOfHostsWithEightGpus) {
  const Json report =
      expect("allgather --np 32 --size 512M -n 2 -w 0", "slow-link:rank=13,rate=100G",
             {"slow_link 13"}, std::string{rails} + "balancing = 'spray'\n");
  EXPECT_EQ(report["findings"][0]["device"], "rail5");
}

TEST_F(Blaming, AHostWhoseLinksAreAllSlowAndNotThoseThatItHoldsUp) {
  const std::string roce = std::string{hosts_of_8} + "kind = 'rail'\nranks-per-leaf = 8\n";
  const std::string job = "alltoall --np 64 --size 16M -n 4";
  EXPECT_EQ(expect_host(job, "slow-link:rate=300G,rank=", roce)["cause"], "slow_link");
  expect_host(job, "slow-link:rate=200G,rank=", roce + "link = 'infiniband'\n");
  const Json finding = expect_host("permutation --np 64 --size 2M --window 4 -n 4",
                                   "slow-link:rate=200G,direction=tx,rank=", roce);
  EXPECT_EQ(finding["direction"], "tx");
  EXPECT_NEAR(finding["line_rate_fraction"], 0.5, 0.03);
}

TEST_F(Blaming, AHostWhoseRanksAreAllLateOrWhoseNicsAllPause) {
  const std::string roce = std::string{hosts_of_8} + "kind = 'rail'\nranks-per-leaf = 8\n";
  const std::string job = "allreduce --np 32 --size 256M -n 4";
  EXPECT_EQ(expect_host(job, "straggler:delay=1ms,rank=", roce)["cause"], "straggler");
  EXPECT_EQ(expect_host(job, "stalled-receiver:rate=200G,rank=", roce)["cause"], "slow_receiver");
  EXPECT_THAT(fabscope({"analyze", out}).out, HasSubstr("14, 15 on host1"));
}

TEST_F(Blaming, TwoSlowHostsOfFourAndAWorseLinkOnOne) {
  const std::string topology = std::string{hosts_of_8} + "kind = 'rail'\nranks-per-leaf = 4\n";
  const auto slow = [](int first, int last, const std::string& rate) {
    std::string flags;
    for (int rank = first; rank <= last; ++rank)
      flags += " --fault slow-link:rank=" + std::to_string(rank) + ",rate=" + rate;
    return flags;
  };
  const std::string job = "alltoall --np 32 --size 32M -n 5";
  std::multiset<std::string> hosts;
  const Json two = simulate(job + slow(8, 15, "200G") + slow(24, 31, "200G"), topology);
  for (const Json& each : two["findings"]) hosts.insert(each["host"].get<std::string>());
  EXPECT_THAT(hosts, ElementsAre("host1", "host3"));
  const Json findings =
      simulate(job + slow(8, 14, "200G") + slow(15, 15, "50G"), topology)["findings"];
  EXPECT_EQ(findings.at(0)["rank"], 15);
  EXPECT_EQ(findings[0]["ranks"], nullptr);
}

TEST_F(Blaming, TheWorstFlowOfAPermutation) {
  const std::string job =
      "permutation --np 4 --duration 5ms --window 16 --fault slow-link:rank=1,rate=100G";
  const Json report = simulate(job, one_leaf);
  EXPECT_THAT(blamed(report), ElementsAre("slow_link 1"));
  EXPECT_LT(report["fabric"][0]["line_rate_fraction"], 0.26);
  EXPECT_THAT(fabscope({"analyze", out}).out, Not(HasSubstr("JCT ratio:")));
}

TEST_F(Blaming, WaitsForCreditAreNoBadCable) {
  const std::string infiniband = std::string{one_leaf} + "link = 'infiniband'\n";
  const std::string job = "alltoall --np 4 --size 32M -n 4";
  expect(job, "stalled-receiver:rank=2,rate=100G", {"pause_spreading 2"}, infiniband);
  const Json finding = blind()["findings"].at(0);
  EXPECT_EQ(finding["rank"], 2);
  EXPECT_EQ(finding["alternative"]["cause"], "slow_receiver");
  EXPECT_GT(finding["evidence_data"]["senders_held_s"], 0);
}

TEST_F(Blaming, ASlowRingForNoMoreThanItEndsAfterTheOthers) {
  const std::string topology =
      "kind = 'rail'\nranks-per-host = 8\ngpu = 'h100'\nranks-per-leaf = 16\nspines = 4\n";
  expect("allgather --np 128 --size 80M -n 3", "slow-link:rank=84,rate=140G", {"slow_link 84"},
         topology);
}

TEST_F(Blaming, NoLinkForSendersThatAreSlowToRecoverFromCongestion) {
  const std::string hosts = "ranks-per-host = 8\nranks-per-leaf = 8\nspines = 4\n";
  EXPECT_THAT(blamed(simulate("incast --np 64 --size 512K --window 4 -n 4 -w 1", hosts)),
              Each(Not(StartsWith("slow_link"))));
  for (const char* seed : {"322", "976"}) {
    EXPECT_THAT(blamed(simulate("permutation --np 64 --size 2M --window 4 -n 4 -w 1",
                                hosts + "seed = " + seed)),
                ElementsAre("path_imbalance"));
  }
}

TEST_F(Blaming, APortThatWasFullBeforeItTurnedSlow) {
  expect("allreduce --np 64 --size 48M --queue-pairs 2 -n 4 -w 1",
         "slow-link:rank=8,rate=138G,direction=rx,from=546us,until=1977us", {"slow_link 8"},
         std::string{hosts_of_8} + "kind = 'rail'\nranks-per-leaf = 4\nseed = 833\n");
}

TEST_F(Blaming, ASlowPortAtItsOwnRateAmongCollisions) {
  const Json report = simulate(
      "permutation --np 32 --size 2M --window 4 -n 4 -w 1 --fault slow-link:rank=25,rate=120G",
      std::string{hosts_of_8} + "ranks-per-leaf = 8\nseed = 841\n");
  EXPECT_THAT(blamed(report), ElementsAre("path_imbalance", "slow_link 25"));
  for (const Json& each : report["findings"]) {
    if (each["rank"] != 25) continue;
    EXPECT_NEAR(each["line_rate_fraction"], 0.3, 0.03);
    EXPECT_EQ(each["observation_point"], "endpoint, nic and dut");
  }
}

TEST_F(Blaming, NoUplinkThatIsReadInStepWithItsBursts) {
  EXPECT_THAT(blamed(simulate("moe --np 128 --experts 256 --top-k 8 --hidden 2048 --routing zipf "
                              "--tokens 96 --compute 50us -n 4 -w 1 -c 0",
                              std::string{hosts_of_8} + "ranks-per-leaf = 8\nseed = 455\n")),
              IsEmpty());
}

TEST_F(Blaming, ALossyLinkAndNotTheServerWhoseRequestsQueueBehindIt) {
  EXPECT_THAT(
      blamed(simulate(
          "serving --np 64 --context 128 --output-tokens 2 --requests 128 --rate 19200 --page-size "
          "512K "
          "--token-time 1us --decode-time 100us --fault loss:rank=10,percent=0.088 --model " +
              std::string{llama},
          std::string{hosts_of_8} + "ranks-per-leaf = 8\nbalancing = 'spray'\nseed = 148\n")),
      ElementsAre("packet_loss 10"));
}

TEST_F(Blaming, ALateStartAndNotTheHostsWhoseClocksAreAhead) {
  EXPECT_THAT(
      blamed(simulate("bisection --np 128 --size 2M --window 4 -n 4 -w 1 --fault "
                      "straggler:rank=117,delay=100us",
                      std::string{hosts_of_8} +
                          "kind = 'rail'\nranks-per-leaf = 16\nlink = 'infiniband'\nseed = 876\n")),
      ElementsAre("straggler 117"));
}

TEST_F(Blaming, TooLittleCapacityAndNoCollisionForAFlowThatIsAlone) {
  const std::string topology = "ranks-per-leaf = 8\nspines = 4\noversubscription = 6\n";
  EXPECT_THAT(blamed(simulate("sendrecv --np 16 --size 12M -n 4", topology)),
              ElementsAre("oversubscription"));
}

TEST_F(Blaming, TheOneLateStartOfAFabricTest) {
  expect("bisection --np 4 --size 2M --window 4 -n 4", "straggler:rank=2,delay=400us",
         {"straggler 2"});
}

TEST_F(Blaming, ASmallAllToAllAgainstAPredictionWithoutNcclsDelays) {
  const Json job = simulate("alltoall --np 64 --size 12M -n 2", rails)["job"];
  EXPECT_NEAR(job["predicted_jct_s"].get<double>() / job["jct_s"].get<double>(), 1, 0.1);
}

TEST_F(Blaming, PausesOnTheReceiverThatBeganThem) {
  expect("alltoall --np 8 --size 16M -n 5", "stalled-receiver:rank=2,until=3ms",
         {"pause_spreading 2"}, wide);
}

TEST_F(Blaming, TheSwitchesSettings) {
  const std::string job = "alltoall --np 16 --size 16M -n 3";
  EXPECT_THAT(blamed(simulate(job, std::string{small} +
                                       "balancing = 'spray'\necn-min = '4K'\necn-max = '8K'\n")),
              ElementsAre("ecn_excessive"));
  const Json drops =
      simulate(job + " --fault low-headroom", std::string{small} + "buffer = '2M'\n");
  EXPECT_THAT(blamed(drops), ElementsAre("packet_loss"));
  EXPECT_THAT(drops["findings"][0]["summary"].get<std::string>(), HasSubstr("should be lossless"));
  EXPECT_THAT(
      blamed(simulate("alltoall --np 32 --size 16M -n 2 --fault cyclic-dependency:leaf=0,spine=0",
                      "ranks-per-leaf = 8\nspines = 4\n")),
      ElementsAre("hang"));
}

TEST_F(Blaming, ADeadlockAndNotTheDropsOfTheWatchdogThatEndedIt) {
  EXPECT_THAT(blamed(simulate("alltoall --np 32 --size 12M --queue-pairs 2 -n 4 -w 1 --fault "
                              "cyclic-dependency:leaf=0,spine=0",
                              std::string{hosts_of_8} + "ranks-per-leaf = 8\nseed = 792\n")),
              ElementsAre("hang"));
}

TEST_F(Blaming, AnIncastOrMissingEcnAndNotTheLinksOfItsVictims) {
  // Six send to rank 31. Two more share their uplink, and send six times as much elsewhere.
  std::string matrix;
  for (int from = 0; from < 32; ++from) {
    for (int to = 0; to < 32; ++to) {
      const bool converges = to == 31 && from < 11 && from % 8 < 3;
      matrix += converges ? "16M" : from + to == 33 && (from == 3 || from == 4) ? "96M" : "0";
      matrix += to < 31 ? "," : "\n";
    }
  }
  const std::string job =
      "alltoall --np 32 -n 1 -w 0 --matrix " + write_file(scratch, "flows.csv", matrix);
  const std::string topology = "ranks-per-leaf = 8\nspines = 1\nbuffer = '4M'\n";
  EXPECT_THAT(blamed(simulate(job, topology)), ElementsAre("incast 31"));
  const Json report = simulate(job + " --fault ecn-off", topology);
  EXPECT_THAT(blamed(report), ElementsAre("ecn_missing"));
  EXPECT_EQ(report["thresholds"]["max_unexplained"], 0.1);
}

TEST_F(Blaming, GoesOnWithoutADamagedFileOfTheFolder) {
  simulate(allreduce + " --fault slow-link:rank=1,rate=200G", one_leaf);
  write_file(scratch, "run/topology.toml", "spines = 'many'\n");
  const Json report = Json::parse(fabscope({"analyze", out, "--json"}).out);
  EXPECT_THAT(blamed(report), ElementsAre("slow_link 1"));
  EXPECT_THAT(report["warnings"].dump(), HasSubstr("topology.toml"));
}

}  // namespace
}  // namespace fabscope::testing
