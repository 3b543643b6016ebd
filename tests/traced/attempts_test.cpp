#include <unistd.h>

#include "tests/traced/live_job.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;
using Attempts = LiveJob;

TEST_F(Attempts, EachStartHasItsTrueRanksWhetherOrNotTheLastWasSealed) {
  run_to_its_end(2, [](EventSource& nccl, int /*rank*/) { steps(nccl, 3); });
  run_to_its_end(3, [](EventSource& nccl, int /*rank*/) { steps(nccl, 4); });
  EXPECT_EQ(analyze()["setup"]["ranks"], 3);
  run_to_its_end(3, [](EventSource& nccl, int /*rank*/) { steps(nccl, 5); });
  EXPECT_THAT(analyze()["warnings"].dump(), HasSubstr("started 3 times"));
  for (const int attempt : {1, 2, 3}) {
    const Json report = analyze({"--attempt", std::to_string(attempt)});
    EXPECT_EQ(report["complete"], true);
    EXPECT_EQ(report["setup"]["ranks"], attempt == 1 ? 2 : 3);
    EXPECT_EQ(report["collectives"].at(0)["iterations"], attempt + 2);
  }
  EXPECT_EQ(fabscope({"analyze", out, "--attempt=4"}).status, 2);
}

TEST_F(Attempts, ARequeuedJobStarts) {
  run_to_its_end(2, [](EventSource& nccl, int /*rank*/) { steps(nccl, 3); });
  const Finished done = fabscope({"trace", "--out", out, "--", "echo", "ran"});
  EXPECT_EQ(done.out, "ran\n");
  EXPECT_THAT(done.err, AllOf(HasSubstr("this is attempt 2"), HasSubstr("nothing was recorded")));
  EXPECT_EQ(analyze()["collectives"].at(0)["iterations"], 3);
}

TEST_F(Attempts, AreWaitedForByWatchWhileTraceRuns) {
  run_to_its_end(1, [](EventSource& nccl, int /*rank*/) { steps(nccl, 3); });
  const Process job{{program("fabscope"), "trace", "--out", out, "--", "sleep", "3"}};
  eventually([&] { return !job.err_so_far().empty(); });
  EXPECT_GT(std::ranges::count(fabscope({"watch", out, "--json"}).out, '\n'), 1);
}

TEST_F(LiveJob, IsAnalyzedByOneWhoMayOnlyReadIt) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  const fs::path rings = scratch.path() / "rings";
  fs::create_directory(rings);
  ::setenv("FABSCOPE_RING_DIR", rings.c_str(), 1);
  run_to_its_end(2, [](EventSource& nccl, int /*rank*/) { steps(nccl, 3); });
  ::unsetenv("FABSCOPE_RING_DIR");
  fs::permissions(scratch.path(), fs::perms::others_read | fs::perms::others_exec,
                  fs::perm_options::add);
  fs::copy(program("fabscope"), scratch.path());
  const Finished done =
      run({"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "-u", "TMPDIR",
           scratch.path() / "fabscope", "analyze", out, "--json"});
  ASSERT_EQ(done.status, 0) << done.err;
  EXPECT_EQ(Json::parse(done.out), analyze());
  EXPECT_TRUE(fs::is_empty(rings));
}

TEST_F(LiveJob, ClearsTheRingsOfASpoolThatIsGone) {
  const fs::path rings = scratch.path() / "rings";
  fs::create_directory(rings);
  ::setenv("FABSCOPE_RING_DIR", rings.c_str(), 1);
  const auto rings_after_a_job = [&] {
    run_to_its_end(1, [](EventSource& nccl, int /*rank*/) { steps(nccl, 1); });
    return std::distance(fs::directory_iterator{rings}, {});
  };
  EXPECT_EQ(rings_after_a_job(), 1);
  EXPECT_EQ(rings_after_a_job(), 2);
  fs::remove_all(out);
  EXPECT_EQ(rings_after_a_job(), 1);
  ::unsetenv("FABSCOPE_RING_DIR");
}

}  // namespace
}  // namespace fabscope::testing
