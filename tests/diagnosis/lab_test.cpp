#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

constexpr const char* rows = FABSCOPE_SOURCE_DIR "/tests/diagnosis/rows.py";

using Diagnosing = Programs;

TEST_F(Diagnosing, LongRowsInTheLabAreRight) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  if (!find_program("python3")) GTEST_SKIP() << "python3 is not installed";
  const Finished done = run({"python3", rows, program("fabscope")});
  EXPECT_EQ(done.status, 0) << done.out << done.err;
}

TEST_F(Diagnosing, FindsAStragglerThatASlowLinkHides) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const Json report =
      run_job(words("allreduce --np 4 --size 8M -n 6 --compute 20ms --lab 400M "
                    "--fault slow-link:rank=2,rate=200M --fault straggler:rank=1,delay=80ms"));
  std::set<std::pair<std::string, Json>> found;
  for (const Json& finding : report["findings"]) found.emplace(finding["cause"], finding["rank"]);
  EXPECT_TRUE(found.contains({"slow_link", 2}) && found.contains({"straggler", 1}))
      << report["findings"];
}

TEST_F(Diagnosing, NamesASlowRailWithItsHostAndNic) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const Json report =
      run_job(words("allreduce --np 8 --ranks-per-host 4 --size 4M -n 3 -w 1 -c 0 "
                    "--lab 100M --fault slow-link:rank=5,rate=25M"));
  EXPECT_EQ(report["setup"]["hosts"], 2);
  EXPECT_LT(report["collectives"][0]["line_rate_fraction"], 0.3);
  const Json& finding = report["findings"].at(0);
  EXPECT_EQ(finding["host"], "host1") << finding;
  EXPECT_EQ(finding["device"], "rail1");
  EXPECT_THAT(finding["summary"].get<std::string>(), HasSubstr("rail1 on host1"));
}

TEST_F(Diagnosing, ChargesASlowRailWithTheWaitsOfTheRanksThatForwardOverIt) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const Json report =
      run_job(words("alltoall --np 8 --ranks-per-host 4 --size 4M -n 4 -w 0 -c 0 "
                    "--lab 100M --fault slow-link:rank=5,rate=25M"));
  const Json& finding = report["findings"].at(0);
  EXPECT_EQ(finding["device"], "rail1");
  EXPECT_GT(finding["lost_s"], 0.6 * report["gap"]["job"]["gap_s"].get<double>());
}

TEST_F(Diagnosing, SaysOfOneHostInTheLabThatNoRailCarriedAnything) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const Json report = run_job(words("allreduce --np 2 --ranks-per-host 2 --size 1M --lab 100M"));
  EXPECT_EQ(report["collectives"][0]["line_rate_fraction"], nullptr);
  EXPECT_THAT(report["warnings"].at(0).get<std::string>(), HasSubstr("No bytes crossed"));
}

TEST_F(Diagnosing, APlanHasNoGapAndNoFinding) {
  const Json plan =
      Json::parse(fabscope(words("plan allreduce --np 8 --line-rate 400G --json")).out);
  EXPECT_EQ(plan["gap"]["job"], nullptr);
  EXPECT_THAT(plan["findings"], IsEmpty());
}

}  // namespace
}  // namespace fabscope::testing
