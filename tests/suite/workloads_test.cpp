// The workloads that test the fabric by itself, run for real.
#include "tests/support/fabric_job.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

using FabricRuns = Programs;

TEST_F(FabricRuns, AllEndByAgreementWithTheirDataRight) {
  const Json report =
      run_job({write_file(scratch, "job.toml", every_fabric_workload(5)), "--np", "5"});
  EXPECT_EQ(report["complete"], true);
  for (const Json& row : report["collectives"]) EXPECT_EQ(row["wrong"], 0) << row["phase"];
  std::set<std::string> workloads;
  for (const Json& result : report["fabric"]) workloads.insert(result["workload"]);
  EXPECT_EQ(workloads.size(), 12);
  expect_traces_to_balance(5);
  EXPECT_TRUE(report["job"]["jct_ratio"].is_null()) << "paced phases have no Roofline";
  for (const Json& result : report["fabric"]) {
    std::set<std::pair<int, int>> pairs;
    std::set<int> senders, receivers;
    for (const Json& flow : result["flows"]) {
      pairs.emplace(flow["from"], flow["to"]);
      senders.insert(flow["from"].get<int>());
      receivers.insert(flow["to"].get<int>());
      EXPECT_NE(flow["from"], flow["to"]);
    }
    const std::array shape{pairs.size(), senders.size(), receivers.size()};
    if (result["workload"] == "all-pairs") {
      EXPECT_THAT(shape, ElementsAre(20, 5, 5));
    }
    if (result["workload"] == "permutation") {
      EXPECT_THAT(shape, ElementsAre(5, 5, 5));
    }
    if (result["workload"] == "incast") {
      EXPECT_THAT(shape, ElementsAre(4, 4, 1));
    }
    if (result["workload"] == "bisection") {
      EXPECT_THAT(shape, ElementsAre(4, 4, 4));
    }
  }
}

TEST_F(FabricRuns, ACountOfRepeatsFollowsThePlan) {
  const Command job = words("incast --np 3 --size 3K --window 5 -n 7");
  const Json report = run_job(job);
  expect_to_follow_plan(report, job);
  for (const Json& flow : report["fabric"][0]["flows"]) EXPECT_EQ(flow["bytes"], 3072 * 5 * 7);
}

TEST_F(FabricRuns, IncastAgreesWithTheInterfacesCounters) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const Json report = run_job(words(
      "incast --np 5 --lab 100M --duration 1500ms --size 16K --fault slow-link:rank=3,rate=8M"));
  double sum = 0, squares = 0, received = 0;
  for (const Json& port : report["fabric_health"]) {
    if (port["phase"] != "incast") continue;
    const double sent = port["rank"] == 0 ? 0.0 : port["counters"]["tx_bytes"].get<double>();
    sum += sent;
    squares += sent * sent;
    if (port["rank"] == 0)
      received = 8 * port["counters"]["rx_bytes"].get<double>() / port["duration_s"].get<double>();
  }
  const Json& result = report["fabric"][0];
  EXPECT_EQ(result["flows"][0]["from"], 3);
  EXPECT_NEAR(result["jfi"].get<double>(), sum * sum / (4 * squares), 0.02);
  EXPECT_NEAR(result["goodput_bits_per_s"].get<double>() / received, 0.99, 0.02);  // Less headers.
}

TEST_F(FabricRuns, LongTheSearchHalvesTheRangeAndRefusesWhatTheLinkCannotCarry) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const Json report =
      run_job(words("load-search --np 2 --lab 400M --fault slow-link:rank=1,rate=60M --duration "
                    "500ms --search-trials 4"));
  double carried = 0, refused = 400e6;
  const Json& trials = report["fabric"];
  int halvings = 0;
  for (std::size_t trial = 0; trial + 1 < trials.size(); ++trial) {
    const Json& result = trials[trial];
    const double offered = (carried + refused) / 2;
    EXPECT_NEAR(result["offered_bits_per_s"].get<double>(), offered, 1);
    EXPECT_TRUE(offered < 60e6 || result["sustained"] == false);
    if (trials[trial + 1].value("offered_bits_per_s", 0.0) == offered) continue;  // Repeated.
    (result["sustained"] == true ? carried : refused) = offered;
    ++halvings;
  }
  EXPECT_EQ(halvings, 4);
  EXPECT_NEAR(trials.back()["refused_bits_per_s"].get<double>(), refused, 1);
  // Of 200, 100, 50 and 75 Mbit/s, the link carries only the third.
  EXPECT_EQ(trials.back()["loss_free_bits_per_s"], 50e6);
}

TEST_F(FabricRuns, LongASoakOffersTheLoadThatItIsGiven) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const Json report = run_job(words("soak --np 4 --lab 200M --size 2M --duration 8s --load 50%"));
  const RawTrace trace{out, 0};
  const auto sizes = trace.numbers("queue_pairs/bytes");
  const double both_ways = 8.0 * static_cast<double>(std::reduce(sizes.begin(), sizes.end()));
  EXPECT_NEAR(both_ways / 2 / 8, 100e6, 15e6) << report["fabric"];
}

TEST_F(FabricRuns, ALossyLinkHasNoLossFreeRate) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const Json report =
      run_job(words("load-search --np 2 --lab 100M --fault loss:rank=1,percent=5,direction=rx "
                    "--duration 600ms --search-trials 1"));
  EXPECT_GT(report["fabric"][0]["losses"], 0);
  EXPECT_TRUE(report["fabric"].back().at("loss_free_bits_per_s").is_null());
}

TEST_F(FabricRuns, TimedRunsAreComparedByTheirFlowsRate) {
  const auto paced = [&](const std::string& load) {
    out = scratch.path() / load;
    const Json report =
        run_job(words("throughput --np 2 --size 64K --duration 300ms --load " + load));
    return report["fabric"][0]["flow_p50_bits_per_s"].get<double>();
  };
  const double fast = paced("400M"), slow = paced("20M");
  const Finished result = fabscope(
      {"compare", scratch.path() / "400M", scratch.path() / "20M", "--threshold=5%", "--json"});
  EXPECT_EQ(result.status, 3) << result.err;
  const Json comparison = Json::parse(result.out);
  ASSERT_EQ(comparison["collectives"].size(), 2);
  EXPECT_EQ(comparison["collectives"][0]["size_bytes"], 65536);
  EXPECT_NEAR(comparison["collectives"][0]["slowdown"].get<double>(), fast / slow - 1, 1e-6);
  EXPECT_THAT(comparison["settings"].dump(), Not(HasSubstr("stolen_s")));
}

TEST_F(FabricRuns, WhatOnlyTheRanksCanSeeOfTheTransportIsRefusedToo) {
  const auto with = [&](const std::string& variable, const std::string& flags) {
    return run(join({{"env", variable, program("fabscope"), "run", "--out", out},
                     words("latency --np 2 --backend host " + flags)}));
  };
  EXPECT_THAT(with("NCCL_IB_DISABLE=1", "--queue-pairs 32").err, HasSubstr("at most 16 sockets"));
  EXPECT_THAT(with("FABSCOPE_TRANSPORT=native", "").err, HasSubstr("needs the NCCL backend"));
  EXPECT_FALSE(std::filesystem::exists(out));
}

TEST_F(FabricRuns, BadOptionsNameTheFix) {
  for (const auto& [job, fix] : std::vector<std::pair<std::string, std::string>>{
           {"incast --np 1", "Raise --np"},
           {"incast --np 3 --senders 3", "at most 2"},
           {"throughput --np 2 --load 50%", "needs --line-rate"},
           {"throughput --np 2 --size 0", "at least 1 B"},
           {"throughput --np 2 --duration 1s", "give -n"},
           {"load-search --np 2", "--line-rate"},
           {"soak --np 2 -n 5", "Remove it; `fabscope run soak --help`"},
           {"failover --np 2 --duration 1s --fail-at 2s", "Raise --duration"},
           {"tenants --np 3", "--tenants shared"},
           {"latency --np 2 --queue-pairs 32 --transport tcp", "at most 16 sockets"},
           {"latency --np 2 --uet-service rud", "--transport wrap"}}) {
    const Finished result = fabscope(words("plan " + job));
    EXPECT_EQ(result.status, 2) << job;
    EXPECT_THAT(result.err, HasSubstr(fix)) << job;
  }
}

}  // namespace
}  // namespace fabscope::testing
