// Jobs that end early, with no `fabscope run` to seal for them.
#include <poll.h>
#include <sys/syscall.h>

#include <csignal>
#include <set>
#include <thread>

#include "emulator/watchdog.h"
#include "plugin/os/descriptor.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

class BareEmulator : public Programs {
 protected:
  /// Returns once the first of a sweep's thousands of sizes is measured.
  void start(const Command& launcher, const Command& more = {}) {
    job.emplace(
        join({launcher,
              {program("fabscope-emulator"), "--out", out},
              words("allreduce --backend host --transport tcp -b 4K -e 40M -i 4K --compute 1ms"),
              more}));
    eventually([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds{10});
      return job->err_so_far().find("20 of 20 iterations") != std::string::npos;
    });
  }

  [[nodiscard]] std::set<std::string> files() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator{out})
      names.insert(entry.path().filename());
    return names;
  }

  void expect_an_incomplete_run() const {
    const Json report = Json::parse(fabscope({"analyze", out, "--json"}).out);
    EXPECT_EQ(report["complete"], false);
    EXPECT_EQ(report["collectives"].at(0)["size_bytes"], 4096);
  }

  std::optional<Process> job;
};

TEST_F(BareEmulator, SealsOnCtrlC) {
  start(words("env OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_btl=self OMPI_MCA_pml=ob1"));
  ::kill(job->pid(), SIGINT);
  const Finished done = job->wait();
  EXPECT_EQ(done.status, 128 + SIGINT);
  EXPECT_THAT(done.err, HasSubstr("stopped by SIGINT"));
  EXPECT_THAT(files(), ElementsAre("rank-00000.h5"));
  expect_an_incomplete_run();
}

TEST_F(BareEmulator, SealsEveryRankWhenMpirunIsStopped) {
  // mpirun gives its ranks a second by default, which a busy machine may not keep.
  const std::string claim = scratch.path() / "claim";
  start(join({mpirun(3),
              words("--mca odls_base_sigkill_timeout 2"),
              {"-x", "LD_PRELOAD=" FABSCOPE_SLOW_REMOVAL, "-x", "FIRST_REMOVAL=" + claim}}));
  std::vector<Descriptor> ranks;
  std::vector<pollfd> ends;
  for (const auto& thread :
       std::filesystem::directory_iterator{fmt::format("/proc/{}/task", job->pid())}) {
    for (const std::string& pid : words(read_file(thread.path() / "children"))) {
      ranks.emplace_back(static_cast<int>(::syscall(SYS_pidfd_open, std::stoi(pid), 0)));
      ends.push_back({ranks.back().get(), POLLIN, 0});
    }
  }
  ASSERT_EQ(ranks.size(), 3);
  ::kill(job->pid(), SIGTERM);
  // mpirun may kill the others as soon as one has ended.
  ASSERT_GT(::poll(ends.data(), ends.size(), 60'000), 0);
  EXPECT_THAT(files(), ElementsAre("rank-00000.h5", "rank-00001.h5", "rank-00002.h5"));
  EXPECT_NE(job->wait().status, 0);
  EXPECT_TRUE(std::filesystem::exists(claim)) << "No rank was held up.";
  expect_an_incomplete_run();
}

/// Ten minutes take three seconds.
class DefaultTimeout : public Programs {
 protected:
  [[nodiscard]] Command job(const std::string& arguments) const {
    return join(
        {mpirun(4),
         {"-x", std::string{"LD_PRELOAD="} + FABSCOPE_FAST_CLOCK, program("fabscope-emulator"),
          "--out", out, "--model", llama},
         words("kv-transfer --context 1 -w 0 --backend host --transport tcp " + arguments)});
  }
};

TEST_F(DefaultTimeout, EndsAWorkloadThatIsNoSweepWhenARankStops) {
  Process hung{job("-n 1000000 --compute 1s")};
  eventually([&] { return hung.err_so_far().find("iterations") != std::string::npos; });
  const pid_t rank = std::stoi(read_file(fmt::format("/proc/{0}/task/{0}/children", hung.pid())));
  ::kill(rank, SIGSTOP);
  const Finished done = hung.wait();
  EXPECT_EQ(done.status, 1);
  EXPECT_THAT(done.err, HasSubstr("timed out"));
}

// The decoding ranks wait a quarter of an hour for the only layer.
TEST_F(DefaultTimeout, SparesRanksThatIdleWhileOthersWork) {
  const std::string model = write_file(scratch, "one-layer.json", R"({"model_type": "llama",
      "num_hidden_layers": 1, "hidden_size": 64, "num_attention_heads": 2})");
  const Finished done = run(job("-n 1 --compute 900s --model " + model));
  EXPECT_EQ(done.status, 0) << done.err;
}

TEST(Watchdog, StopsARankThatIsStuckInACall) {
  const Finished done = Process{[] {
                          const Watchdog watchdog{3, Seconds{0.1}};
                          ::pause();
                        }}.wait();
  EXPECT_EQ(done.status, 128 + SIGTERM);
  EXPECT_THAT(done.err, HasSubstr("rank 3: timed out"));
}

using CutLink = Programs;

TEST_F(CutLink, EndsInANamedTimeoutWithTheTracesKept) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const Finished done = run(run_command(words(
      "allreduce --np 2 --size 1M -n 100000 --lab 200M -T 1 --fault link-down:rank=1,from=300ms")));
  EXPECT_EQ(done.status, 1);
  EXPECT_THAT(done.err, HasSubstr("timed out: no operation has finished for 1 s"));
  EXPECT_EQ(Json::parse(done.out)["complete"], false);
  for (const int rank : {0, 1}) {
    EXPECT_THAT(RawTrace(out, rank).numbers("transfers/completed_ns"), Not(IsEmpty()));
  }
}

TEST_F(CutLink, ThatComesTooLateIsSaidToHaveDoneNothing) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const Finished done = run(
      run_command(words("allreduce --np 2 --size 1K --lab 200M --fault link-down:rank=1,from=1h "
                        "--fault straggler:rank=0,delay=5ms,from=1ms")));
  EXPECT_EQ(done.status, 0);
  EXPECT_THAT(done.err, AllOf(HasSubstr("from=1h did nothing"), Not(HasSubstr("1ms did nothing"))));
}

}  // namespace
}  // namespace fabscope::testing
