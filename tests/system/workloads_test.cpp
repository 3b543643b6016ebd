// Whole jobs, on each backend and transport that can run here.
#include <numeric>

#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

class Ranks : public Programs, public ::testing::WithParamInterface<int> {};

INSTANTIATE_TEST_SUITE_P(Count, Ranks, ::testing::Values(2, 3, 4, 5, 8),
                         ::testing::PrintToStringParamName());

TEST_P(Ranks, MoveRightDataAtSizesThatDoNotDivide) {
  // 44, 2948, 197516 and 13233572 bytes.
  const Command job{every_workload(scratch, "14M"), "--np", std::to_string(GetParam())};
  const Json report = run_job(job);
  EXPECT_EQ(report["collectives"].size(), 6 * 4 + 1);
  expect_to_follow_plan(report, job);
  expect_traces_to_balance(GetParam());
}

using HostBackend = Programs;

TEST_F(HostBackend, ReducesEveryTypeInEveryWay) {
  const Command job = words("allreduce --np 3 --size 70001 -d all -o all -n 1 -c 2");
  expect_to_follow_plan(run_job(job), job);
}

TEST_F(HostBackend, ReportsWhatItsTracesHold) {
  const Json report =
      run_job(words("allreduce --np 4 --size 8M -n 7 -w 2 --compute 3ms --line-rate 10G"));
  const Json& row = report["collectives"][0];
  EXPECT_EQ(report["setup"]["backend"], "host");
  EXPECT_EQ(report["setup"]["timestamp_source"], "software");
  EXPECT_EQ(report["setup"]["binding"].size(), 4);
  EXPECT_EQ(row["observation_point"], "endpoint");
  EXPECT_EQ(row["fabric_bytes_per_rank"], 12'582'912);
  EXPECT_EQ(bytes_per_iteration(3, 0), std::vector<std::int64_t>(7, 12'582'912));

  std::vector<std::int64_t> slowest(7);
  std::int64_t first = INT64_MAX, last = 0;
  for (int rank = 0; rank < 4; ++rank) {
    const RawTrace trace{out, rank};
    const auto kind = trace.texts("operations/kind");
    const auto phase = trace.numbers("operations/phase"), warmup = trace.numbers("phases/warmup"),
               iteration = trace.numbers("phases/iteration"),
               start = trace.numbers("operations/start_ns"),
               end = trace.numbers("operations/end_ns");
    for (std::size_t i = 0; i < kind.size(); ++i) {
      if (warmup[phase[i]]) continue;
      first = std::min(first, start[i]);
      last = std::max(last, end[i]);
      std::int64_t& time = slowest.at(iteration[phase[i]]);
      if (kind[i] == "allreduce") time = std::max(time, end[i] - start[i]);
      EXPECT_GE(end[i] - start[i], kind[i] == "compute" ? 3'000'000 : 0);
    }
  }
  std::ranges::sort(slowest);
  const auto seconds = [](std::int64_t ns) { return static_cast<double>(ns) / 1e9; };
  const double mean = seconds(std::reduce(slowest.begin(), slowest.end())) / 7;
  EXPECT_NEAR(row["time_s"]["p50"], seconds(slowest[3]), 1e-12);
  EXPECT_NEAR(row["busbw_gbytes_per_s"], 8'388'608 * 1.5 / mean / 1e9, 1e-9);
  EXPECT_NEAR(report["job"]["jct_s"], seconds(last - first), 1e-12);
  EXPECT_NEAR(report["job"]["roofline_jct_s"], 7 * (0.003 + 8 * 12'582'912 / 10e9), 1e-12);
}

TEST_F(HostBackend, MovesExactlyTheKvCachePerRequest) {
  constexpr std::int64_t s_kv = 2LL * 32 * 8 * 128 * 512 * 2;
  const Json report =
      run_job({"kv-transfer", "--np", "2", "--model", llama, "--context", "512", "-n", "3"});
  EXPECT_THAT(bytes_per_iteration(0, 0), ElementsAre(s_kv, s_kv, s_kv));
  EXPECT_THAT(bytes_per_iteration(1, 1), ElementsAre(s_kv, s_kv, s_kv));
  EXPECT_THAT(bytes_per_iteration(1, 0), IsEmpty());
  EXPECT_EQ(report["collectives"][0]["size_bytes"], s_kv);
  EXPECT_EQ(report["collectives"][0]["fabric_bytes_per_rank_max"], s_kv);
  EXPECT_EQ(report["workloads"][0]["model"]["kv_heads"], 8);
}

TEST_F(HostBackend, HasNoRooflineOnLoopbackUntilItIsGivenARate) {
  const Json report = run_job(words("sendrecv --np 2 --size 1MB -n 2 -c 0"));
  EXPECT_EQ(report["setup"]["line_rate_bits_per_s"], nullptr);
  EXPECT_EQ(report["job"]["jct_ratio"], nullptr);
  EXPECT_EQ(report["collectives"][0]["wrong"], nullptr);
  const Json later = Json::parse(fabscope({"analyze", out, "--line-rate", "8G", "--json"}).out);
  EXPECT_NEAR(later["job"]["roofline_jct_s"], 0.002, 1e-12);
}

TEST_F(HostBackend, AloneSaysThatNothingCrossedTheFabric) {
  const Json report = run_job(words("allreduce --np 1 --size 1M"));
  EXPECT_EQ(report["collectives"][0]["wrong"], 0);
  EXPECT_THAT(report["warnings"][0], HasSubstr("No bytes crossed"));
}

TEST_F(HostBackend, StripesOverSeveralSocketsAndFlushes) {
  const Command job{every_workload(scratch, "14M"), "--np", "3"};
  expect_to_follow_plan(run_job(job, words("-x FABSCOPE_TCP_SOCKETS=3 -x FABSCOPE_FORCE_FLUSH=1")),
                        job);
  EXPECT_THAT(RawTrace(out, 0).numbers("connections/lanes"), Each(3));
  expect_traces_to_balance(3);
}

TEST_F(HostBackend, TakesATreeForASmallAllReduceIfAsked) {
  const Command job = words("allreduce --np 7 -b 28 -e 112K -f 64 -n 20 -o avg");
  const Json report = run_job(job, words("-x FABSCOPE_HOST_ALGORITHM=tree"));
  expect_to_follow_plan(report, job);
  expect_traces_to_balance(7);
  EXPECT_EQ(report["collectives"][1]["algorithm"], "TREE");
  EXPECT_EQ(report["collectives"][1]["fabric_bytes_per_rank_max"], 3 * 28 * 64);
  EXPECT_EQ(report["collectives"][2]["algorithm"], "RING");

  std::filesystem::remove_all(out);
  const Finished refused = run(run_command(job, words("-x FABSCOPE_HOST_ALGORITHM=star")));
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("it takes ring or tree"));
}

TEST_F(HostBackend, KeepsExactBytesPastTheCapOnRecords) {
  const Json report =
      run_job(words("allreduce --np 2 --size 8 -n 3000"), words("-x FABSCOPE_MAX_TRANSFERS=64"));
  EXPECT_GT(report["capped_transfers"], 0);
  EXPECT_EQ(report["collectives"][0]["fabric_bytes_per_rank"], 8);
}

class Tour : public Programs, public ::testing::WithParamInterface<const char*> {};

INSTANTIATE_TEST_SUITE_P(Backend, Tour, ::testing::Values("host", "nccl"),
                         [](const auto& info) { return info.param; });

TEST_P(Tour, RunsTheWholeOfRank) {
  const bool on_nccl = GetParam() == std::string{"nccl"};
  // The tour has grouped sends, which NCCL 2.27 leaves unattributed.
  if (const auto why = on_nccl ? without_nccl(22800) : std::nullopt) GTEST_SKIP() << *why;
  const Finished done = run(join({mpirun(4),
                                  on_nccl ? on_cuda_double() : Command{},
                                  {program("fabscope-rank-tour"), GetParam(), out}}));
  ASSERT_EQ(done.status, 0) << done.err;
  const Json rows = Json::parse(fabscope({"analyze", out, "--json"}).out)["collectives"];
  ASSERT_EQ(rows.size(), 3);
  for (const Json& row : rows) {
    EXPECT_EQ(row["wrong"], 0);
    EXPECT_EQ(row["fabric_bytes_per_rank"], row["group"] == "world" ? 450'000 : 100'000);
  }
  EXPECT_EQ(rows[2]["size_bytes"], 900'000);
  expect_traces_to_balance(4);
}

/// The installed NCCL library, over the CUDA test double.
class RealNccl : public Programs {
 protected:
  void SetUp() override {
    if (const auto why = without_nccl()) GTEST_SKIP() << *why;
  }

  Json run_on_nccl(const Command& job, const Command& for_mpirun = {}) {
    Json report = run_job(join({job, {"--backend", "nccl"}}), join({on_cuda_double(), for_mpirun}));
    EXPECT_EQ(report["setup"]["library"], "NCCL");
    return report;
  }
};

TEST_F(RealNccl, CarriesACheckedAllReduceWithEachTransferUnderItsOperation) {
  // The host enqueues each size's iterations before the proxy has moved the first.
  const Command job = words("allreduce --np 2 -b 4K -e 16M -f 64 -n 6");
  expect_to_follow_plan(run_on_nccl(job), job);
  expect_traces_to_balance(2);
  for (const int rank : {0, 1}) {
    const RawTrace trace{out, rank};
    const auto kind = trace.texts("operations/kind");
    const auto size = trace.numbers("operations/size_bytes"),
               sequence = trace.numbers("operations/sequence");
    std::vector<std::int64_t> sent(kind.size());
    for (const auto& transfer : trace.transfers()) {
      if (transfer.direction == 0) sent.at(transfer.operation) += transfer.bytes;
    }
    std::int64_t allreduces = 0;
    for (std::size_t i = 0; i < kind.size(); ++i) {
      EXPECT_EQ(sent[i], kind[i] == "allreduce" ? size[i] : 0);
      // NCCL's own count of its AllReduces, which only its profiler events can have told us.
      EXPECT_EQ(sequence[i], sent[i] > 0 ? allreduces++ : -1);
    }
    EXPECT_EQ(allreduces, 3 * 7);
  }
}

TEST_F(RealNccl, CarriesCheckedGroupedSendsAndReceives) {
  const Json report = run_on_nccl(words("alltoall --np 3 -b 3K -e 3M -f 1024 -n 2"));
  ASSERT_EQ(report["collectives"].size(), 2);
  for (const Json& row : report["collectives"]) {
    EXPECT_EQ(row["wrong"], 0);
    // NCCL 2.27 gives some of them no operation, and then no figure may pass for the whole.
    if (report["unattributed_bytes"] > 0 && without_nccl(22800)) {
      EXPECT_EQ(row["fabric_bytes_per_rank"], nullptr);
    } else {
      EXPECT_EQ(row["fabric_bytes_per_rank"], row["size_bytes"].get<int>() / 3 * 2);
    }
  }
}

TEST_F(RealNccl, RunsOnItsOwnTransportAndWithoutRecordingTransfers) {
  const Command job = words("allreduce --np 3 -b 1200 -e 1200K -f 1024 -n 2");
  const Json native = run_on_nccl(join({job, words("--transport native --share-gpus")}),
                                  words("-x NCCL_PROTO=LL128"));
  EXPECT_EQ(native["setup"]["transport"], "native");
  expect_to_follow_plan(native, job);
  expect_traces_to_balance(3);
  const Json bare = run_on_nccl(join({job, words("--record operations")}));
  EXPECT_GT(bare["collectives"][0]["busbw_gbytes_per_s"], 0);
  EXPECT_EQ(bare["collectives"][0]["fabric_bytes_per_rank"], nullptr);
  EXPECT_THAT(RawTrace(out, 0).transfers(), IsEmpty());
}

TEST_F(RealNccl, RunsEveryWorkload) {
  if (const auto why = without_nccl(22800)) GTEST_SKIP() << *why;
  const Command job{every_workload(scratch, "14M"), "--np", "3"};
  expect_to_follow_plan(run_on_nccl(job), job);
  expect_traces_to_balance(3);
}

TEST_F(RealNccl, GivesEachReplayOfAGraphItsOwnTransfers) {
  if (const auto why = without_nccl(22800)) GTEST_SKIP() << *why;
  for (const char* workload : {"allreduce", "alltoall"}) {
    const Command job = join({{workload}, words("--np 2 --size 2M -n 3 -G 2 --compute 1ms -c 2")});
    expect_to_follow_plan(run_on_nccl(job), job);
    EXPECT_EQ(bytes_per_iteration(0, 0),
              std::vector<std::int64_t>(6, job[0] == "allreduce" ? 2 << 20 : 1 << 20));
  }
}

TEST_F(RealNccl, ReadsOurDevicesPropertiesAsWeGaveThem) {
  const std::string dump = scratch.path() / "topology.xml";
  run_on_nccl(words("allreduce --np 2 --size 1K -n 1"), {"-x", "NCCL_TOPO_DUMP_FILE=" + dump});
  EXPECT_THAT(read_file(dump),
              AllOf(HasSubstr("<net name=\"lo\""), HasSubstr("speed=\"10000\""),
                    HasSubstr("maxconn=\"65536\""), HasSubstr("gdr=\"0\""), HasSubstr("dev=\"0\""),
                    HasSubstr("port=\"0\""), HasSubstr("guid=\"0x0\"")));
}

TEST_F(RealNccl, FailsTheRunOnWrongData) {
  const Finished done =
      run(run_command(words("allreduce --np 2 --size 1K --backend nccl"),
                      join({on_cuda_double(), {"-x", "CUDA_DOUBLE_CORRUPTS=1"}})));
  EXPECT_EQ(done.status, 1);
  EXPECT_GT(Json::parse(done.out)["collectives"][0]["wrong"], 0);
  EXPECT_EQ(fabscope({"analyze", out}).status, 1);
}

}  // namespace
}  // namespace fabscope::testing
