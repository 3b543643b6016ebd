// fabscope compare, and its confidence intervals.
#include <random>

#include "analysis/compare/interval.h"
#include "tests/compare/made_up_log.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

using compare::Sample;

TEST(Interval, HasThePublishedValuesOfStudentsT) {
  for (const auto& [degrees, t] :
       {std::pair{1.0, 12.706}, {2, 4.303}, {4, 2.776}, {8, 2.306}, {30, 2.042}, {1e5, 1.960}}) {
    EXPECT_NEAR(compare::student_t(degrees), t, 0.001) << degrees;
  }
}

TEST(Interval, IsWelchsForRepeats) {
  // Each mean's relative variance is 0.01 / 3, so t(4) x sqrt(0.02 / 3) is 0.22670.
  const auto interval = compare::ratio_interval({{9, 10, 11}}, {{18, 20, 22}}).value();
  EXPECT_NEAR(interval.low, 2 * std::exp(-0.22670), 1e-4);
  EXPECT_NEAR(interval.high, 2 * std::exp(0.22670), 1e-4);
  EXPECT_FALSE(compare::ratio_interval({{10}}, {{20}}));
}

struct Noise {
  int runs, iterations;
  double correlation;   ///< Of one iteration with the next.
  double between_runs;  ///< The standard deviation of a run's level.
};

/// Times with a long tail: log-normal, about 10% wide.
Sample draw(std::mt19937_64& random, double level, const Noise& noise) {
  std::normal_distribution<double> normal;
  Sample sample;
  for (int run = 0; run < noise.runs; ++run) {
    const double own_level = level * std::exp(noise.between_runs * normal(random));
    std::vector<double> times(noise.iterations);
    double state = normal(random);
    for (double& time : times) {
      time = own_level * std::exp(0.1 * state);
      state = noise.correlation * state +
              std::sqrt(1 - noise.correlation * noise.correlation) * normal(random);
    }
    sample.runs.push_back(mean_of(times));
    sample.within = compare::spread_by_batches(times);
  }
  return sample;
}

/// How often the interval holds the true ratio, of 4,000 times: so to within about 0.7%.
double coverage(const Noise& a, const Noise& b) {
  std::mt19937_64 random{6};
  constexpr int trials = 4000;
  int hits = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const Sample first = draw(random, 1, a);
    const auto interval = compare::ratio_interval(first, draw(random, 1.2, b)).value();
    hits += interval.low <= 1.2 && 1.2 <= interval.high;
  }
  std::printf("%d and %d runs of %d iterations, correlation %g, %g between runs: %.1f%%\n", a.runs,
              b.runs, a.iterations, a.correlation, a.between_runs, 100.0 * hits / trials);
  return 1.0 * hits / trials;
}

TEST(Interval, CoversTheTruthAsOftenAsItClaims) {
  for (const Noise& noise : {Noise{1, 20, 0, 0},
                             {1, 100, 0.5, 0},
                             {1, 400, 0.9, 0},
                             {3, 20, 0.9, 0.05},
                             {10, 20, 0.5, 0.05}}) {
    EXPECT_NEAR(coverage(noise, noise), 0.95, 0.025);
  }
  EXPECT_NEAR(coverage({5, 20, 0.5, 0.05}, {1, 20, 0.5, 0.05}), 0.95, 0.025);
}

TEST(Interval, FromIterationsHasTheLimitsThatTheManualGives) {
  EXPECT_NEAR(coverage({1, 20, 0.5, 0}, {1, 20, 0.5, 0}), 0.90, 0.03);
  EXPECT_LT(coverage({1, 100, 0, 0.05}, {1, 100, 0, 0.05}), 0.5);
}

class Compare : public Programs {
 protected:
  /// A file with a run for each log.
  std::string file_of(const std::vector<MadeUpLog>& logs) {
    std::string text;
    for (const MadeUpLog& log : logs) text += log.text();
    return write_file(scratch, std::to_string(++files_) + ".log", text);
  }

  static Json compared(const std::string& a, const std::string& b, int status,
                       const std::string& threshold = "5%") {
    const Finished done = fabscope({"compare", a, b, "--threshold", threshold, "--json"});
    EXPECT_EQ(done.status, status) << done.err << done.out;
    return Json::parse(done.out);
  }

 private:
  int files_ = 0;
};

TEST_F(Compare, JudgesSingleLogsByTheThresholdAlone) {
  const std::string a = file_of({{{100, 200}}});
  const std::string b = file_of({{.times_us = {100, 220}, .version = 22902}});
  const Json result = compared(a, b, 3);
  EXPECT_EQ(result["regressions"], 2);
  EXPECT_EQ(result["settings"],
            Json::parse(R"([{"name": "library_version", "a": "2.28.7", "b": "2.29.2"}])"));
  const Json& row = result["collectives"][2];
  EXPECT_EQ(row["size_bytes"], 2'000'000);
  EXPECT_NEAR(row["slowdown"], 0.1, 1e-9);
  EXPECT_TRUE(row["slowdown_interval"].is_null());
  EXPECT_TRUE(row["verdict"].is_null());
  compared(a, b, 0, "10%");
  compared(b, a, 0);
  const Finished plain = fabscope({"compare", a, b});
  EXPECT_EQ(plain.status, 0);
  EXPECT_THAT(plain.out, AllOf(HasSubstr("+10.0%"), HasSubstr("no interval")));
}

TEST_F(Compare, TellsNoiseFromARegressionByRepeats) {
  const std::string a = file_of({{{100, 100}}, {{101, 130}}, {{99, 70}}});
  const Json result = compared(a, file_of({{{110, 110}}, {{111, 140}}, {{109, 80}}}), 3);
  EXPECT_EQ(result["collectives"][0]["interval_from"], "runs");
  EXPECT_EQ(result["collectives"][0]["regression"], true);
  EXPECT_EQ(result["collectives"][2]["verdict"], "unclear");
  EXPECT_EQ(result["collectives"][2]["regression"], false);
  EXPECT_THAT(result["warnings"].dump(), HasSubstr("too noisy"));
}

TEST_F(Compare, TakesAFolderAsRepeats) {
  const std::string one = file_of({{{100}}});
  file_of({{{102}}});
  write_file(scratch, "notes.txt", "hello");
  const Json result = compared(scratch.path(), one, 0);
  EXPECT_EQ(result["a"]["runs"], 2);
  EXPECT_NEAR(result["collectives"][0]["a"]["time_s"], 101e-6, 1e-12);
  EXPECT_EQ(result["collectives"][0]["interval_from"], "one side's runs");
  EXPECT_THAT(result["warnings"].dump(), HasSubstr("notes.txt"));
}

TEST_F(Compare, DoesNotCountOtherCollectivesAsRepeats) {
  std::string other = MadeUpLog{{100}, 2}.text();
  other.replace(other.find("all_reduce"), 10, "sendrecv");
  const std::string log = write_file(scratch, "two.log", MadeUpLog{{100}, 2}.text() + other);
  EXPECT_EQ(compared(log, log, 0)["a"]["runs"], 1);
}

TEST_F(Compare, GoesByBusbwAcrossRanks) {
  const Json result = compared(file_of({{{100}, 2}}), file_of({{{150}, 4}}), 0);
  EXPECT_NEAR(result["collectives"][0]["slowdown"], 0, 1e-9);
}

TEST_F(Compare, ChecksTheDraftsRuleOfComparability) {
  const auto simulated = [&](const std::string& name, const std::string& more) {
    const std::string folder = scratch.path() / name;
    const std::string topology = write_file(
        scratch, "fabric.toml", "line-rate = '400G'\nranks-per-leaf = 2\nspines = 2\n" + more);
    EXPECT_EQ(fabscope(join({words("simulate allreduce --np 4 --size 1M -n 2"),
                             {"--topology", topology, "--out", folder}}))
                  .status,
              0);
    return folder;
  };
  const std::string first = simulated("a", "");
  const Json same = compared(first, simulated("b", ""), 0, "1000%");
  EXPECT_EQ(same["comparable"], true) << same["comparability"];
  EXPECT_EQ(same["comparability"].size(), 8);
  const Json other = compared(first, simulated("c", "oversubscription = 2"), 0, "1000%");
  EXPECT_EQ(other["comparable"], false);
  EXPECT_THAT(other["notes"][0], HasSubstr("differ in oversubscription."));
  EXPECT_TRUE(compared(file_of({{{100}}}), file_of({{{100}}}), 0)["comparable"].is_null());
}

TEST_F(Compare, PassesNothingThatFailedOrStoppedEarly) {
  const MadeUpLog log{{100, 200}};
  const std::string a = file_of({log});
  const Json cut =
      compared(a, write_file(scratch, "cut", log.heading() + MadeUpLog{{100}}.rows()), 1);
  EXPECT_EQ(cut["a"]["unmatched"].size(), 2);
  compared(a, write_file(scratch, "failed", log.heading() + "a: Test timeout (9s) x.cu:1\n"), 1);
}

TEST_F(Compare, RefusesWhatItCannotCompare) {
  const std::string a = file_of({{{100}}});
  for (const auto& [command, cause] : std::vector<std::pair<Command, std::string>>{
           {{"compare", a, file_of({{{100}, 4, 4000}})}, "nothing can be compared"},
           {{"compare", a, a, "--threshold", "0.05"}, "Write it like 5%"},
           {{"compare", a, out}, "does not exist"},
           {{"compare", a}, "B is required"}}) {
    const Finished done = fabscope(command);
    EXPECT_EQ(done.status, 2);
    EXPECT_THAT(done.err, HasSubstr(cause));
  }
}

TEST_F(Compare, SetsRunsAgainstEachOtherAndAgainstALog) {
  const std::string a = out;
  const Json first = run_job(words("allreduce --np 2 --size 1MB -n 10 --compute 5ms"));
  const std::string b = out = scratch.path() / "b";
  const Json second = run_job(words("allreduce --np 2 --size 1MB -n 10 --compute 5ms -w 2"),
                              words("-x FABSCOPE_TCP_SOCKETS=3"));
  const Json result = compared(a, b, 0, "900000%");
  EXPECT_THAT(result["settings"].dump(),
              AllOf(HasSubstr("warmup_iterations"), HasSubstr("sockets_per_connection")));
  const auto ratio = [&](const char* pointer) {
    const Json::json_pointer where{pointer};
    return second[where].get<double>() / first[where].get<double>();
  };
  EXPECT_NEAR(result["collectives"][0]["slowdown"], ratio("/collectives/0/time_s/mean") - 1, 1e-9);
  EXPECT_NEAR(result["job"]["slowdown"], ratio("/job/jct_s") - 1, 1e-9);
  EXPECT_EQ(result["collectives"][0]["interval_from"], "iterations");
  EXPECT_LT(result["collectives"][0]["slowdown_interval"][0], result["collectives"][0]["slowdown"]);

  const Json mixed = compared(a, file_of({{{10}, 2}}), 0);
  EXPECT_EQ(mixed["timed_by"], "nccl-tests");
  ASSERT_EQ(mixed["collectives"].size(), 1);
  EXPECT_EQ(mixed["collectives"][0]["a"]["time_s"],
            first["collectives"][0]["nccl_tests"]["time_s"]);
  EXPECT_EQ(mixed["collectives"][0]["b"]["in_place"], false);
  EXPECT_TRUE(mixed["job"].is_null());

  out = scratch.path() / "longer";
  run_job(words("allreduce --np 2 --size 1MB -n 20 --compute 5ms"));
  EXPECT_TRUE(compared(a, out, 0, "900000%")["job"]["slowdown"].is_null());
}

}  // namespace
}  // namespace fabscope::testing
