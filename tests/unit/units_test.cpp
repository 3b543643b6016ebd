#include "workloads/core/units.h"

#include "analysis/analyzers/common/formulas.h"
#include "tests/support/expect.h"
#include "workloads/core/collective.h"

namespace fabscope::testing {
namespace {

using namespace std::chrono_literals;

TEST(Sizes, AreBinaryAsInNcclTestsUnlessTheyEndInB) {
  EXPECT_EQ(parse_size("4096").count, 4096);
  EXPECT_EQ(parse_size("32M").count, 33'554'432);
  EXPECT_EQ(parse_size("32 MiB").count, 33'554'432);
  EXPECT_EQ(parse_size("32MB").count, 32'000'000);
  EXPECT_EQ(parse_size("1.5k").count, 1536);
  EXPECT_EQ(parse_size("8G").count, 8'589'934'592);
}

TEST(Sizes, ThatAreImpossibleAreRefused) {
  for (const char* text : {"", "-1", "M", "12Q", "1,5M", "nan", "inf", "1e30", "99999999T"}) {
    EXPECT_THAT(refusal([&] { parse_size(text); }), HasSubstr(text));
  }
}

TEST(Rates, AreDecimalBits) {
  for (const char* text : {"400G", "400g", "400Gbit/s", "400 Gbps", "400Gb/s", "400GbE", "4e11"}) {
    EXPECT_EQ(parse_rate(text).bits_per_s, 400e9) << text;
  }
  for (const char* text : {"50GB/s", "50GB", "400", "0", "fast"}) {
    EXPECT_THAT(refusal([&] { parse_rate(text); }), HasSubstr("400G"));
  }
}

TEST(Times, NeedAUnit) {
  EXPECT_DOUBLE_EQ(parse_time("200ms").count(), 0.2);
  EXPECT_DOUBLE_EQ(parse_time("1.5 us").count(), 1.5e-6);
  EXPECT_EQ(parse_time("0").count(), 0);
  EXPECT_EQ(parse_time("30", true).count(), 30);
  EXPECT_THAT(refusal([] { parse_time("50"); }), HasSubstr("unit"));
}

TEST(AlgoFactor, FollowsTheDefinition) {
  EXPECT_EQ(algo_factor(Collective::allreduce, 8), 1.75);
  EXPECT_EQ(algo_factor(Collective::allgather, 8), 0.875);
  EXPECT_EQ(algo_factor(Collective::reducescatter, 4), 0.75);
  EXPECT_EQ(algo_factor(Collective::alltoall, 2), 0.5);
  EXPECT_EQ(algo_factor(Collective::broadcast, 8), 1);
}

TEST(BusBandwidth, IsSizeTimesFactorOverTime) {
  EXPECT_DOUBLE_EQ(busbw_gbytes_per_s(Bytes{1'000'000'000}, 1.75, 10ms), 175);
}

TEST(Roofline, AddsWireTimeToCompute) {
  // AllReduce on 8 ranks: 1.75 x 8 Gbit at 400 Gbit/s is 35 ms.
  const auto jct = roofline_jct(100ms, Bytes{1'000'000'000}, 1.75, BitRate{400e9});
  EXPECT_NEAR(jct.value().count(), 0.135, 1e-12);
  EXPECT_FALSE(roofline_jct(100ms, Bytes{1024}, 1.75, std::nullopt));
}

TEST(Percentile, IsTheNearestRank) {
  std::vector<Seconds> samples;
  for (int i = 1; i <= 100; ++i) samples.emplace_back(i);
  EXPECT_EQ(percentile(samples, 99), 99s);
  EXPECT_EQ(percentile(samples, 50), 50s);
  samples.resize(20);
  EXPECT_EQ(percentile(samples, 95), 19s);
  EXPECT_EQ(percentile(samples, 99), 20s);
}

}  // namespace
}  // namespace fabscope::testing
