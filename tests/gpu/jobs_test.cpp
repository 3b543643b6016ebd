// Results and bytes on the NCCL backend, and of a traced job. No failure prints a whole row, since
// the double's times are no figures.
#include <set>
#include <sstream>

#include "launch/process/mpirun.h"
#include "tests/gpu/machine.h"
#include "tests/support/expect.h"
#include "tests/support/fabric_job.h"
#include "tests/support/process.h"
#include "tests/support/small_models.h"
#include "workloads/job/registry.h"

namespace fabscope::gpu_test {
namespace {

using std::to_string;
using testing::join;

double algo_factor(const std::string& collective, double n) {
  if (collective == "allreduce") return 2 * (n - 1) / n;
  const bool shares =
      collective == "allgather" || collective == "reducescatter" || collective == "alltoall";
  return shares ? (n - 1) / n : 1;
}

/// S_fabric over S on a flat ring, as a mean over the ranks.
double fabric_factor(const std::string& collective, double n) {
  if (collective == "broadcast") return (n - 1) / n;  // The last rank passes nothing on.
  if (collective == "kv-transfer") return 0.5;        // The decoding half only receives.
  return algo_factor(collective, n);
}

std::string label(const Json& row) {
  return Json::array({row.at("collective"), row.at("group"), row.at("size_bytes"),
                      row.at("datatype"), row.at("op")})
      .dump();
}

void expect_formulas(const Json& row) {
  SCOPED_TRACE(label(row));
  const std::string collective = row.at("collective");
  const double size = row.at("size_bytes"), n = machine().ranks;
  EXPECT_EQ(row.at("ranks"), machine().ranks);
  ASSERT_TRUE(row.at("fabric_bytes_per_rank").is_number());
  EXPECT_NEAR(row.at("fabric_bytes_per_rank"), size * fabric_factor(collective, n), 0.01);
  ASSERT_TRUE(row.at("busbw_gbytes_per_s").is_number());
  const double busbw = row.at("busbw_gbytes_per_s"), time = row.at("time_s").at("mean");
  EXPECT_NEAR(busbw * 1e9 * time / size, algo_factor(collective, n), 1e-6);
}

std::int64_t size_factor() { return machine().shares_gpus() ? 101 : 243; }

/// Sizes that divide among the ranks, but fill no whole line of LL128.
std::vector<std::int64_t> sizes() {
  const std::int64_t minimum = 16 * 17 * machine().ranks;
  if (machine().on_double) return {minimum, minimum * size_factor()};
  return {minimum, minimum * size_factor(), minimum * size_factor() * size_factor()};
}

/// A workload file with all that is built in, and the rows that it must give.
struct EveryWorkload {
  EveryWorkload() {
    for (const char* name :
         {"allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "sendrecv"}) {
      text.append("[[phase]]\nworkload = '").append(name).append("'\nstepfactor = ");
      text.append(to_string(size_factor())).append("\n");
      text.append("minbytes = ").append(to_string(sizes().front()));
      text.append("\nmaxbytes = ").append(to_string(sizes().back())).append("\n");
      for (const std::int64_t size : sizes()) rows.emplace(name, size);
    }
    const int context = machine().on_double ? 3 : machine().shares_gpus() ? 64 : 256;
    const auto model =
        testing::write_file(folder, "config.json",
                            R"({"model_type": "llama", "num_hidden_layers": 4, "hidden_size": 4096,
        "num_attention_heads": 32, "num_key_value_heads": 8})");
    text += "[[phase]]\nworkload = 'kv-transfer'\ncompute = '1ms'\nmodel = '" + model +
            "'\ncontext = " + to_string(context) + "\n";
    rows.emplace("kv-transfer", 2 * 4 * 8 * 128 * context * 2);  // S_KV, in bfloat16.
  }

  /// Runs it, and expects each row once, with the right data.
  [[nodiscard]] Json run(const std::string& protocol, Layout layout) const {
    // Over a socket a GPU can read half a line of LL128. Ours refuses that, and NCCL's does not.
    const bool is_unsafe = protocol == "LL128" && machine().transport == "tcp";
    const bool checks = !is_unsafe || machine().on_double;
    const Json report =
        run_job({testing::write_file(folder, "job.toml", text), "--transport",
                 is_unsafe ? "native" : machine().transport, "--check", checks ? "1" : "0"},
                protocol, layout);
    std::multiset<std::pair<std::string, std::int64_t>> found;
    for (const Json& row : report.at("collectives")) {
      found.emplace(row.at("collective"), row.at("size_bytes"));
      EXPECT_EQ(row.at("wrong"), checks ? Json(0) : Json()) << label(row);
      EXPECT_EQ(row.at("iterations"), 3) << label(row);
    }
    EXPECT_EQ(found, rows);
    EXPECT_EQ(report.at("setup").at("backend"), "nccl");
    return report.at("collectives");
  }

  ScratchFolder folder;
  std::string text = "iters = 3\n";
  std::multiset<std::pair<std::string, std::int64_t>> rows;
};

class Protocol : public ::testing::TestWithParam<std::string> {};

TEST_P(Protocol, CarriesEveryWorkloadWithTheFormulasBytes) {
  for (const Json& row : EveryWorkload{}.run(GetParam(), Layout::host_per_rank)) {
    expect_formulas(row);
    if (row.at("collective") == "allreduce") {
      EXPECT_STRCASEEQ(row.at("protocol").get<std::string>().c_str(), GetParam().c_str());
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Nccl, Protocol, ::testing::Values("Simple", "LL", "LL128"),
                         [](const auto& test) { return test.param; });

TEST(Workloads, ThatTestTheFabricHaveRightDataAndCompleteTheList) {
  const int ranks = machine().on_double ? 2 : machine().ranks;  // The double's threads spin.
  const ScratchFolder folder;
  const Json report =
      run_job({testing::write_file(folder, "job.toml", testing::every_fabric_workload(ranks)),
               "--transport", machine().transport},
              "Simple", Layout::host_per_rank, ranks);
  for (const Json& row : report.at("collectives")) EXPECT_EQ(row.at("wrong"), 0) << label(row);

  std::set<std::string> tested{"training", "moe", "serving", "replay"};
  for (const Json& result : report.at("fabric")) tested.insert(result.at("workload"));
  for (const auto& row : EveryWorkload{}.rows) tested.insert(row.first);
  std::istringstream built_in{workload_names()};
  for (std::string name; std::getline(built_in >> std::ws, name, ',');) {
    EXPECT_THAT(tested, ::testing::Contains(name));
  }
}

TEST(Workloads, PutNoBytesOnTheFabricInsideOneHost) {
  if (machine().gpus < 2) GTEST_SKIP() << "this needs two GPUs";
  for (const Json& row : EveryWorkload{}.run("Simple", Layout::one_host)) {
    EXPECT_EQ(row.at("fabric_bytes_per_rank"), 0) << label(row);
  }
}

TEST(Workloads, ReplayAsAGraph) {
  const Json report = run_job({"allreduce", "--size", to_string(sizes()[1]), "-n", "2", "-G", "3",
                               "--transport", machine().transport},
                              "Simple");
  ASSERT_EQ(report.at("collectives").size(), 1);
  const Json& row = report.at("collectives")[0];
  EXPECT_EQ(row.at("wrong"), 0);
  EXPECT_EQ(row.at("iterations"), 6);
  expect_formulas(row);
}

/// Runs a workload file, and expects right data and the plan's bytes between every two ranks. The
/// host backend is held to the same plan, so both have the same routing and requests.
Json expect_as_planned(const std::string& text) {
  const ScratchFolder folder;
  testing::write_file(folder, "moe.json", testing::small_moe);
  const std::string file = testing::write_file(folder, "job.toml", text);
  Json report = run_job({file, "--transport", machine().transport}, "Simple");
  const Json plan =
      Json::parse(fabscope({"plan", file, "--json", "--backend=host", "--ranks-per-host=1", "--np",
                            to_string(machine().ranks)}));
  for (const Json& entry : plan.at("traffic"))
    EXPECT_THAT(report.at("traffic"), ::testing::Contains(entry));
  int checked = 0;
  for (const Json& row : report.at("collectives")) {
    checked += row.at("wrong") == 0;
    EXPECT_LE(row.at("wrong"), 0) << label(row);
  }
  EXPECT_GE(checked, plan.at("workloads").size());
  return report;
}

TEST(Workloads, OfRealJobsSendWhatTheirPlanSays) {
  const Json report = expect_as_planned(R"(
      model = "moe.json"
      [[phase]]
      workload = "training"
      pp = 2
      zero = 1
      schedule = "interleaved"
      micro-batches = 2
      context = 32
      iters = 2
      [[phase]]
      workload = "moe"
      routing = "zipf"
      dtype = "fp8"
      dedup = "rank"
      iters = 3
      [[phase]]
      workload = "serving"
      prefill-tp = )" + to_string(machine().ranks > 2 ? 2 : 1) +
                                        R"(
      decode-tp = )" + to_string(machine().ranks > 2 ? 2 : 1) +
                                        R"(
      requests = 4
      rate = 1000
      context = 50
      output-tokens = 2
      decode-time = "1ms"
      page-size = "1K")");
  EXPECT_EQ(report.at("serving").at(0).at("finished"), 4);
}

// The check's kernels are first launched while a stage's receive is running.
TEST(Workloads, CheckAPipelineWithShardedGradients) {
  expect_as_planned(
      "workload = 'training'\nmodel = 'moe.json'\npp = 2\nzero = 2\nmicro-batches = 2\ncontext = "
      "32\niters = 1\n");
}

TEST(Workloads, RunInGpuMemoryWithoutNccl) {
  if (!machine().on_double && machine().transport == "tcp") {
    GTEST_SKIP() << "only an RDMA NIC reaches GPU memory: give --transport verbs";
  }
  const ScratchFolder folder;
  testing::write_file(folder, "moe.json", testing::small_moe);
  const std::string file = testing::write_file(folder, "job.toml", R"(
      iters = 2
      [[phase]]
      workload = "allreduce"
      size = "300K"
      datatype = "bfloat16"
      op = "avg"
      [[phase]]
      workload = "moe"
      model = "moe.json"
      dtype = "fp8")");
  const Json report = run_job({file, "--backend", "host", "--memory", "gpu", "--share-gpus",
                               "--transport", machine().transport},
                              "Simple", Layout::one_host);
  EXPECT_EQ(report.at("setup").at("backend"), "host");
  EXPECT_FALSE(report.at("setup").at("gpu").is_null());
  int checked = 0;
  for (const Json& row : report.at("collectives")) {
    checked += row.at("wrong") == 0;
    EXPECT_LE(row.at("wrong"), 0) << label(row);
  }
  EXPECT_GE(checked, 2);
}

TEST(Workloads, SendTokensInAGraph) {
  expect_as_planned(R"(
      model = "moe.json"
      mode = "low-latency"
      dtype = "fp8"
      tokens = 16
      iters = 17
      [[phase]]
      workload = "moe"
      [[phase]]
      workload = "moe"
      pad = true)");
}

TEST(Workloads, OfEachFrameworkSendWhatTheirPlanSays) {
  std::string job =
      "model = 'moe.json'\nmodel-keys = 'num_hidden_layers=2'\ncontext = 16\niters = "
      "1\nmicro-batches = 2\n";
  for (const char* own :
       {"'megatron'\nep = 2\nzero = 1\nrouting = 'zipf'\noverlap = true", "'torchtitan'\ntp = 2",
        "'fsdp2'\ndp-replicate = 2", "'ddp'", "'deepspeed'\nzero = 3"}) {
    job.append("[[phase]]\nworkload = 'training'\nframework = ").append(own).append("\n");
  }
  expect_as_planned(job);
}

TEST(Kernels, GiveTheHostsBytes) {
  EXPECT_THAT(run_kernel_tests("-*KeepUpWithACopy"), ::testing::HasSubstr("[  PASSED  ] 5 tests"));
}

// Our kernels fill and check the buffers, with the arithmetic of the host backend.
TEST(Kernels, AgreeWithNcclInEveryTypeAndReduction) {
  const bool sums_only = machine().on_double;  // The double plays no other reduction.
  const Json report =
      run_job({"allreduce", "--size", to_string(sizes()[0]), "-n", "1", "-c", "2", "-d", "all",
               "-o", sums_only ? "sum" : "all", "--transport", machine().transport},
              "Simple");
  EXPECT_EQ(report.at("collectives").size(), sums_only ? 10 : 50);
  for (const Json& row : report.at("collectives")) EXPECT_EQ(row.at("wrong"), 0) << label(row);
}

using Counts = std::map<std::tuple<std::string, std::string, std::int64_t>, std::int64_t>;

/// How often the job's rank 0 says that it issued each collective, on each group and of each size.
Counts issued(const std::filesystem::path& log) {
  Counts counts;
  std::ifstream lines{log / "rank-0.jsonl"};
  for (std::string text; std::getline(lines, text);) {
    const Json line = Json::parse(text);
    ++counts[{line.at("kind"), line.at("communicator"), line.at("bytes")}];
  }
  return counts;
}

void expect_trace_to_match_job(const Command& options, const std::string& transport) {
  const ScratchFolder scratch;
  const std::string out = scratch.path() / "run";
  fabscope(join(
      {{"trace", "--out", out},
       options,
       {"--", "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"},
       {"--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"},
       {"-np", to_string(machine().ranks), "sh", "-c",
        R"(exec env NCCL_HOSTID="host-$OMPI_COMM_WORLD_RANK" "$@")", "sh"},
       variables("Simple"),
       {"CUDA_DEVICE_MAX_CONNECTIONS=8"},  // CUDA's default, which the job does not raise.
       {sibling_program("fabscope-test-nccl-job"), "--log", scratch.path(), "--iterations", "3",
        "--bytes", machine().on_double ? "48K" : "48K,12M", "allreduce", "allgather",
        "reducescatter", "broadcast", "overlap"}}));
  const Json report = Json::parse(fabscope({"analyze", "--json", out}));
  EXPECT_EQ(report.at("complete"), true);
  EXPECT_EQ(report.at("setup").at("transport"), transport);
  Counts traced;
  for (const Json& row : report.at("collectives")) {
    traced[{row.at("collective"), row.at("group"), row.at("size_bytes")}] +=
        row.at("iterations").get<std::int64_t>();
    expect_formulas(row);
  }
  EXPECT_FALSE(traced.empty());
  EXPECT_EQ(traced, issued(scratch.path()));

  if (transport == "native") return;
  Counts replayed;
  const Json again = expect_as_planned("workload = 'replay'\nwarmup = 0\ntrace = '" + out + "'\n");
  for (const Json& row : again.at("collectives")) {
    replayed[{row.at("collective"), row.at("group"), row.at("size_bytes")}] +=
        row.at("iterations").get<std::int64_t>();
  }
  EXPECT_EQ(replayed, traced);
}

TEST(Trace, MatchesAPlainJobOnNcclsTransport) {
  expect_trace_to_match_job({"--transport", "native"}, "native");
}

TEST(Trace, MatchesAPlainJobOnOurTransport) {
  expect_trace_to_match_job({"--transport", machine().transport}, machine().transport);
}

}  // namespace
}  // namespace fabscope::gpu_test
