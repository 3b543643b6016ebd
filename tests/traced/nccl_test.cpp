// `fabscope trace` round a program that knows nothing of us, under real NCCL on the CUDA double.
#include <csignal>
#include <deque>
#include <regex>
#include <set>
#include <sstream>
#include <thread>

#include "tests/cuda_double/launch.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using cuda_double::Cluster;
using cuda_double::Links;
using cuda_double::Protocol;
using ::testing::SizeIs;

int nccl_version() { return cuda_double::chosen_nccl().version; }

/// One rank's operations and transfers, joined by hand.
struct Joined {
  Joined(const fs::path& folder, int rank) : raw{folder, rank} {}

  RawTrace raw;
  std::vector<std::string> kind = raw.texts("operations/kind"),
                           group = raw.texts("operations/group");
  std::vector<std::int64_t> size = raw.numbers("operations/size_bytes"),
                            sequence = raw.numbers("operations/sequence"),
                            member = raw.numbers("operations/member"),
                            peer = raw.numbers("operations/peer");

  /// The same on every rank that takes part.
  [[nodiscard]] std::string identity(std::int64_t id) const {
    std::string name =
        group.at(id) + " " + std::to_string(sequence[id]) + " " + std::to_string(size[id]) + " ";
    if (kind[id] == "send")
      return name + std::to_string(member[id]) + ">" + std::to_string(peer[id]);
    if (kind[id] == "recv")
      return name + std::to_string(peer[id]) + ">" + std::to_string(member[id]);
    return name + kind[id];
  }
};

class TracedNccl : public Programs {
 protected:
  void SetUp() override {
    if (const auto why = without_nccl(22700)) GTEST_SKIP() << *why;
  }

  [[nodiscard]] Command job(const std::string& arguments) const {
    return join({{program("fabscope-test-nccl-job"), "--log", scratch.path()}, words(arguments)});
  }
  [[nodiscard]] Command tracer(const std::string& flags) const {
    return join(
        {{"env"}, variables, {program("fabscope"), "trace", "--out", out}, words(flags + " --")});
  }
  [[nodiscard]] Command command(const std::string& flags, const std::string& arguments) const {
    return join({tracer(flags), cuda_double::mpirun(cluster), job(arguments)});
  }

  Json analyze() {
    const Finished done = fabscope({"analyze", out, "--json"});
    if (done.status != 0) throw std::runtime_error{done.err + done.out};
    return Json::parse(done.out);
  }

  Json trace(const std::string& flags, const std::string& arguments) {
    fs::remove_all(out);
    last = run(command(flags, arguments));
    if (last.status != 0) throw std::runtime_error{last.err + last.out};
    EXPECT_FALSE(fs::exists(out / "spool"));
    Json report = analyze();
    EXPECT_EQ(report["complete"], true);
    return report;
  }

  /// Each rank's trace has the operations that its job logged, and no others.
  void expect_the_jobs_operations() const {
    for (int rank = 0; rank < cluster.ranks(); ++rank) {
      std::multiset<std::tuple<std::string, std::string, std::int64_t>> logged, traced;
      std::istringstream log{
          read_file(scratch.path() / ("rank-" + std::to_string(rank) + ".jsonl"))};
      for (std::string text; std::getline(log, text);) {
        const Json line = Json::parse(text);
        logged.emplace(line["communicator"], line["kind"], line["bytes"]);
      }
      const Joined own{out, rank};
      for (std::size_t id = 0; id < own.kind.size(); ++id)
        traced.emplace(own.group[id], own.kind[id], own.size[id]);
      EXPECT_EQ(traced, logged) << "rank " << rank;
    }
  }

  /// What one rank sent another for an operation on a channel, that one received for the same.
  /// Returns how many transfers were sent by a rank other than their origin.
  int expect_both_ends_to_agree() const {
    std::deque<Joined> ranks;
    for (int rank = 0; rank < cluster.ranks(); ++rank) ranks.emplace_back(out, rank);
    std::array<
        std::map<std::tuple<std::string, std::int64_t, std::int64_t>, std::vector<std::int64_t>>, 2>
        sizes;
    int relayed = 0;
    for (int rank = 0; rank < cluster.ranks(); ++rank) {
      const auto channels = ranks[rank].raw.numbers("transfers/channel");
      for (std::size_t i = 0; const RawTrace::Transfer& transfer : ranks[rank].raw.transfers()) {
        relayed += transfer.origin != rank;
        EXPECT_NE(transfer.peer / cluster.gpus_per_host, rank / cluster.gpus_per_host);
        sizes
            .at(transfer.direction)[{ranks.at(transfer.origin).identity(transfer.operation),
                                     transfer.direction == 0 ? transfer.peer : rank, channels[i++]}]
            .push_back(transfer.bytes);
      }
    }
    EXPECT_THAT(sizes[0], Not(IsEmpty()));
    EXPECT_EQ(sizes[0], sizes[1]);
    return relayed;
  }

  /// A ring enters each host once, so its ranks together send S x algo_factor for each host.
  void expect_the_formula(const Json& report) const {
    EXPECT_EQ(report["unattributed_bytes"], 0);
    EXPECT_THAT(report["collectives"], Not(IsEmpty()));
    for (const Json& row : report["collectives"]) {
      if (row["collective"] == "sendrecv") continue;
      const double n = row["ranks"], size = row["size_bytes"];
      const double factor = row["collective"] == "allreduce" ? 2 * (n - 1) / n : (n - 1) / n;
      const double edges =
          row["collective"] == "broadcast" ? (cluster.hosts - 1) / factor : cluster.hosts;
      EXPECT_NEAR(row["fabric_bytes_per_rank"].get<double>(), edges * factor * size / n, 0.2)
          << row;
      // NCCL reports no kernel that starts and ends between its proxy's two looks at it. A root's
      // can, since it waits for no receive, and that call is then timed by its transfers.
      if (row["collective"] == "broadcast" && row["timed_by"] == "transfers") continue;
      EXPECT_EQ(row["timed_by"], report["sample"] == 1 ? "kernel" : "transfers") << row;
    }
  }

  Cluster cluster;
  Command variables;
  Finished last;
};

class TracedNcclOn : public TracedNccl, public ::testing::WithParamInterface<std::string> {
 protected:
  /// For wrap, the job has a net plugin, and `trace` is given no flag.
  std::string flags() {
    if (GetParam() != "wrap") return GetParam() == "native" ? "" : "--transport " + GetParam();
    fs::copy_file(FABSCOPE_PLUGIN_PATH, scratch.path() / "libnccl-net-copy.so",
                  fs::copy_options::skip_existing);
    variables = {"NCCL_NET_PLUGIN=" + (scratch.path() / "libnccl-net-copy.so").string(),
                 "NCCL_IB_DISABLE=1"};
    return "";
  }
};

INSTANTIATE_TEST_SUITE_P(Transport, TracedNcclOn, ::testing::Values("native", "tcp", "wrap"),
                         [](const auto& info) { return info.param; });

TEST_P(TracedNcclOn, EveryCollectiveGetsItsBusBwAndItsBytes) {
  cluster.hosts = 3;
  const Json report =
      trace(flags(), "--bytes 1200,3M --iterations 3 allreduce allgather reducescatter broadcast");
  EXPECT_EQ(report["setup"]["transport"], GetParam());
  EXPECT_EQ(report["setup"]["library"], "NCCL");
  EXPECT_EQ(report["job"]["jct_s"], nullptr);
  std::map<Json, int> calls;
  std::set<Json> by_kernel;
  for (const Json& row : report["collectives"]) {
    const Json kind{row["collective"], row["size_bytes"]};
    calls[kind] += row["iterations"].get<int>();
    if (row["timed_by"] == "kernel") by_kernel.insert(kind);
    const bool reduces = row["collective"] == "allreduce" || row["collective"] == "reducescatter";
    EXPECT_EQ(row["datatype"], reduces ? "float" : "bytes");
    const double expected = row["size_bytes"].get<double>() * row["algo_factor"].get<double>() /
                            row["time_s"]["mean"].get<double>() / 1e9;
    EXPECT_DOUBLE_EQ(row["busbw_gbytes_per_s"], expected);
  }
  EXPECT_EQ(by_kernel.size(), 8);
  for (const auto& [kind, count] : calls) EXPECT_EQ(count, 3) << kind;
  expect_the_formula(report);
  expect_the_jobs_operations();
  expect_both_ends_to_agree();
  // A kernel cannot end before its last receive, nor send before it has begun.
  const RawTrace raw{out, 1};
  const auto starts = raw.numbers("operations/start_ns"), ends = raw.numbers("operations/end_ns");
  for (const RawTrace::Transfer& transfer : raw.transfers()) {
    if (transfer.bytes == 0) continue;
    EXPECT_LE(starts.at(transfer.operation) - 1'000'000,
              transfer.direction ? INT64_MAX : transfer.ready_ns);
    EXPECT_GE(ends.at(transfer.operation) + 1000, transfer.direction ? transfer.completed_ns : 0);
  }
}

TEST_P(TracedNcclOn, TwoCommunicatorsWithPxnLlAndGraphsHaveNoTransferMisplaced) {
  cluster = {2, 2, Protocol::ll, Links::pxn};
  const Json report = trace(flags(), "--bytes 1008,96K --iterations 3 overlap graph:overlap");
  EXPECT_THAT(report["collectives"], SizeIs(8));
  for (const Json& row : report["collectives"]) {
    EXPECT_EQ(row["iterations"], 6);
    EXPECT_EQ(row["protocol"], "LL");
  }
  expect_the_formula(report);
  expect_the_jobs_operations();
  EXPECT_GT(expect_both_ends_to_agree(), 0);
}

TEST_P(TracedNcclOn, GroupedMessagesAreAttributedOrCountedAsNot) {
  cluster = {2, 2, Protocol::ll, Links::pxn};
  const Json report =
      trace(flags(), "--bytes 1700 --iterations 3 --skip-self alltoall graph:alltoall");
  expect_the_jobs_operations();
  ASSERT_FALSE(report["collectives"].empty());
  if (nccl_version() < 22800) {
    for (const Json& row : report["collectives"]) EXPECT_EQ(row["fabric_bytes_per_rank"], nullptr);
    return;
  }
  EXPECT_GT(expect_both_ends_to_agree(), 0);
  double sent = 0, expected = 0;
  for (const Json& row : report["collectives"]) {
    sent += row["fabric_bytes_per_rank"].get<double>() * row["iterations"].get<double>();
  }
  for (int pair = 0; pair < 16; ++pair)
    expected += pair / 8 != pair % 4 / 2 ? 6 * (1700 + 100 * pair) : 0;
  EXPECT_NEAR(sent, expected, 1e-6);
  EXPECT_THAT(RawTrace(out, 0).texts("operations/protocol"), Contains("LL"));
}

TEST_F(TracedNccl, KeepsThePaddingOfLl128AndOfTreesOutOfSFabric) {
  cluster = {2, 2, Protocol::ll128, Links::nvlink};
  expect_the_formula(trace("", "--bytes 496,1000016 allreduce allgather"));
  cluster = {3, 1, Protocol::ll128, Links::pci, cuda_double::Algorithm::tree};
  // Each of a tree's two edges carries S up and S down.
  const Json on_a_tree = trace("", "--bytes 492,1000008 allreduce")["collectives"];
  ASSERT_EQ(on_a_tree.size(), 2);
  for (const Json& row : on_a_tree) {
    EXPECT_EQ(row["algorithm"], "TREE");
    EXPECT_EQ(row["fabric_bytes_per_rank"], row["size_bytes"].get<int>() * 4 / 3);
  }
}

TEST_F(TracedNccl, ACollectiveOnNvLinkAppearsWithNoFabricBytes) {
  cluster = {2, 2, Protocol::simple, Links::nvlink};
  const Json report =
      trace("", "--split blocks:2 --on-split --iterations 3 allreduce graph:allreduce");
  ASSERT_THAT(report["collectives"], SizeIs(2));
  EXPECT_NE(report["collectives"][0]["communicator"], report["collectives"][1]["communicator"]);
  for (const Json& row : report["collectives"]) {
    EXPECT_EQ(row["iterations"], 6);
    EXPECT_EQ(row["fabric_bytes_per_rank"], 0);
    EXPECT_GT(row["busbw_gbytes_per_s"], 0);
  }
  EXPECT_THAT(report["warnings"].dump(), HasSubstr("No bytes crossed the fabric"));
}

TEST_F(TracedNccl, GraphsWithinAHostCostNothingUnlessTheyAreAskedFor) {
  if (nccl_version() < 22800) GTEST_SKIP() << "before 2.28, NCCL does not say what is captured";
  cluster = {1, 2, Protocol::simple, Links::nvlink};
  const char* const job = "--iterations 3 allreduce graph:allgather graph:reducescatter allreduce";
  const auto counts = [&](const Json& report) {
    std::map<std::string, int> by_kind;
    for (const Json& row : report["collectives"])
      by_kind[row["collective"]] += row["iterations"].get<int>();
    return by_kind;
  };
  const Json spared = trace("", job);
  EXPECT_EQ(counts(spared), (std::map<std::string, int>{{"allreduce", 6}}));
  EXPECT_THAT(spared["warnings"].dump(), HasSubstr("replays are left out"));
  // The gaps are no hang or stall. A busy machine can really start a rank late.
  for (const Json& finding : spared["findings"]) EXPECT_EQ(finding["cause"], "straggler");
  variables = {"FABSCOPE_KERNEL_TIMES=1"};
  EXPECT_EQ(counts(trace("", job)),
            (std::map<std::string, int>{{"allgather", 3}, {"allreduce", 6}, {"reducescatter", 3}}));
}

TEST_F(TracedNccl, DropsTheKernelTimesThatAMessageToItselfHasShifted) {
  const Json report = trace("--transport tcp", "alltoall allreduce");
  for (const Json& row : report["collectives"]) {
    EXPECT_EQ(row["timed_by"], nccl_version() >= 23200 ? "kernel" : "transfers") << row;
  }
  EXPECT_THAT(report["collectives"], SizeIs(2));
}

TEST_F(TracedNccl, NeverGivesAReplayOrADirectCallTheKernelTimesOfTheOther) {
  const Json report = trace("", "--iterations 4 --in-flight 1 --mixed --bytes 1M graph:allreduce");
  expect_the_jobs_operations();
  for (const Json& row : report["collectives"]) EXPECT_GT(row["busbw_gbytes_per_s"], 0) << row;
  for (int rank = 0; rank < cluster.ranks(); ++rank) {
    const RawTrace raw{out, rank};
    const auto ends = raw.numbers("operations/end_ns");
    if (nccl_version() >= 23200) {
      EXPECT_THAT(ends, Not(Contains(-1)));
    }
    // A kernel cannot end before its last receive.
    for (const RawTrace::Transfer& transfer : raw.transfers()) {
      if (transfer.direction == 0 || transfer.bytes == 0 || ends.at(transfer.operation) == -1)
        continue;
      EXPECT_GE(ends[transfer.operation] + 1000, transfer.completed_ns);
    }
  }
}

TEST_F(TracedNccl, AveragesOverRanksAsNcclTestsDoesAfterItsWarmUp) {
  const Json row = trace("", "--iterations 3 allreduce")["collectives"].at(0);
  std::int64_t sum_ns = 0;
  for (const int rank : {0, 1}) {
    const RawTrace raw{out, rank};
    const auto starts = raw.numbers("operations/start_ns"), ends = raw.numbers("operations/end_ns");
    for (const int id : {1, 2}) sum_ns += ends.at(id) - starts.at(id);
  }
  EXPECT_NEAR(row["nccl_tests"]["time_s"], static_cast<double>(sum_ns) / 4e9, 1e-9);
}

TEST_F(TracedNccl, AnAllToAllHasTheSizeAndTheFactorOfNcclTests) {
  cluster.hosts = 3;
  for (const std::string in_place : {"", "--skip-self"}) {
    const Json rows =
        trace("", "--iterations 3 --bytes 100K even-alltoall " + in_place)["collectives"];
    ASSERT_THAT(rows, SizeIs(1));
    EXPECT_EQ(rows[0]["collective"], "alltoall");
    EXPECT_EQ(rows[0]["iterations"], 3);
    EXPECT_EQ(rows[0]["size_bytes"], 300 << 10);
    EXPECT_DOUBLE_EQ(rows[0]["algo_factor"], 2.0 / 3);
    EXPECT_EQ(rows[0]["fabric_bytes_per_rank"], 200 << 10);
    // The mean over members, which is there without kernel times too.
    ASSERT_TRUE(rows[0]["nccl_tests"].is_object());
    EXPECT_GE(rows[0]["nccl_tests"]["busbw_gbytes_per_s"], rows[0]["busbw_gbytes_per_s"]);
  }
  cluster.hosts = 2;  // As between two stages of a pipeline.
  EXPECT_EQ(trace("", "--skip-self even-alltoall")["collectives"].at(0)["collective"], "sendrecv");
}

TEST_F(TracedNccl, BroadcastsAreKeptApartOrElseCostNoOtherRowItsBytes) {
  for (const bool insists : {false, true}) {
    if (insists) variables = {"NCCL_ALLGATHERV_ENABLE=1"};
    const bool merges = insists && nccl_version() >= 22900;
    const Json report = trace("--transport tcp", "broadcasts allreduce");
    expect_the_jobs_operations();
    ASSERT_THAT(report["collectives"], SizeIs(3));
    for (const Json& row : report["collectives"]) {
      const double size = row["size_bytes"];
      EXPECT_EQ(row["iterations"], 2);
      EXPECT_EQ(row["timed_by"] == "kernel", !merges);
      EXPECT_EQ(row["fabric_bytes_per_rank"], row["collective"] == "allreduce" ? Json(size)
                                              : merges                         ? Json{}
                                                                               : Json(size / 2));
    }
  }
}

TEST_F(TracedNccl, WrapHasEveryTableThatThisNcclLooksFor) {
  const std::string library = read_file(cuda_double::chosen_nccl().path);
  std::set<std::string> names;
  for (auto at = library.find("Plugin_v"); at != std::string::npos;
       at = library.find("Plugin_v", at + 1)) {
    const std::string name = library.c_str() + library.rfind('\0', at) + 1;
    if (std::regex_match(name, std::regex{"nccl(Net|CollNet|Gin|Rma|Tuner)Plugin_v[0-9]+"}))
      names.insert(name);
  }
  EXPECT_THAT(names, Contains("ncclTunerPlugin_v4"));
  const std::string exported = run({"nm", "-D", FABSCOPE_PLUGIN_PATH}).out;
  for (const std::string& name : names)
    EXPECT_NE(exported.find(" " + name + "\n"), std::string::npos) << name;
}

TEST_F(TracedNccl, TakesEachOperationsPhaseFromItsCall) {
  variables = {"LD_PRELOAD=" FABSCOPE_PLUGIN_PATH};  // The job looks the marks up by their names.
  Command command =
      join({tracer(""), cuda_double::mpirun(cluster), job("--phases allreduce allgather")});
  for (std::string& word : command) {
    if (word.starts_with("LD_PRELOAD=") && word != variables[0]) word += ":" FABSCOPE_PLUGIN_PATH;
  }
  ASSERT_EQ(run(command).status, 0);
  const Json report = analyze();
  ASSERT_THAT(report["collectives"], SizeIs(2));
  for (const Json& row : report["collectives"]) EXPECT_EQ(row["phase"], row["collective"]);
}

TEST_F(TracedNccl, PassesTheEventsOnToTheJobsOwnProfiler) {
  cluster = {2, 2, Protocol::simple, Links::pxn};
  variables = {"NCCL_PROFILER_PLUGIN=" FABSCOPE_OTHER_PLUGIN};
  for (const char* flags : {"", "--transport tcp"}) {
    expect_the_formula(trace(flags, "--iterations 3 overlap graph:overlap"));
    EXPECT_GT(expect_both_ends_to_agree(), 0);
    EXPECT_THAT(last.out, ::testing::MatchesRegex(
                              "(other profiler: 24 collectives, (no )?steps, 0 strays\n){4}"));
    EXPECT_THAT(last.out, HasSubstr(", steps"));  // Only the ranks beside the NIC have any.
  }
  expect_the_formula(trace("--sample 2", "--iterations 6 allreduce"));
}

TEST_F(TracedNccl, SamplesTheSameCollectivesOnEveryRank) {
  for (const char* transport : {"native", "tcp"}) {
    const Json report =
        trace(std::string{"--sample 4 --transport "} + transport, "--iterations 120 allreduce");
    EXPECT_EQ(report["sample"], 4);
    EXPECT_NEAR(report["collectives"].at(0)["iterations"], 30, 15);
    expect_the_formula(report);
    expect_both_ends_to_agree();
  }
}

TEST_F(TracedNccl, RunsInsideALauncherEvenIfAllProcessesInheritOneRank) {
  cluster.hosts = 3;
  const Finished done = run(join(
      {cuda_double::mpirun(cluster), tracer(""), {"env", "RANK=0"}, job("--exit 5 allreduce")}));
  EXPECT_EQ(done.status, 5) << done.err;
  const Json report = analyze();
  expect_the_formula(report);
  EXPECT_EQ(report["collectives"].at(0)["iterations"], 2);
}

TEST_F(TracedNccl, IsReadWhileItRunsAndSealedWhenItIsStopped) {
  Process running{command("", "--seconds 200 long")};
  Json report;
  eventually([&] {
    std::this_thread::sleep_for(200ms);
    const Finished done = fabscope({"analyze", out, "--json"});
    report = done.status == 0 ? Json::parse(done.out) : Json{};
    return report["collectives"].size() == 1 && report["collectives"][0]["iterations"] > 3;
  });
  EXPECT_EQ(report["running"], true);
  EXPECT_EQ(report["complete"], false);
  expect_the_formula(report);
  EXPECT_FALSE(fs::exists(out / "rank-00000.h5"));

  ::kill(running.pid(), SIGTERM);
  EXPECT_NE(running.wait().status, 0);
  EXPECT_FALSE(fs::exists(out / "spool"));
  const Json final = analyze();
  EXPECT_EQ(final["running"], false);
  EXPECT_EQ(final["lost_records"], 0);
  EXPECT_GE(final["collectives"].at(0)["iterations"], report["collectives"][0]["iterations"]);
  expect_the_formula(final);
}

TEST_F(TracedNccl, TheJobGoesOnAfterAForkABadSettingOrAFullDisk) {
  expect_the_formula(trace("--transport tcp", "fork"));
  const auto warnings_with = [&](const Command& wrapper, const std::string& setting) {
    fs::remove_all(out);
    const Finished done =
        run(join({tracer("--transport tcp"), cuda_double::mpirun(cluster), wrapper,
                  words("env NCCL_DEBUG=WARN " + setting), job("overlap")}));
    EXPECT_EQ(done.status, 0) << done.err;
    std::vector<std::string> lines;
    std::istringstream text{done.out + done.err};
    for (std::string line; std::getline(text, line);) {
      if (line.find("NCCL WARN fabscope: ") != std::string::npos &&
          line.find("newer") == std::string::npos)
        lines.push_back(line);
    }
    EXPECT_THAT(lines, SizeIs(cluster.ranks())) << done.out << done.err;
    return lines;
  };
  EXPECT_THAT(warnings_with({}, "FABSCOPE_SAMPLE=often"), Each(HasSubstr("FABSCOPE_SAMPLE=often")));
  EXPECT_THAT(warnings_with({}, "FABSCOPE_OUT=/dev/null/run"),
              Each(HasSubstr("cannot create a spool")));
  EXPECT_THAT(warnings_with({}, "FABSCOPE_TRANSPORT=wrap FABSCOPE_WRAP=absent"),
              Each(HasSubstr("cannot be loaded")));
  EXPECT_EQ(analyze()["setup"]["transport"], "native");
  EXPECT_THAT(analyze()["warnings"].dump(), HasSubstr("transport wrap was asked for"));
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const std::string small = "mount -t tmpfs -o size=64k none " + out.string() + " && exec \"$@\"";
  EXPECT_THAT(
      warnings_with(
          {"unshare", "-m", "sh", "-c", "mkdir -p " + out.string() + " && " + small, "sh"}, ""),
      Each(HasSubstr("No space left")));
}

class OldNccl : public TracedNccl {
 protected:
  void SetUp() override {
    if (const auto why = without_nccl(0)) GTEST_SKIP() << *why;
    if (nccl_version() >= 22700) GTEST_SKIP() << "this takes NCCL before 2.27: tests/nccl-releases";
  }
};

TEST_F(OldNccl, HasItsTransfersRecordedAsUnattributed) {
  variables = {"NCCL_DEBUG=WARN"};
  const Json report = trace("--transport tcp", "--bytes 1M --iterations 3 allreduce");
  EXPECT_EQ(report["unattributed_bytes"], 2 * 3 << 20);
  EXPECT_THAT(RawTrace(out, 0).numbers("transfers/operation"), Each(-1));
  EXPECT_THAT(last.out, HasSubstr("cannot tie transfers to their collectives"));
}

}  // namespace
}  // namespace fabscope::testing
