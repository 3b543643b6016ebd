#include <fmt/format.h>

#include <random>
#include <set>

#include "tests/jobs/support.h"
#include "workloads/moe/routing.h"

namespace fabscope::testing {
namespace {

using moe::Routing;
using moe::RoutingSettings;

class Moe : public Jobs {};

std::vector<double> shares(const RoutingSettings& settings) {
  std::vector<double> all(settings.experts);
  for (const int expert : Routing{settings}.choices(0, 0).experts) {
    if (expert != no_choice) all[expert] += 1.0 / settings.tokens;
  }
  return all;
}

TEST_F(Moe, GivesTheDraftsMatrix) {
  for (const auto& [experts, k, hidden, expected] : {std::tuple{8, 2, 4096, 21'845.33},
                                                     {64, 4, 7168, 76'458.67},
                                                     {256, 2, 7168, 38'229.33},
                                                     {256, 8, 7168, 152'917.33}}) {
    const Json result = planned(fmt::format(
        "moe --np 96 --iters 4 --experts {} --top-k {} --hidden {}", experts, k, hidden))["moe"][0];
    EXPECT_NEAR(result["t_dispatch_bytes"], expected, 0.01);
    EXPECT_NEAR(result["t_egress_bytes"], expected * 95, 1);
    EXPECT_NEAR(result["dispatch"]["fabric_bytes_per_rank"], expected * 95, expected * 95 * 0.002);
  }
}

TEST(Routing, FollowsZipfsLaw) {
  const auto found = shares({.experts = 4, .tokens = 100'000, .skew = 1});
  for (int expert = 0; expert < 4; ++expert)
    EXPECT_NEAR(found[expert], 12.0 / 25 / (expert + 1), 0.005);
  // Of three, the last is left out if the first two are drawn, in either order.
  const double a = 6.0 / 11, b = 3.0 / 11;
  EXPECT_NEAR(shares({.experts = 3, .top_k = 2, .tokens = 100'000, .skew = 1})[2],
              1 - a * b / (1 - a) - b * a / (1 - b), 0.005);
}

TEST(Routing, TheBalancingLossSettlesWhereItsGradientVanishes) {
  const auto q = shares({.experts = 2, .tokens = 200'000, .skew = 2, .aux_weight = 0.5});
  EXPECT_NEAR(std::log(q[0] / 0.8) + 2 * q[0], std::log(q[1] / 0.2) + 2 * q[1], 0.03);
  EXPECT_LT(q[0], 0.7);
}

TEST(Routing, ATokenKeepsToItsGroupsAndTakesNoExpertTwice) {
  const auto experts =
      Routing{{.experts = 32, .top_k = 6, .tokens = 500, .skew = 3, .groups = 8, .top_groups = 2}}
          .choices(0, 0)
          .experts;
  std::set<int> used;
  for (auto token = experts.begin(); token != experts.end(); token += 6) {
    std::set<int> groups;
    std::for_each(token, token + 6, [&](int expert) { groups.insert(expert / 4); });
    EXPECT_EQ(std::set(token, token + 6).size(), 6);
    EXPECT_EQ(groups.size(), 2);
    used.merge(groups);
  }
  EXPECT_GT(used.size(), 2);
}

TEST(Routing, CapacityBoundsAnExpertOrFillsIt) {
  const auto dropped =
      shares({.experts = 8, .top_k = 2, .tokens = 400, .skew = 2, .capacity_factor = 1.25});
  EXPECT_NEAR(dropped[0], 1.25 * 2 / 8, 1e-9);
  EXPECT_LT(dropped[7], 0.1);
  EXPECT_THAT(shares({.policy = "expert-choice",
                      .experts = 8,
                      .top_k = 2,
                      .tokens = 400,
                      .capacity_factor = 1}),
              Each(::testing::DoubleNear(0.25, 1e-9)));
}

TEST(Routing, PlacesExpertsUnevenlyOrMoreThanOnce) {
  using Holders = std::vector<std::vector<int>>;
  EXPECT_EQ((Routing{{.ranks = 3, .experts = 4, .experts_per_rank = {3, 0, 1}}}.holders()),
            (Holders{{0}, {0}, {0}, {2}}));
  EXPECT_EQ((Routing{{.ranks = 4, .experts = 2}}.holders()), (Holders{{0, 1}, {2, 3}}));
  EXPECT_EQ((Routing{{.ranks = 3, .experts = 3, .skew = 2, .redundant_experts = 1}}.holders()),
            (Holders{{0, 2}, {1}, {2}}));
}

TEST_F(Moe, DedupSendsACopyPerExpertRankOrNode) {
  // Every token goes to all 8 experts, which are 2 to a rank.
  const auto row = [&](const char* dedup) {
    const Json plan = planned(fmt::format(
        "moe --np 4 --iters 1 --experts 8 --top-k 8 --hidden 16 --tokens 1 --dedup {}", dedup));
    return traffic(plan, "dispatch", "ep")["matrix_bytes"][1];
  };
  EXPECT_EQ(row("none"), Json({64, 0, 64, 64}));
  EXPECT_EQ(row("rank"), Json({32, 0, 32, 32}));
  EXPECT_EQ(row("node --node-size 2"), Json({32, 0, 0, 32}));
}

TEST_F(Moe, PaddingAndScalesAreOnTheWireButOnlyScalesInThePayload) {
  const Json plan = planned(
      "moe --np 2 --iters 3 --experts 2 --top-k 1 --hidden 256 --tokens 1000 --mode low-latency "
      "--pad "
      "--datatype fp8");
  const Json& result = plan["moe"][0];
  EXPECT_EQ(result["dispatch"]["fabric_bytes_per_rank"],
            1000 * 272);  // 256 values, 2 scales, to 16 bytes.
  EXPECT_EQ(result["combine"]["fabric_bytes_per_rank"], 1000 * 512);
  EXPECT_NEAR(result["dispatch"]["payload_bytes_per_rank"], 500 * 264, 20 * 264);
  EXPECT_EQ(traffic(plan, "alltoall", "ep"), nullptr);
}

TEST_F(Moe, LowLatencyModeIsNearWhatDeepEpMeasured) {
  const std::string line =
      "moe --np 128 --iters 2 --model " FABSCOPE_SOURCE_DIR
      "/launch/examples/deepseek-v3.json --compute 0 "
      "--routing group-limited --dtype fp8 --mode low-latency --line-rate 400G";
  const Json result = simulated(line)["moe"][0];
  for (const auto& [name, published_s] : {std::pair{"dispatch", 192e-6}, {"combine", 369e-6}}) {
    const Json& leg = result[name];
    EXPECT_NEAR(
        leg["fabric_bytes_per_rank"].get<double>() / leg["payload_bytes_per_rank"].get<double>(), 1,
        0.05);
    EXPECT_NEAR(leg["latency_s"]["mean"].get<double>() / published_s, 0.85, 0.15) << name;
  }
}

TEST_F(Moe, ACopyForAnotherNodeIsPassedOnThere) {
  // Each token goes to all four ranks, so each rank passes one on to its neighbour.
  const Json plan = planned(
      "moe --np 4 --iters 1 --experts 8 --top-k 8 --hidden 16 --tokens 1 --dedup node --node-size "
      "2");
  EXPECT_EQ(traffic(plan, "node-dispatch", "ep")["matrix_bytes"][3], Json({0, 0, 32, 0}));
  EXPECT_EQ(traffic(plan, "node-combine", "ep")["matrix_bytes"][2], Json({0, 0, 0, 32}));
}

TEST_F(Moe, WithOverlapALayerTakesTheLongerOfTrafficAndCompute) {
  // A dispatch and a combine take 1 ms each.
  const std::string line =
      "moe --np 2 --iters 50 --experts 2 --top-k 2 --hidden 16 --tokens 1 --mode low-latency "
      "--line-rate 256K --compute 3ms";
  EXPECT_NEAR(simulated(line)["job"]["jct_s"], 50 * 5e-3, 1e-6);
  const Json job = simulated(line + " --overlap")["job"];
  EXPECT_NEAR(job["jct_s"], 1e-3 + 50 * 3e-3, 1e-6);
  EXPECT_NEAR(job["overlap_fraction"], 0.99, 1e-4) << "1 ms of 100 is exposed";
}

TEST_F(Moe, GoodputIsThePayloadOverTheLatency) {
  const Json leg = simulated(
      "moe --np 2 --iters 3 --experts 2 --top-k 1 --hidden 256 --tokens 1000 --mode low-latency "
      "--pad "
      "--line-rate 8G")["moe"][0]["dispatch"];
  EXPECT_NEAR(leg["latency_s"]["p99"], 512e-6, 1e-9);
  EXPECT_NEAR(leg["goodput_gbytes_per_s"], 0.5, 0.02);
}

TEST_F(Moe, NoRoutingDeadlocksAndOneGroupStandsForAll) {
  std::mt19937 random{6};
  const auto pick = [&](std::initializer_list<const char*> values) {
    return std::data(values)[random() % values.size()];
  };
  for (int trial = 0; trial < 60; ++trial) {
    const std::string line = fmt::format(
        "moe --np 12 --hidden 48 --iters {} --ep {} --experts {} --top-k {} --tokens {} --routing "
        "{} --dedup {} --mode {} --redundant-experts {} --seed {}",
        pick({"1", "19"}), pick({"2", "4", "6"}), pick({"4", "5", "16"}), pick({"1", "3"}),
        pick({"1", "9"}),
        pick({"uniform", "zipf", "group-limited", "aux-loss", "token-drop", "expert-choice"}),
        pick({"none", "rank", "node --node-size 2"}),
        pick({"normal", "low-latency", "low-latency --pad", "normal --overlap --compute 1ms"}),
        pick({"0", "3"}), trial);
    const Json run = simulated(line);
    ASSERT_EQ(all_traffic(planned(line)), all_traffic(run)) << line;
    EXPECT_EQ(traffic(run, "dispatch", "ep")["sent_bytes"],
              traffic(run, "combine", "ep")["received_bytes"])
        << line;
  }
}

TEST_F(Moe, RefusesWhatCannotWork) {
  EXPECT_THAT(refused("moe --np 6 --model MOE --ep 4"), HasSubstr("Use 3 or 6"));
  EXPECT_THAT(refused("moe --np 2 --model DENSE"), HasSubstr("--experts"));
  EXPECT_THAT(refused("moe --np 2 --model MOE --top-k 9"), HasSubstr("only 8 experts"));
  EXPECT_THAT(refused("moe --np 2 --model MOE --experts-per-rank 1,2"), HasSubstr("add up to 8"));
  EXPECT_THAT(refused("moe --np 2 --model MOE --skew 2"), HasSubstr("--routing zipf"));
}

TEST_F(Moe, AMatrixReadsTheSameHoweverItIsSaved) {
  for (const char* text :
       {"0,1024,5\n7,0,0\n2048,3,0\n", "\uFEFF9;1K;5\r\n7;;0\r\n2.048;3;\r\n",
        "Sizes\n\nfrom,a,b,c\na,-,1K,5\nb,7,-,0\nc,\"2,048\",3,-\n",
        "to,c,a,b\na,5,0,1K\nb,0,7,0\nc,0,2K,3\n", ",0,1,2\n0,0,1024,5\n1,7,0,0\n2,2048,3,0\n",
        "  0  1.024e+03 5\n 7 0 0\n2048 3 0"}) {
    write_file(scratch, "m.csv", text);
    EXPECT_EQ(traffic(planned("alltoall --np 3 --iters 1 --matrix SCRATCH/m.csv"), "matrix",
                      "world")["matrix_bytes"],
              Json({{0, 1024, 5}, {7, 0, 0}, {2048, 3, 0}}))
        << text;
  }
  EXPECT_THAT(refused("alltoall --np 2 --matrix SCRATCH/m.csv"),
              HasSubstr("line 1: the table has over 2 columns"));
  write_file(scratch, "m.csv", "0,1\n-4,0\n");
  EXPECT_THAT(refused("alltoall --np 2 --matrix SCRATCH/m.csv"),
              HasSubstr("line 2: the size '-4'"));
}

}  // namespace
}  // namespace fabscope::testing
