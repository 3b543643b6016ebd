// Switch telemetry: reading it, and lining it up with a run's phases.
#include <fmt/format.h>

#include "analysis/analyze.h"
#include "analysis/importers/switches/telemetry.h"
#include "analysis/render/format.h"
#include "analysis/render/report_tables.h"
#include "analysis/render/text.h"
#include "tests/system/fixture.h"
#include "workloads/input/timestamps.h"

namespace fabscope::testing {
namespace {

constexpr std::int64_t second = 1'000'000'000;
/// `date -ud 2025-03-01T12:00:00 +%s`
constexpr std::int64_t noon = 1'740'830'400;
constexpr const char* header = "time,switch,port,direction,class,counter,value\n";

TEST(SwitchTimes, AreTheSameInEveryNotation) {
  for (const char* text :
       {"1740830400.25", "1740830400,25", "1740830400250", "1,740,830,400,250", "1740830400250000",
        "1740830400250000000", "1.74083040025e9", "2025-03-01T12:00:00.25Z",
        "2025-03-01 13:00:00.250+01:00", "2025-03-01T06:30:00,25-0530", "20250301T120000.25Z",
        "2025-03-01 04:00:00.25 -0800 PST", "2025/03/01 12:00:00.250000000 UTC"}) {
    const auto time = parse_timestamp(text);
    ASSERT_TRUE(time) << text;
    EXPECT_EQ(time->unix_ns, noon * second + second / 4) << text;
    EXPECT_FALSE(time->lacks_zone) << text;
  }
  EXPECT_EQ(parse_timestamp("1740830400123456789").value().unix_ns, noon * second + 123'456'789);
  EXPECT_TRUE(parse_timestamp("2025-03-01 12:00:00").value().lacks_zone);
}

TEST(SwitchTimes, WithSlashesAreReadIfTheirOrderIsPlainOrGiven) {
  const auto at = [](const char* text, DateOrder order = DateOrder::unknown) {
    return parse_timestamp(text, order).value().unix_ns;
  };
  EXPECT_EQ(at("11/16/2023 6:15 PM"), at("2023-11-16 18:15"));
  EXPECT_EQ(at("16/11/23 18:15"), at("2023-11-16 18:15"));
  EXPECT_EQ(at("03/01/2025 12:00", DateOrder::day_first), at("2025-01-03 12:00"));
  EXPECT_EQ(at("03/01/2025 12:00", DateOrder::month_first), at("2025-03-01 12:00"));
}

TEST(SwitchTimes, AreNotGuessed) {
  for (const char* text : {"", "12.5", "45717.5", "03/01/2025 12:00:00", "2025-03-01", "nan",
                           "2025-02-30T12:00:00Z", "2025-03-01 12:00:00 CST"}) {
    EXPECT_FALSE(parse_timestamp(text)) << text;
  }
}

/// Rank 0's clock reads 100 s at noon. `a` runs from 10.5 to 20.5 s past noon, `b` from 22 to 26,
/// and `short` from 27.2 to 27.4.
class SwitchCounters : public ::testing::Test {
 protected:
  /// A row for each second from `first` to `last`.
  static std::string rows(const std::string& counter, const std::function<std::int64_t(int)>& value,
                          int first = 0, int last = 30) {
    std::string text;
    for (int time = last; time >= first; --time) {
      text += fmt::format("{},leaf1,Eth1/2,rx,3,{},{}\n", noon + time, counter, value(time));
    }
    return text;
  }

  static trace::RankTrace trace_of(int rank) {
    const auto at = [](double time) { return to_ns(Seconds{100 + time}); };
    const std::int64_t offset_ns = rank * 40 * second;
    return {.attributes = {{"rank", std::int64_t{rank}},
                           {"ranks", std::int64_t{2}},
                           {"complete", std::int64_t{1}},
                           {"clock_zero_unix_ns", (noon - 100) * second + offset_ns}},
            .phases = {{"a", "", 0, 1, 0, at(5), at(10.5)},
                       {"a", "", 0, 0, 1, at(10.5), at(15)},
                       {"a", "", 1, 0, 1, at(15), at(20.5)},
                       {"b", "", 0, 0, 2, at(22), at(26)},
                       {"short", "", 0, 0, 3, at(27.2), at(27.4)}},
            .clock = {{0, offset_ns, 0}}};
  }

  void take_in(const std::string& csv, Seconds ahead = {}, std::vector<int> ranks = {0, 1}) {
    const auto telemetry = read_switch_telemetry({write_file(scratch, "switch.csv", csv)}, ahead);
    report = analyze({.ranks = std::move(ranks),
                      .load = [](int rank, bool) { return trace_of(rank); },
                      .fabric = {&telemetry}});
  }

  const SwitchCounter& in(const std::string& phase) {
    const auto& all = report.switches.counters;
    return all.at(std::ranges::find(all, phase, &SwitchCounter::phase) - all.begin());
  }

  ScratchFolder scratch;
  Report report;
};

TEST_F(SwitchCounters, RiseExactlyBetweenSamplesAndWithinBoundsElsewhere) {
  // Past 2^63, where a double no longer sees 100.
  std::string csv = header;
  for (unsigned time = 0; time <= 30; ++time) {
    csv += fmt::format("{},leaf1,Eth1/2,ingress,3,PfcPauseFrames,{}\n", noon + time,
                       (1ULL << 63) + 100 * time);
  }
  take_in(csv);
  EXPECT_EQ(in("b").series, (SwitchSeries{"leaf1", "Eth1/2", "rx", "3", "PfcPauseFrames"}));
  EXPECT_EQ(in("b").quantity, SwitchQuantity::pauses);
  EXPECT_EQ(in("b").rise->at_least, 400);
  EXPECT_EQ(in("b").rise->at_most, 400);
  EXPECT_EQ(in("a").rise->at_least, 900);
  EXPECT_EQ(in("a").rise->estimate, 1000);
  EXPECT_EQ(in("a").rise->at_most, 1100);
  EXPECT_NEAR(in("").rise->estimate.value(), 2240, 1e-6);
  EXPECT_EQ(in("short").rise->at_least, 0);
  EXPECT_EQ(in("short").rise->at_most, 100);
  EXPECT_FALSE(in("short").rise->estimate);
  EXPECT_THAT(report.notes, Contains(HasSubstr("too far apart for short")));
  EXPECT_THAT(to_text(report), AllOf(HasSubstr("DUT-reported"), HasSubstr("+0 to 100")));
}

TEST_F(SwitchCounters, LineUpWithoutRank0AndWithAClockThatIsOff) {
  take_in(header + rows(
                       "drops", [](int time) { return time > 27 ? 7 : 0; }, 0, 40),
          Seconds{3}, {1});
  EXPECT_EQ(in("b").rise->estimate, 7);
  EXPECT_EQ(in("a").rise->estimate, 0);
}

TEST_F(SwitchCounters, HaveOnlyALowerBoundAfterAReset) {
  take_in(header + rows("drops", [](int time) { return time < 24 ? 1000 + time : time - 23; }));
  EXPECT_EQ(in("b").rise->at_least, 4);
  EXPECT_EQ(in("b").rise->resets, 1);
  EXPECT_FALSE(in("b").rise->at_most);
  EXPECT_FALSE(in("b").rise->estimate);
  EXPECT_EQ(in("a").rise->estimate, 10);
}

TEST_F(SwitchCounters, OfAGaugeAreItsSamplesInsideThePhase) {
  take_in(header + rows("queue_depth_bytes", [](int time) { return 10 * time; }));
  EXPECT_FALSE(in("b").rise);
  EXPECT_EQ(in("b").level->mean, 240);
  EXPECT_EQ(in("b").level->max, 260);
  EXPECT_EQ(in("b").samples, 5);
  EXPECT_FALSE(in("short").level);
}

TEST_F(SwitchCounters, ThatKeepFallingAreNotTakenForResets) {
  take_in(header + rows("ecn_marked", [](int time) { return 500 + time % 2; }));
  EXPECT_TRUE(in("b").is_gauge);
  EXPECT_THAT(report.notes, Contains(HasSubstr("taken as gauges: ecn_marked")));

  std::string csv = "Value;Kind;Metric;Interface;Device;Timestamp\n";
  for (int time = 0; time <= 30; ++time) {
    csv += fmt::format("{};delta;ecn_marked;1;s;{}\n", 500 + time % 2, (noon + time) * 1000);
  }
  take_in(csv);
  EXPECT_EQ(in("b").rise->estimate, 501 + 500 + 501 + 500);
}

TEST_F(SwitchCounters, TakeASpreadsheetsThousandsOnlyWhereTheyAreCertain) {
  const auto saved = [](const char* counter) {
    return fmt::format("time;switch;port;counter;value\n{1};s;1;{0};926\n{2};s;1;{0};1.063\n",
                       counter, noon + 22, noon + 26);
  };
  take_in(saved("drops"));
  EXPECT_EQ(in("b").rise->estimate, 137);
  EXPECT_THAT(refusal([&] { take_in(saved("utilization")); }), HasSubstr("grouped thousands"));
}

TEST_F(SwitchCounters, ShowASpineWhoseLeafHasBusierPorts) {
  std::string csv = header;
  for (const int time : {0, 30}) {
    for (int port = 0; port < 6; ++port)
      csv += fmt::format("{},leaf1,Eth{},tx,,bytes,{}\n", noon + time, port, time * 100);
    csv += fmt::format("{},spine1,Eth0,tx,,bytes,{}\n", noon + time, time);
  }
  take_in(csv);
  EXPECT_THAT(to_text(switch_tables(report)), AllOf(HasSubstr("spine1"), Not(HasSubstr("Eth5"))));
}

TEST_F(SwitchCounters, SayWhatTheyDoNotCover) {
  take_in(header + rows(
                       "drops", [](int time) { return time; }, 0, 24));
  EXPECT_EQ(in("b").coverage, 0.5);
  EXPECT_EQ(in("b").rise->at_least, 2);
  EXPECT_FALSE(in("b").rise->estimate);
  EXPECT_FALSE(in("short").rise);
  EXPECT_THAT(report.warnings, Contains(HasSubstr("not sampled from before the run")));

  take_in(header + rows(
                       "drops", [](int time) { return time; }, 3600, 3630));
  EXPECT_FALSE(in("").rise);
  EXPECT_THAT(report.warnings, Contains(HasSubstr("begin 3572.6 s after it ended")));
}

TEST_F(SwitchCounters, AreRefusedWithTheCause) {
  const auto refused = [&](const std::string& csv) { return refusal([&] { take_in(csv); }); };
  const std::string good = header + rows(
                                        "drops", [](int) { return 1; }, 0, 0);
  EXPECT_THAT(refused(header), HasSubstr("holds no switch counters"));
  EXPECT_THAT(refused("time,switch,port,counter\n1,2,3,4\n"), HasSubstr("no column 'value'"));
  EXPECT_THAT(refused(good + "03/01/2025,s,1,rx,3,drops,1\n"), HasSubstr("line 3: '03/01/2025'"));
  EXPECT_THAT(refused(good + "1740830401,s,1,up,3,drops,1\n"), HasSubstr("direction 'up'"));
  EXPECT_THAT(refused(good + "1740830401,s,1,rx,3,drops,many\n"), HasSubstr("value 'many'"));
  EXPECT_THAT(refused(good + rows(
                                 "drops", [](int) { return 2; }, 0, 0)),
              HasSubstr("two values"));
}

using SwitchCommand = Programs;

TEST_F(SwitchCommand, FindsARealRunByTheWallClock) {
  const auto now_ms = [] {
    return std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds{1};
  };
  const std::int64_t before = now_ms();
  const Json run = run_job(words("allreduce --np 2 --size 4K -n 4 --compute 50ms"));
  std::string csv = header;  // A counter of milliseconds.
  for (std::int64_t time = before; time <= now_ms() + 5; time += 5) {
    csv += fmt::format("{},leaf1,7,tx,3,out_packets,{}\n", time, time - before);
  }
  const Finished done =
      fabscope({"analyze", out, "--switch-counters", write_file(scratch, "s.csv", csv), "--json"});
  ASSERT_EQ(done.status, 0) << done.err;
  const Json row = Json::parse(done.out).at("switch_counters").at(1);
  EXPECT_EQ(row["phase"], "allreduce");
  EXPECT_EQ(row["observation_point"], "dut");
  EXPECT_EQ(row["coverage"], 1);
  EXPECT_NEAR(row["rise"], 1000 * row["duration_s"].get<double>(), 0.01);
  EXPECT_GE(row["rise"], 999 * run["job"]["jct_s"].get<double>());
}

}  // namespace
}  // namespace fabscope::testing
