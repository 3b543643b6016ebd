// Starting, refusing and stopping jobs.
#include <csignal>
#include <set>
#include <thread>

#include "launch/lab/lab.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

using BadInput = Programs;

TEST_F(BadInput, IsRefusedBeforeAnyRankStarts) {
  const std::string toml =
      write_file(scratch, "job.toml", "[[phase]]\nworkload = 'allreduce'\nsiez = 1\n");
  const std::string config = write_file(scratch, "config.json", "{\n\"num_hidden_layers\": -1}");
  const std::vector<std::pair<Command, std::string>> cases{
      {words("allreduce --np 2 --sise 1M"), "--sise"},
      {words("allreduce --np 2 --size 1Q"), "--size"},
      {words("allreduce --np 2 --size 500T"), "smaller size"},
      {words("allreduce --np 0"), "--np"},
      {words("allreduce"), "--np"},
      {words("allreduce --np 2 --lab 1G --line-rate 2G"), "--line-rate"},
      {words("allreduce --np 2 --lab 1G --transport verbs"), "--transport"},
      {words("allreduce --np 2 --hostfile /no/such/file"), "--hostfile"},
      {{toml, "--np", "2"}, "line 3: siez"},
      {{"kv-transfer", "--np", "2", "--model", config}, "line 2: num_hidden_layers"}};
  // Any attempt to launch would end in this mpirun's status.
  fs::permissions(write_file(scratch, "mpirun", "#!/bin/sh\nexit 9\n"), fs::perms::owner_all);
  for (const auto& [arguments, cause] : cases) {
    const Finished done =
        run(join({{"env", "PATH=" + scratch.path().string()}, run_command(arguments)}));
    EXPECT_EQ(done.status, 2) << cause;
    EXPECT_THAT(done.err, HasSubstr(cause));
    // A command line that cannot be parsed has no --json yet.
    const bool is_parsed = cause != "--sise" && arguments.size() > 1;
    EXPECT_THAT(is_parsed ? Json::parse(done.out).value("failure", "") : done.err,
                HasSubstr(cause));
    EXPECT_FALSE(fs::exists(out));
  }
}

TEST_F(BadInput, AFolderThatHoldsARunIsLeftAsItIs) {
  run_job(words("allreduce --np 2 --size 1K"));
  const std::string before = read_file(out / "rank-00000.h5");
  for (const Command& again :
       {run_command(words("alltoall --np 2")),
        join({mpirun(2), {program("fabscope-emulator"), "alltoall", "--out", out}})}) {
    const Finished done = run(again);
    EXPECT_EQ(done.status, 2);
    EXPECT_THAT(done.err, HasSubstr("already holds a run"));
  }
  EXPECT_EQ(read_file(out / "rank-00000.h5"), before);
}

TEST_F(BadInput, TheWrongMpiIsAnErrorAndNotManyRunsOfOneRank) {
  const Finished done =
      run({"env", "PMI_SIZE=4", "OMPI_MCA_ess_singleton_isolated=1", "OMPI_MCA_btl=self",
           program("fabscope-emulator"), "allreduce", "--out", out});
  EXPECT_EQ(done.status, 2);
  EXPECT_THAT(done.err, HasSubstr("PMI_SIZE says 4 ranks, but MPI's world has 1"));
  EXPECT_FALSE(fs::exists(out));
}

TEST_F(BadInput, ABackendOrTransportThatIsNotThereIsNoFallback) {
  const Command hidden = words("-x CUDA_VISIBLE_DEVICES= -x NCCL_IB_DISABLE=1");
  for (const char* wish : {"--backend=nccl", "--transport=verbs"}) {
    const Finished done = run(run_command({"allreduce", "--np", "2", wish}, hidden));
    EXPECT_EQ(done.status, 2) << done.err;
    EXPECT_FALSE(fs::exists(out));
  }
  const Json report =
      run_job(words("allreduce --np 2 --size 1K --backend auto --transport auto"), hidden);
  EXPECT_THAT(report["notes"].dump(),
              AllOf(HasSubstr("without NCCL"), HasSubstr("NCCL_IB_DISABLE")));
}

TEST_F(BadInput, ADamagedTraceIsNamedAndTheRestAnalyzed) {
  EXPECT_EQ(fabscope({"analyze", scratch.path()}).status, 2);
  run_job(words("allreduce --np 3 --size 1K"));
  fs::resize_file(out / "rank-00001.h5", 5000);
  const Finished done = fabscope({"analyze", out, "--json"});
  const Json report = Json::parse(done.out);
  EXPECT_EQ(done.status, 1);
  EXPECT_EQ(report["complete"], false);
  EXPECT_EQ(report["collectives"].size(), 1);
  EXPECT_THAT(report["warnings"].dump(), HasSubstr("rank-00001.h5"));
}

using Launch = Programs;

TEST_F(Launch, ByPlainMpirunLeavesOnlySealedTraces) {
  const Finished done =
      run(join({mpirun(2),
                {program("fabscope-emulator"), "--out", out},
                words("allgather -b 1K -e 4K -f 2 -g 1 --backend host --transport tcp")}));
  ASSERT_EQ(done.status, 0) << done.err;
  EXPECT_THAT(std::set<fs::path>(fs::directory_iterator{out}, {}),
              ElementsAre(out / "rank-00000.h5", out / "rank-00001.h5"));
  const Finished dump = run({"h5dump", out / "rank-00001.h5"});
  EXPECT_EQ(dump.status, 0);
  for (const char* name : {"format_version", "phases", "operations", "transfers", "connections",
                           "counters", "clock"}) {
    EXPECT_THAT(dump.out, HasSubstr(std::string{"\""} + name + "\""));
  }
  EXPECT_THAT(fabscope({"analyze", out}).out,
              AllOf(HasSubstr("busbw"), HasSubstr("P99"), HasSubstr("--line-rate")));
}

TEST_F(Launch, PassesAnyPathThroughAsItIs) {
  out = scratch.path() / "a b; $(touch x) 'q' : {}";
  EXPECT_EQ(run_job(words("allreduce --np 2 --size 1K"))["collectives"][0]["wrong"], 0);
}

/// A job that runs until it is stopped.
class Running : public Programs {
 protected:
  void start(const Command& more = {}) {
    job.emplace(run_command(join({words("allreduce --np 3 --size 1M -n 100000000"), more})));
    eventually([&] {
      std::this_thread::sleep_for(20ms);
      return job->err_so_far().find("of 100000000 iterations") != std::string::npos;
    });
    for (const auto& spool : fs::directory_iterator{out / "spool"}) {
      const std::string name = spool.path().filename();
      pids.push_back(std::stoi(name.substr(name.rfind('-') + 1)));
    }
    ASSERT_EQ(pids.size(), 3);
  }

  Finished expect_an_incomplete_report() {
    Finished done = job->wait(30s);
    Json report = Json::parse(done.out);
    EXPECT_EQ(report.erase("failure"), 1);
    EXPECT_EQ(report["complete"], false);
    EXPECT_EQ(report["job"]["jct_ratio"], nullptr);
    EXPECT_GT(report["collectives"].at(0)["iterations"], 0);
    EXPECT_EQ(report["collectives"].at(0)["fabric_bytes_per_rank"], 4.0 * (1 << 20) / 3);
    EXPECT_EQ(Json::parse(fabscope({"analyze", out, "--json"}).out), report);
    expect_ranks_to_end();
    return done;
  }

  void expect_ranks_to_end() {
    // A zombie has no program any more.
    const auto runs = [](int pid) { return fs::exists("/proc/" + std::to_string(pid) + "/exe"); };
    EXPECT_NO_THROW(eventually([&] { return std::ranges::none_of(pids, runs); }, 20s));
  }

  std::optional<Process> job;
  std::vector<int> pids;
};

TEST_F(Running, StopsWhenARankDiesAndKeepsWhatItRecorded) {
  start();
  ::kill(pids[1], SIGKILL);
  EXPECT_EQ(expect_an_incomplete_report().status, 1);
}

TEST_F(Running, TimesOutOnAStoppedRankAndShowsWhatWasInFlight) {
  start({"-T", "2"});
  ::kill(pids[1], SIGSTOP);
  EXPECT_THAT(expect_an_incomplete_report().err, HasSubstr("timed out"));
  std::vector<std::int64_t> ends;
  for (int rank = 0; rank < 3; ++rank) {
    std::ranges::copy(RawTrace(out, rank).numbers("transfers/completed_ns"),
                      std::back_inserter(ends));
  }
  EXPECT_THAT(ends, Contains(-1));
}

TEST_F(Running, InTheLabLeavesNothingAfterCtrlC) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const auto network = [] {
    return run({find_program("ip").value(), "-brief", "link"}).out +
           run({find_program("ip").value(), "netns"}).out;
  };
  const std::string before = network();
  start({"--lab", "1G"});
  ::kill(job->pid(), SIGINT);
  EXPECT_EQ(expect_an_incomplete_report().status, 128 + SIGINT);
  EXPECT_EQ(network(), before);
}

TEST_F(Running, EndsWithItsLauncher) {
  start();
  ::kill(job->pid(), SIGKILL);
  expect_ranks_to_end();
  EXPECT_EQ(Json::parse(fabscope({"analyze", out, "--json"}).out)["complete"], false);
}

TEST_F(Launch, InTheLabNeverBeatsTheShaper) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const Json report = run_job(words("alltoall --np 3 --lab 200M --size 3M -n 3"));
  EXPECT_EQ(report["setup"]["line_rate_bits_per_s"], 200e6);
  EXPECT_EQ(report["setup"]["nics"][0]["mtu_bytes"], 9000);
  // Only a floor, which holds however slow this machine is.
  EXPECT_GE(report["job"]["jct_s"], 8 * (3.0 * (2 << 20) - Lab::burst.count) / 200e6);
  EXPECT_THAT(report["notes"].dump(), HasSubstr("burst"));
  expect_traces_to_balance(3);
}

/// In place of ssh, each host has its own name, address and clock, in a network of our own.
class AcrossHosts : public Programs {
 protected:
  void SetUp() override {
    if (const auto why = without_lab()) GTEST_SKIP() << *why;
    if (!fs::exists("/proc/self/ns/time")) GTEST_SKIP() << "this kernel has no time namespaces";
  }

  Json run_on_two_hosts(const Command& arguments) {
    const std::string agent = write_file(scratch, "agent", R"sh(#!/bin/sh
host=$1; shift
export TMPDIR="$(dirname "$0")/$host"; mkdir -p "$TMPDIR"
exec nsenter --net="$(printenv "$host")" \
    unshare --uts --time --monotonic "${host#host}000" --fork sh -c "hostname $host; $*"
)sh");
    fs::permissions(agent, fs::perms::owner_all);
    const std::string hosts = write_file(scratch, "hosts", "host1 slots=2\nhost3 slots=2\n");
    const Finished done =
        Process{[&] {
          const Lab lab{3, {1e9}};
          const std::vector<std::string> places = lab.namespaces();
          const Finished job = run(join(
              {{"env", "host1=" + places[0], "host3=" + places[1], "nsenter", "--net=" + places[2]},
               run_command(join({arguments, {"--np", "4", "--hostfile", hosts}}),
                           join({{"--mca", "plm_rsh_agent", agent},
                                 words("--mca plm_rsh_no_tree_spawn 1 --mca rtc ^hwloc "
                                       "--mca pml ob1 --mca btl self,vader,tcp")}))}));
          if (job.status != 0) throw std::runtime_error{job.err};
          std::fputs(job.out.c_str(), stdout);
        }}.wait();
    if (done.status != 0) throw std::runtime_error{done.err};
    return Json::parse(done.out);
  }

  /// Returns the error bounds of the far host's alignments, each of which must hold.
  std::vector<std::int64_t> checked_errors() const {
    const RawTrace far{out, 3};
    const auto offsets = far.numbers("clock/offset_ns");
    auto errors = far.numbers("clock/error_ns");
    for (std::size_t i = 0; i < offsets.size(); ++i) {
      EXPECT_LE(std::abs(offsets[i] + 2'000'000'000'000), errors[i]);
    }
    return errors;
  }
};

TEST_F(AcrossHosts, AlignsClocksAsItGoesAndCountsOnlyWhatLeavesAHost) {
  const std::string file = write_file(scratch, "job.toml", R"(size = "1M"
[[phase]]
workload = "alltoall"
[[phase]]
workload = "allreduce"
split = "rail"
compute = "1s"
)");
  const Json report = run_on_two_hosts({file, "-n", "3"});
  EXPECT_EQ(report["setup"]["hosts"], 2);
  EXPECT_EQ(report["collectives"][0]["fabric_bytes_per_rank"], 1 << 19);  // Two of its four parts.
  EXPECT_EQ(report["collectives"][1]["ranks"], 2);
  EXPECT_EQ(report["collectives"][1]["fabric_bytes_per_rank"], 1 << 20);
  EXPECT_LT(report["job"]["jct_s"].get<double>(), 1000);
  EXPECT_EQ(report["setup"]["clock_source"], "round trips");
  const auto errors = checked_errors();
  EXPECT_GT(errors.size(), 2);
  EXPECT_GE(report["one_way"].at(0)["clock_error_s"].get<double>(), 1e-9 * errors.front());
  EXPECT_LT(report["one_way"].at(0)["time_s"]["max"], 1000);
}

TEST_F(AcrossHosts, TakesTheWallClocksWherePtpKeepsThem) {
  const Json report = run_on_two_hosts(words("allreduce --size 1K -n 3 --ptp 1us"));
  EXPECT_EQ(report["setup"]["clock_source"], "ptp");
  EXPECT_THAT(checked_errors(), Each(AllOf(::testing::Ge(1000), ::testing::Lt(2000))));
}

}  // namespace
}  // namespace fabscope::testing
