// The workloads of real jobs, run on the host backend.
#include <csignal>

#include "tests/jobs/support.h"
#include "tests/support/small_models.h"

namespace fabscope::testing {
namespace {

class JobRuns : public Jobs {
 protected:
  /// Expects right data, and the plan's bytes between every two ranks, in the report and in the
  /// traces.
  Json run_as_planned(const std::string& line, int ranks) {
    const std::string whole = line + " --np " + std::to_string(ranks);
    Json report = run_job(arguments(whole));
    const auto plan = all_traffic(planned(whole));
    auto recorded = all_traffic(report);
    std::vector<std::int64_t> sent(ranks);
    for (const auto& [name, entry] : recorded) {
      for (int rank = 0; rank < ranks; ++rank)
        sent[rank] += entry["sent_bytes"][rank].get<std::int64_t>();
    }
    for (int rank = 0; rank < ranks; ++rank) {
      for (const std::int64_t bytes : bytes_per_iteration(rank, 0)) sent[rank] -= bytes;
    }
    EXPECT_THAT(sent, Each(0));
    expect_traces_to_balance(ranks);
    if (line.starts_with("serving"))
      std::erase_if(recorded, [](const auto& entry) { return entry.first.ends_with(" ep"); });
    EXPECT_EQ(recorded, plan) << line;
    EXPECT_EQ(wrong(report), 0) << line;
    return report;
  }

  /// Null if nothing was checked.
  static Json wrong(const Json& report) {
    Json sum;
    for (const Json& row : report["collectives"]) {
      if (!row["wrong"].is_null())
        sum = row["wrong"].get<int>() + (sum.is_null() ? 0 : sum.get<int>());
    }
    return sum;
  }

  void expect_replay_to_match(const Json& first, int ranks) {
    std::filesystem::remove_all(scratch.path() / "first");
    std::filesystem::rename(out, scratch.path() / "first");
    EXPECT_EQ(all_traffic(run_as_planned("replay --trace SCRATCH/first", ranks)),
              all_traffic(first));
  }
};

TEST_F(JobRuns, TrainingAndItsReplay) {
  const std::string line = "training --model MOE --iters 2 --context 32 --compute 5ms ";
  const Json report =
      run_as_planned(line +
                         "--tp 2 --pp 2 --ep 2 --zero 1 --bucket-size 100K --sequence-parallel "
                         "--schedule interleaved --micro-batches 2",
                     8);
  EXPECT_EQ(report["training"][0]["dimensions"].size(), 5);
  EXPECT_NEAR(report["training"][0]["step_time_s"]["mean"].get<double>() * 2,
              report["job"]["jct_s"], 1e-8);
  EXPECT_NEAR(report["training"][0]["pipeline_bubble"], 1.0 / 5, 1e-4);
  expect_replay_to_match(report, 8);
  run_as_planned(line + "--cp 2 --ep 2 --fsdp --scale 1/3", 4);
}

TEST_F(JobRuns, EachFrameworkSendsWhatItsPlanSays) {
  for (const char* options : framework_layouts) {
    run_as_planned(
        std::string{"training --model MOE --iters 1 -w 0 --context 16 --micro-batches 2 "} +
            options,
        4);
  }
}

TEST_F(JobRuns, MoeAndItsReplay) {
  const std::string line = "moe --experts 10 --top-k 3 --hidden 272 --tokens 20 --iters 18 ";
  expect_replay_to_match(
      run_as_planned(line + "--routing token-drop --dedup rank --compute 100us", 3), 3);
  run_as_planned(line + "--routing expert-choice --datatype fp8 --mode low-latency --ep 2", 4);
  run_as_planned(line + "--mode low-latency --pad", 2);
  run_as_planned(line + "--mode low-latency --overlap --compute 100us", 2);
  run_as_planned(line +
                     "--routing zipf --datatype fp8 --dedup node --node-size 2 --experts-per-rank "
                     "5,0,4,1 --redundant-experts 2",
                 4);
}

TEST_F(JobRuns, Serving) {
  const Json report = run_as_planned(
      "serving --model MOE --prefill 2 --decode-tp 2 --requests 12 --rate 500 --context 100 "
      "--output-tokens 5 --page-size 1K "
      "--decode-time 1ms --token-time 10us --prefixes 2 --prefix-cache 1000 --speculate 2",
      4);
  const Json& result = report["serving"][0];
  EXPECT_EQ(result["finished"], 12);
  double parts = 0;
  for (const char* part :
       {"ttft_queue_s", "ttft_prefill_s", "ttft_transfer_s", "ttft_decode_start_s"}) {
    EXPECT_GE(result[part]["p50"], 0);
    parts += result[part]["mean"].get<double>();
  }
  EXPECT_NEAR(parts, result["ttft_s"]["mean"], 1e-9);
  EXPECT_NEAR(
      result["kv_goodput_gbytes_per_s"].get<double>() * 1e9 * result["duration_s"].get<double>(),
      result["kv_bytes"], 1);
  EXPECT_GT(result["fabric_goodput_gbytes_per_s"], result["kv_goodput_gbytes_per_s"]);
  EXPECT_THAT(refused("replay --np 4 --trace SCRATCH/run"), HasSubstr("same --seed"));
}

TEST_F(JobRuns, ServingThatIsCutShortHasNoShareInsideTheSlo) {
  Process job{
      run_command(arguments("serving --model DENSE --np 2 --context 9 --output-tokens 1 "
                            "--decode-time 1ms --requests 20000 --rate 100 --slo-ttft 1h"))};
  eventually([&] { return job.err_so_far().find(" requests") != std::string::npos; });
  ::kill(job.pid(), SIGINT);
  const Json result = Json::parse(job.wait().out)["serving"][0];
  EXPECT_GT(result["finished"], 0);
  EXPECT_EQ(result["slo_share"], nullptr);
}

TEST_F(JobRuns, AMatrixAndAKvTransferAndTheirReplays) {
  write_file(scratch, "m.csv", "0,600K,5\n0,0,0\n7,1,0\n");
  run_as_planned("alltoall --iters 2 --matrix SCRATCH/m.csv", 3);
  write_file(scratch, "job.toml",
             "iters = 2\n[[phase]]\nworkload = 'alltoall'\nmatrix = 'm.csv'\n[[phase]]\nworkload = "
             "'kv-transfer'\nmodel = 'DENSE'\ncontext = 9\n");
  expect_replay_to_match(run_as_planned("SCRATCH/job.toml", 3), 3);
}

// In both, the shaper sets the times, at rates that a busy machine keeps up with.
TEST_F(JobRuns, LongInTheLabHalfTheRateDoublesTheTransferAndLeavesPrefill) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const auto at = [&](const std::string& rate) {
    return run_job(
        arguments("serving --model DENSE --np 2 --requests 1 --context 16384 --output-tokens 2 "
                  "--token-time 2us --lab " +
                  rate))["serving"][0];
  };
  const double fast = at("150M")["ttft_transfer_s"]["mean"];
  const Json halved = at("75M");
  EXPECT_NEAR(halved["ttft_transfer_s"]["mean"].get<double>() / fast, 2, 0.2);
  // Each layer begins as the one before ends, however busy the sending keeps the rank.
  const RawTrace trace{out, 0};
  const auto kinds = trace.texts("operations/kind");
  const auto starts = trace.numbers("operations/start_ns");
  std::vector<std::int64_t> lengths;
  for (std::size_t i = 0, first = 0; i < kinds.size(); ++i) {
    if (kinds[i] != "compute") continue;
    if (lengths.empty()) first = i;
    lengths.push_back(starts[i] - starts[first]);
  }
  ASSERT_EQ(lengths.size(), 16);  // The layers of two chunks.
  EXPECT_EQ(lengths.back(), 15 * 16'384 * 2'000 / 16);
  // Were prefill to wait for the link, it would take a second.
  EXPECT_LT(halved["ttft_prefill_s"]["mean"], 0.2);
}

TEST_F(JobRuns, InTheLabZipfShowsTheHotRank) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const auto with = [&](const std::string& routing) {
    return run_job(
        arguments("moe --np 4 --experts 16 --top-k 1 --hidden 4096 --tokens 256 --iters 2 --warmup "
                  "0 --check 0 --lab 100M --routing " +
                  routing));
  };
  const Json even = with("uniform"), skewed = with("zipf --skew 2");
  const Json received = traffic(skewed, "dispatch", "ep")["received_bytes"];
  EXPECT_GT(received[0], 5 * received[1].get<double>());
  EXPECT_EQ(skewed["moe"][0]["hot_rank"], 0);
  EXPECT_GT(skewed["moe"][0]["dispatch"]["latency_s"]["p99"],
            2 * even["moe"][0]["dispatch"]["latency_s"]["p99"].get<double>());
}

}  // namespace
}  // namespace fabscope::testing
