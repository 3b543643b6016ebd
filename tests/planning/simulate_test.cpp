// `fabscope simulate` as a command: its workloads, files, faults and refusals.
#include "tests/planning/simulated.h"

namespace fabscope::testing {
namespace {

const std::string ring = "allreduce --np 8 --size 16M -n 6 ";

TEST_F(Simulated, CarriesEveryWorkloadWithThePlansBytes) {
  const std::string job = every_workload(scratch, "3M") + " --np 8 --ranks-per-host 2";
  const Json report = simulate(job, "kind = 'rail'\nranks-per-leaf = 2\nspines = 2");
  const Json plan = Json::parse(
      fabscope(join({words("plan --json " + job), {"--topology", scratch.path() / "t.toml"}})).out);
  const auto matrices = [](const Json& each) {
    std::set<Json> all;
    for (const Json& entry : each["traffic"])
      all.insert(Json{entry["phase"], entry["matrix_bytes"]});
    return all;
  };
  EXPECT_EQ(matrices(report), matrices(plan));
  EXPECT_THAT(report["findings"], IsEmpty());
}

TEST_F(Simulated, RunsTheModelsAndTheFabricTests) {
  const std::string model = fmt::format(" --model {} ", llama);
  for (const std::string& job :
       {"training --tp 2 --pp 2 --zero 1 --ranks-per-host 2 --scale 1/200 -n 1" + model,
        "serving --context 128 --output-tokens 4 --requests 6 --rate 50" + model,
        std::string{"moe --experts 16 --top-k 2 --hidden 1024 --tokens 64 -n 2"},
        std::string{"throughput --size 1M --duration 2ms"}, std::string{"latency --size 64 -n 20"},
        std::string{"all-pairs --size 1M -n 2"}}) {
    const Json report = simulate(job + " --np 8");
    EXPECT_EQ(report["complete"], true) << job;
    EXPECT_THAT(report["collectives"], Not(IsEmpty()));
    expect_traces_to_balance(8);
  }
}

// Ranks that exchange no tokens with the last one go on to the next AllToAll without it.
TEST_F(Simulated, KeepsAConnectionForEarlierMessagesWhenOtherRanksAreAhead) {
  const std::string job = "moe --np 8 --experts 16 --hidden 1024 --tokens 1 --top-k 1 -n 6";
  for (const char* fault : {"", " --fault slow-link:rank=1,rate=1G"}) {
    EXPECT_EQ(simulate(job + fault, "ranks-per-leaf = 4\nspines = 1\n")["complete"], true);
    expect_traces_to_balance(8);
  }
}

TEST_F(Simulated, ComesCloseToThePredictionWhenHealthy) {
  for (const char* job : {"allreduce --np 8", "allgather --np 16 --ranks-per-host 4",
                          "allreduce --np 16 --ranks-per-host 8", "alltoall --np 8"}) {
    const Json row = simulate(job + std::string{" --size 256M -n 1 -w 0"},
                              "kind = 'rail'\nranks-per-leaf = 8\nspines = 1")["collectives"][0];
    EXPECT_NEAR(row["time_s"]["mean"].get<double>() / row["predicted"]["time_s"].get<double>(), 1,
                0.15)
        << job;
  }
}

TEST_F(Simulated, IsLabelledSo) {
  const Json report = simulate(ring, std::string{small} + "clock-error = '25us'");
  EXPECT_EQ(report["setup"]["backend"], "simulated");
  EXPECT_NEAR(report["setup"]["clock_error_s"], 25e-6, 1e-9);
  EXPECT_THAT(report["warnings"].dump(), HasSubstr("SIMULATED"));
  const Finished text =
      fabscope({"analyze", out, "--switch-counters", out / "switch-counters.csv"});
  EXPECT_EQ(text.status, 0) << text.err;
  EXPECT_THAT(text.out, ::testing::StartsWith("Simulated."));
}

TEST_F(Simulated, ReportsWhatItsFilesHold) {
  Json report = simulate(ring + "--ranks-per-host 2 --gpu h100 --fault loss:rank=3,percent=1",
                         std::string{small} + "queue-pairs = 2");
  EXPECT_EQ(report["setup"]["queue_pairs_per_connection"], 2);
  report["notes"].erase(report["notes"].size() - 1);
  EXPECT_EQ(Json::diff(report, Json::parse(fabscope({"analyze", out, "--json"}).out)),
            Json::array());
}

TEST_F(Simulated, FabricsAreComparedWithTheirKeys) {
  simulate(ring);
  std::filesystem::rename(out, scratch.path() / "before");
  simulate(ring, std::string{small} + "oversubscription = 4");
  EXPECT_THAT(fabscope({"compare", scratch.path() / "before", out}).out,
              AllOf(HasSubstr("mean, simulated"), HasSubstr("oversubscription=4")));
}

TEST_F(Simulated, RepeatsItselfForOneSeed) {
  const auto result = [&](int seed) {
    const Json report = simulate("alltoall --np 16 --size 8M -n 2 --fault loss:rank=3,percent=1",
                                 fmt::format("{}seed = {}", small, seed));
    return std::tuple{report.dump(), read_file(out / "switch-counters.csv"),
                      RawTrace{out, 3}.numbers("transfers/nic_completed_ns")};
  };
  const auto first = result(1);
  EXPECT_TRUE(first == result(1));
  EXPECT_NE(std::get<2>(first), std::get<2>(result(2)));
}

TEST_F(Simulated, TakesTheLabsFaults) {
  const double healthy = jct(ring);
  EXPECT_NEAR(jct(ring + "--fault slow-link:rank=2,rate=100G") / healthy, 4, 0.4);
  EXPECT_NEAR(jct(ring + "--fault straggler:rank=2,delay=1ms") - healthy, 6e-3, 0.3e-3);
  for (const auto& [fault, cause] : {std::pair{"loss:rank=2,percent=1", "packet_loss"},
                                     {"slow-receiver:rank=2,rate=100G", "slow_receiver"},
                                     {"clock-skew:rank=2,offset=5ms", "clock_skew"},
                                     {"link-down:rank=2,from=1ms,until=2ms", "link_down"},
                                     {"flap:rank=2,period=1ms,down=100us", "link_down"}}) {
    const Json findings = simulate(ring + "--fault " + fault)["findings"];
    ASSERT_THAT(findings, Not(IsEmpty())) << fault;
    EXPECT_EQ(findings[0]["cause"], cause);
    EXPECT_EQ(findings[0]["rank"], 2);
  }
}

TEST_F(Simulated, FailsWithItsTracesWhenTheJobStops) {
  for (const char* fault :
       {"hang:rank=2,iteration=3", "link-down:rank=2", "stalled-receiver:rank=2"}) {
    const Finished done = attempt(ring + "--fault " + fault);
    EXPECT_EQ(done.status, 1);
    const Json report = Json::parse(done.out);
    EXPECT_EQ(report["complete"], false);
    EXPECT_EQ(report["findings"][0]["rank"], 2) << fault;
  }
}

TEST_F(Simulated, RefusesWithTheCauseAndWritesNothing) {
  for (const auto& [job, topology, cause] : std::initializer_list<std::array<std::string, 3>>{
           {ring, "leaves = 1\nranks-per-leaf = 4\nspines = 1", "8 ranks need 2"},
           {"allreduce --np 1024 --size 8G", small, "hours"},
           {"alltoall --np 16384 --size 1G", small, "Shrink it"},
           {"throughput --np 8 --duration 1h", small, "Shrink it"},
           {ring + "--fault ecn-off:leaf=2", small, "the leaves are 0 to 1"},
           {ring + "--fault cyclic-dependency", small, "three leaves"},
           {ring + "--fault slow-link:rank=1,rate=800G", small, "Give a lower rate"},
           {ring + "--fault ecn-off", std::string{small} + "link = 'infiniband'", "has credits"},
           {ring, std::string{small} + "ecn-min = '1M'", "together"}}) {
    const Finished done = attempt(job, topology);
    EXPECT_EQ(done.status, 2) << job;
    EXPECT_THAT(done.err, HasSubstr(cause));
    EXPECT_FALSE(std::filesystem::exists(out));
  }
}

TEST_F(Programs, TheLabSendsSwitchFaultsToTheSimulator) {
  const Finished done = run(run_command(words("allreduce --np 2 --lab 1G --fault ecn-off")));
  EXPECT_EQ(done.status, 2);
  EXPECT_THAT(done.err, HasSubstr("simulate"));
}

}  // namespace
}  // namespace fabscope::testing
