// Faults of ten seconds, anywhere in a run.
#include "tests/windows/long_job.h"

namespace fabscope::testing {
namespace {

class Slowdowns : public LongJob {
 protected:
  /// Its time and its cost within 15%.
  void expect_found(const Json& findings, const Fault& fault, const char* cause,
                    double lost_s) const {
    const auto found = std::ranges::find_if(findings, [&](const Json& each) {
      return std::abs(each["start_unix_s"].template get<double>() - job.unix_s(fault.start_s)) <=
             0.15 * fault.length_s;
    });
    ASSERT_NE(found, findings.end()) << fault.start_s << " s: " << findings.dump(1);
    const Json& finding = *found;
    EXPECT_EQ(finding["cause"], cause);
    EXPECT_TRUE(finding["rank"] == fault.rank ||
                (fault.kind == Fault::slow_link && finding["alternative"]["rank"] == fault.rank))
        << finding.dump(1);
    EXPECT_NEAR(finding["end_unix_s"].get<double>(), job.unix_s(fault.start_s + fault.length_s),
                0.15 * fault.length_s);
    EXPECT_NEAR(finding["lost_s"].get<double>(), lost_s, 0.15 * lost_s);
  }

  void expect_all_found() const {
    record();
    const Json findings = analyze()["findings"];
    EXPECT_EQ(findings.size(), job.faults.size()) << findings.dump(1);
    for (const Fault& fault : job.faults) {
      expect_found(findings, fault, fault.kind == Fault::slow_link ? "slow_link" : "straggler",
                   fault.length_s / (fault.kind == Fault::stall ? 1 : 2));
    }
  }
};

TEST_F(Slowdowns, OfALateRankAreFoundEarlyMidwayAndLate) {
  job.faults = {{Fault::late, 2, 3.3}, {Fault::late, 0, 150.7}, {Fault::late, 3, 301.1}};
  expect_all_found();
}

TEST_F(Slowdowns, OfALinkAreFoundEarlyMidwayAndLate) {
  job.faults = {
      {Fault::slow_link, 2, 3.3}, {Fault::slow_link, 0, 150.7}, {Fault::slow_link, 3, 301.1}};
  expect_all_found();
}

TEST_F(Slowdowns, AreAllFoundWhereTheDetailOfOnlySomeCanBeKept) {
  job.calls *= 3;
  job.keep = 1 << 20;
  for (int i = 0; i < 4; ++i)
    job.faults.push_back({i % 2 ? Fault::late : Fault::slow_link, i, 70.0 + 200 * i});
  expect_all_found();
}

TEST_F(Slowdowns, AreFoundInARunThatHasAllItsDetailToo) {
  job.keep = 1 << 30;
  job.faults = {{Fault::late, 1, 200.5}, {Fault::stall, 3, 100.2}};
  expect_all_found();
}

TEST_F(Slowdowns, ThatLastAllAlongCostWhatTheWholeRunLost) {
  job.faults = {{Fault::late, 3, 0, 600}};
  expect_all_found();
}

TEST_F(Slowdowns, KeepTheirDetailOnEveryRank) {
  job.keep = 8 << 20;
  job.faults = {{Fault::late, 2, 30}};
  record();
  const Json report = analyze({"--from", "32s", "--until", "34s"});
  EXPECT_TRUE(report["stretch"]["totals"].is_null());
  EXPECT_NEAR(report["collectives"][0]["time_s"]["p50"].get<double>(), 7e-3, 1e-6);
  ASSERT_EQ(report["findings"].size(), 1);
  EXPECT_EQ(report["findings"][0]["rank"], 2);
  EXPECT_NEAR(report["findings"][0]["lost_s"].get<double>(), 1, 0.1);
}

TEST_F(Slowdowns, AreFoundWithoutKernelTimesByTheRateOfCalls) {
  job.has_kernel_times = false;
  job.keep = 4 << 20;
  job.faults = {{Fault::slow_link, 2, 100}};
  expect_all_found();
}

TEST_F(Slowdowns, WithoutTransfersHaveNoPlace) {
  job.has_transfers = false;
  job.faults = {{Fault::slow_link, 2, 100}};
  record();
  const Json findings = analyze()["findings"];
  ASSERT_EQ(findings.size(), 1);
  EXPECT_TRUE(findings[0]["rank"].is_null());
  EXPECT_NEAR(findings[0]["lost_s"].get<double>(), 5, 0.75);
}

TEST_F(Slowdowns, AreNotStartUpCheckpointsOrAShortPause) {
  job.faults = {
      {Fault::stall, 1, 0.1, 20}, {Fault::checkpoint, 0, 100, 30}, {Fault::stall, 2, 200, 3}};
  record();
  EXPECT_THAT(analyze()["findings"], IsEmpty());
}

}  // namespace
}  // namespace fabscope::testing
