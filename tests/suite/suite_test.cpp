// `fabscope suite`, on small suites of its own, and the built-in ones on paper.
#include <fmt/ranges.h>

#include <csignal>

#include "analysis/suite/conditions.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;

constexpr const char* small_suite = R"(
quick = { trials = 2 }
[metric]
bytes = { unit = "B", at = "collectives/0/fabric_bytes_per_rank" }
time_s = { unit = "s", at = "collectives/0/time_s/mean" }

[[test]]
id = "sizes"
workload = "allreduce"
metrics = ["time_s", "bytes"]
options = { size = ["1K", "4K"], np = [2, 64], iters = 2 }
)";

class Suites : public Programs {
 protected:
  [[nodiscard]] Command suite_command(const std::string& text, const std::string& more = "") const {
    return join(
        {{program("fabscope"), "suite", write_file(scratch, "own.toml", text), "--out", out},
         words("--np 2 --backend host --transport tcp --line-rate 10G --json " + more)});
  }
};

TEST_F(Suites, SurviveBeingKilledAndResumeWithoutRepeatingARun) {
  const Command command = suite_command(small_suite);
  const fs::path first = out / "sizes/size=1K,np=2,trial=1/analysis.json";
  {
    Process killed{command};
    eventually([&] { return fs::exists(out / "sizes/size=4K,np=2,trial=1.log"); });
    EXPECT_THAT(killed.err_so_far(), ::testing::StartsWith("own: 4 trials, about"));
    ::kill(killed.pid(), SIGKILL);
    EXPECT_EQ(killed.wait().status, 128 + SIGKILL);
  }
  const std::string before = read_file(first);
  EXPECT_EQ(Json::parse(read_file(out / "suite.json"))["complete"], false);

  const Finished resumed = run(command);
  ASSERT_EQ(resumed.status, 0) << resumed.err;
  EXPECT_EQ(read_file(first), before);
  EXPECT_THAT(read_file(out / "report.html"), HasSubstr("sizes"));
  const Json summary = Json::parse(resumed.out);
  EXPECT_EQ(summary["complete"], true);
  const Json& test = summary["tests"][0];
  ASSERT_EQ(test["rows"].size(), 2);
  EXPECT_THAT(test["notes"][0].get<std::string>(),
              HasSubstr("np=64 and 1 more: there are 2 ranks"));
  EXPECT_EQ(test["rows"][1]["metrics"]["bytes"]["mean"], 4096);

  // Of two values, the sample's deviation is their distance over the root of 2, and t is 12.706.
  const Json& time = test["rows"][0]["metrics"]["time_s"];
  const double distance = time["max"].get<double>() - time["min"].get<double>();
  EXPECT_NEAR(time["cv"].get<double>(), distance / std::sqrt(2) / time["mean"].get<double>(), 1e-9);
  EXPECT_NEAR(time["ci95"].get<double>(), 12.706 * distance / 2, distance / 100);

  // Marks are judged afresh, with nothing run.
  const auto status_with = [&](const std::string& more) {
    return run(suite_command(small_suite, more)).status;
  };
  EXPECT_EQ(status_with("--expect sizes.bytes<=4096 --expect time_s<1min"), 0);
  EXPECT_EQ(status_with("--expect sizes.bytes<4096"), 3);
  EXPECT_EQ(status_with("--expect sizes[size=1k].bytes<4096"), 0);
  EXPECT_EQ(status_with("--expect sizes[np=64].bytes>0"), 3) << "no such row ran";
  EXPECT_EQ(status_with("--expect " +
                        write_file(scratch, "marks", "\xef\xbb\xbf# ours\r\nbytes >= 2000 \r\n")),
            3);
  EXPECT_EQ(status_with("--expect sizes.byte<1"), 2);
  EXPECT_THAT(run(suite_command(small_suite, "--iters 3")).err,
              HasSubstr("began with other settings"));
}

// The mpirun of the first suite outlives it, until the file `go` is made.
TEST_F(Suites, ResumeOnlyOnceTheKilledOnesLauncherHasEnded) {
  const fs::path here = scratch.path();
  fs::permissions(write_file(scratch, "mpirun", R"(#!/bin/sh
case "$*" in *fabscope-emulator*) ;; *) PATH=${PATH#*:} exec mpirun "$@" ;; esac
trap '' TERM
cd "${0%/*}" && touch begun
until [ -e go ] || [ ! -e begun ]; do sleep 0.05; done
)"),
                  fs::perms::owner_all);
  const Command command = suite_command(small_suite);
  Process killed{
      join({{"env", fmt::format("PATH={}:{}", here.string(), std::getenv("PATH"))}, command})};
  eventually([&] { return fs::exists(here / "begun"); });
  ::kill(killed.pid(), SIGKILL);
  killed.wait();

  Process resumed{command};
  eventually([&] {
    return resumed.err_so_far().find("waiting for the interrupted run") != std::string::npos;
  });
  EXPECT_FALSE(fs::exists(out / "sizes/size=1K,np=2,trial=1.unfinished-1"));
  write_file(scratch, "go", "");
  const Finished done = resumed.wait();
  EXPECT_EQ(done.status, 0) << done.err;
}

TEST_F(Suites, GoOnPastAFailedRunAndSaySo) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const std::string file = write_file(scratch, "own.toml", R"(
[[test]]
id = "hangs"
workload = "allreduce"
metrics = ["jfi"]
options = { size = "1K", timeout = 1, lab-fault = "hang:rank=1" }
[[test]]
id = "after"
workload = "incast"
congests = true
metrics = ["jfi"]
options = { iters = 1 })");
  const Finished result =
      fabscope({"suite", file, "--np", "2", "--lab", "1G", "--out", out, "--json"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("need a fabric of their own: after"));
  const Json tests = Json::parse(result.out)["tests"];
  EXPECT_THAT(tests[0]["reason"].get<std::string>(), HasSubstr("timed out"));
  EXPECT_EQ(tests[1]["rows"][0]["metrics"]["jfi"]["mean"], 1);
  EXPECT_EQ(tests[0]["rows"][0]["trials_included"], 0);
  EXPECT_EQ(tests[0]["rows"][0]["trials_attempted"], tests[0]["rows"][0]["excluded"].size());
  EXPECT_THAT(tests[0]["rows"][0]["excluded"].dump(), HasSubstr("timed out"));
}

TEST_F(Suites, PoolTheLatencySamplesOfAllTrials) {
  const Finished done = run(suite_command(R"(
[[test]]
id = "idle"
workload = "latency"
metrics = ["round_trip_p99_s"]
options = { size = 64, iters = 50, trials = 2 })"));
  ASSERT_EQ(done.status, 0) << done.err;
  const Json p99 = Json::parse(done.out)["tests"][0]["rows"][0]["metrics"]["round_trip_p99_s"];
  // A trial's P99 is its largest of 50. The second largest of all 100 is no less than the smaller.
  EXPECT_EQ(p99["samples"], 100);
  EXPECT_GE(p99["pooled"], p99["min"]);
  EXPECT_LE(p99["pooled"], 1.01 * p99["max"].get<double>());
}

TEST_F(Suites, CountAFindingsRunsUnlessTheTestProvokesIt) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const std::string test = R"(
workload = "allreduce"
metrics = ["jfi"]
options = { size = "1K", iters = 4, trials = 2, lab-fault = "straggler:rank=1,delay=100ms" }
)";
  const std::string file = write_file(
      scratch, "own.toml",
      "[[test]]\nid = 'plain'" + test + "[[test]]\nid = 'meant'\nprovokes = ['straggler']" + test);
  const Finished result = fabscope({"suite", file, "--np", "2", "--lab", "1G", "--out", out});
  EXPECT_THAT(result.out, HasSubstr("(in 2 of 4 runs: plain)"));
  EXPECT_THAT(result.out, HasSubstr("As intended, the diagnosis found rank 1"));
  EXPECT_THAT(read_file(out / "report.html"), HasSubstr("It showed in 2 of"));
}

TEST_F(Suites, ASearchDoublesAndThenHalves) {
  // 20 ms hold up to 11 requests below 575 a second.
  const Finished result = run(suite_command(R"(
[metric]
requests = { at = "workloads/0/requests" }
[[test]]
id = "rate"
workload = "serving"
metrics = ["requests"]
search = { option = "rate", from = 200, halvings = 2, while = ["requests<=11"] }
[test.options]
model = ")" + std::string{llama} + R"("
context = 1
output-tokens = 1
decode-time = "1ms"
requests-for = "20ms")"));
  ASSERT_EQ(result.status, 0) << result.err;
  const Json row = Json::parse(result.out)["tests"][0]["rows"][0];
  EXPECT_EQ(row["runs"].size(), 5);  // 200, 400, 800, 600 and 500.
  EXPECT_EQ(row["metrics"]["highest_rate"]["mean"], 500);
  EXPECT_EQ(row["metrics"]["requests"]["mean"], 10);
}

TEST_F(Suites, ASearchOverACountTriesWholeNumbers) {
  const Finished result = run(suite_command(R"(
[metric]
iterations = { at = "collectives/0/iterations" }
[[test]]
id = "count"
workload = "allreduce"
metrics = ["iterations"]
options = { size = "1K" }
search = { option = "iters", from = 2, halvings = 3, while = ["iterations<=3"] })"));
  ASSERT_EQ(result.status, 0) << result.err;
  const Json row = Json::parse(result.out)["tests"][0]["rows"][0];
  EXPECT_EQ(row["runs"].size(), 3);  // 2, 4 and 3.
  EXPECT_EQ(row["metrics"]["highest_iters"]["mean"], 3);
}

TEST_F(Suites, ARunThatTheHostsRefuseFailsItsMarkAndIsTriedAgain) {
  const Command command = suite_command(small_suite, "--trials 1 --expect bytes>0");
  // It stands for a port that has gone: only the ranks find the fault.
  const Finished refused = run(join({{"env", "NCCL_SOCKET_IFNAME==missing0"}, command}));
  EXPECT_EQ(refused.status, 1) << refused.err;
  EXPECT_EQ(Json::parse(refused.out)["expectations"][0]["met"], false);
  EXPECT_EQ(run(command).status, 0);
}

TEST_F(Suites, ARowsNameShowsWhatAFlagHasReplaced) {
  const std::string text = R"(
draft = "ours"
[[test]]
id = "a"
workload = "allreduce"
metrics = ["jfi"]
options = { case = [{ name = "A", iters = 2 }, { name = "B", iters = 3 }], dtype = ["half", "float"] })";
  const Json summary = Json::parse(run(suite_command(text, "--list --iters 3 --dtype int8")).out);
  const Json& rows = summary["tests"][0]["rows"];
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[0]["parameters"], (Json{{"case", "A but iters=3"}, {"dtype", "int8"}}));
  EXPECT_EQ(rows[1]["parameters"]["case"], "B");
  EXPECT_THAT(summary["warnings"].dump(), HasSubstr("CHANGED"));
}

TEST_F(Suites, DoNotResumeOnceALaterRowHasChanged) {
  const auto with_second = [&](int iterations) {
    return run(suite_command(fmt::format(R"(
[[test]]
id = "a"
workload = "allreduce"
metrics = ["jfi"]
options = {{ size = "1K", case = [{{ name = "A", iters = 1 }}, {{ name = "B", iters = {} }}] }})",
                                         iterations)));
  };
  EXPECT_EQ(with_second(2).status, 0);
  EXPECT_THAT(with_second(3).err, HasSubstr("began with other settings"));
}

TEST_F(Suites, BadFilesAndFoldersAreRefusedWithNothingLost) {
  const std::string searching =
      "[[test]]\nid = 'a'\nworkload = 'incast'\nmetrics = ['jfi']\nsearch = { option = 'window', ";
  for (const auto& [text, fix] : std::vector<std::pair<std::string, std::string>>{
           {"", "at least one [[test]]"},
           {"[[test]]\nid = '../up'\nworkload = 'incast'", "line 1: id"},
           {"[[test]]\nid = 'a'\nworkload = 'incast'\nmetrics = ['jfi']\noptions = { sise = 1 }",
            "line 5: sise"},
           {"[[test]]\nid = 'a'\nworkload = 'incast'\nmetrics = ['jfi']\noptions = { size = [] }",
            "Change its lists"},
           {searching + "while = ['jif<1'] }", "not among the test's `metrics`"},
           {searching + "while = ['jfi<1'], halvings = -1 }", "give 0 to 30"}}) {
    const Finished result = run(suite_command(text));
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.err, HasSubstr(fix));
  }
  EXPECT_THAT(fabscope(words("suite training --np 4 --list --expect soak.drift<=5")).err,
              HasSubstr("Write 5%"));
  fs::create_directory(out);
  write_file(scratch, "run/mine.txt", "keep");
  EXPECT_THAT(run(suite_command(small_suite)).err, HasSubstr("Give a new folder"));
  EXPECT_EQ(std::distance(fs::directory_iterator{out}, {}), 1);
}

TEST_F(Suites, EveryBuiltInTestCanRunOnALargeCluster) {
  for (const std::string name : {"training", "inference"}) {
    for (const char* profile : {"quick", "full"}) {
      const Finished result = fabscope(
          words("suite " + name +
                " --list --json --np 16 --line-rate 400G --transport verbs --profile " + profile));
      ASSERT_EQ(result.status, 0) << result.err;
      const Json summary = Json::parse(result.out);
      for (const Json& test : summary["tests"])
        EXPECT_EQ(test["rows"].empty(), test["id"] == "failover") << test.dump();
    }
  }
}

TEST(SuiteFiles, TheManualListsEachTestOfBothDrafts) {
  const std::string page = read_file(FABSCOPE_SOURCE_DIR "/docs/drafts.md");
  for (const auto& [name, tests] : {std::pair{"training", 30}, {"inference", 33}}) {
    const auto coverage = suite::read_suite(fs::path{FABSCOPE_SOURCE_DIR} / "launch/suites" /
                                                (name + std::string{".toml"}),
                                            "full", 8)
                              .coverage;
    EXPECT_EQ(coverage.size(), tests);
    for (const auto& cells : coverage)
      EXPECT_THAT(page, HasSubstr(fmt::format("| {} |\n", fmt::join(cells, " | "))));
  }
}

TEST(PassMarks, ALimitTakesItsMetricsUnit) {
  using suite::Condition;
  EXPECT_EQ(Condition::parse("goodput_bits_per_s >= 390G").limit, 390e9);
  EXPECT_EQ(Condition::parse("ttft_p99_s<500ms").limit, 0.5);
  EXPECT_EQ(Condition::parse("absorbed_bytes>=1M").limit, 1 << 20);
  EXPECT_EQ(Condition::parse("busbw_gbytes_per_s>45.5").limit, 45.5);
  EXPECT_EQ(Condition::parse("busbw_gbytes_per_s>45.5 GB/s").limit, 45.5);
  EXPECT_DOUBLE_EQ(Condition::parse("a.busbw_fraction>=90%").limit, 0.9);
  EXPECT_DOUBLE_EQ(Condition::parse("drift>=-1%").limit, -0.01);
  EXPECT_FALSE(Condition::parse("losses<=0").admits(std::nullopt));
  EXPECT_THAT(refusal([] { Condition::parse("jct_ratio=1"); }), HasSubstr("in quotes"));
}

}  // namespace
}  // namespace fabscope::testing
