// --last, --from and --until.
#include "analysis/windows/stretch.h"

#include "tests/windows/long_job.h"

namespace fabscope::testing {
namespace {

class Stretches : public LongJob {};

TEST(Moments, AreTimesOfDayDatesUnixTimesOrTimesSinceTheStart) {
  ::setenv("TZ", "CET-1", 1);
  ::tzset();
  constexpr std::int64_t second = 1'000'000'000, noon_utc = 1'772'366'400 * second;  // 2026-03-01
  const TimeSpan run{noon_utc, noon_utc + 20 * 3600 * second};
  const auto from = [&](const char* text, TimeSpan within) {
    return (Stretch{.from = parse_moment(text)}.within(within).start_ns - noon_utc) / second;
  };
  for (const char* text : {"14:00", "14:00:00", "2026-03-01 14:00", "2026-03-01T13:00:00Z",
                           "1772370000", "1h", "60min"})
    EXPECT_EQ(from(text, run), 3600) << text;
  EXPECT_EQ(from("01:30", run), 12 * 3600 + 1800);
  EXPECT_THAT(
      [&] {
        from("14:00", {run.start_ns, run.end_ns + 10 * 3600 * second});
      },
      ::testing::ThrowsMessage<std::runtime_error>(HasSubstr("Give the date too")));
  EXPECT_THAT([&] { from("2026-03-04 14:00", run); },
              ::testing::ThrowsMessage<std::runtime_error>(
                  HasSubstr("lasted from 2026-03-01 13:00:00 to 2026-03-02 09:00:00 CET")));
  EXPECT_THAT([] { parse_moment("noon"); },
              ::testing::ThrowsMessage<std::runtime_error>(HasSubstr("like 14:05")));
  ::unsetenv("TZ");
  ::tzset();
}

TEST_F(Stretches, HaveAllTablesWhereTheDetailIsKeptAndTheWindowsTotalsElsewhere) {
  record();
  const Json newest = analyze({"--last", "3s"});
  const Json& row = newest["collectives"].at(0);
  EXPECT_EQ(row["timed_by"], "kernel");
  // A call every 5 ms. The run ends with its last window.
  EXPECT_NEAR(row["iterations"].get<double>(), 500, 105);
  EXPECT_EQ(row["fabric_bytes_per_rank"], DictatedJob::transfer_bytes);

  EXPECT_NEAR(analyze({"--last", "1.1s"})["step_time_s"].get<double>(), 0.5, 0.01);

  const Json older = analyze({"--from", "100s", "--until", "200s"});
  const double length_s =
      older["stretch"]["end_unix_s"].get<double>() - older["stretch"]["start_unix_s"].get<double>();
  EXPECT_NEAR(length_s, 101, 4);
  EXPECT_EQ(older["collectives"].at(0)["timed_by"], "windows");
  EXPECT_NEAR(older["collectives"][0]["iterations"].get<double>(), 200 * length_s, 20);

  const Finished beyond = fabscope({"analyze", out, "--from", "1h"});
  EXPECT_EQ(beyond.status, 2);
  EXPECT_THAT(beyond.err, HasSubstr("has nothing in that stretch"));
}

TEST_F(Stretches, AreExportedAndReported) {
  job = {.folder = out, .ranks = 2, .calls = 2000, .slower = 10};
  record();
  const auto csv = scratch.path() / "csv", json = scratch.path() / "t.json",
             page = scratch.path() / "p.html";
  const Command stretch = words("--from 2s --until 3s");
  ASSERT_EQ(fabscope(join({{"export", out, "--format", "csv", "--out", csv}, stretch})).status, 0);
  EXPECT_NEAR(std::ranges::count(read_file(csv / "operations.csv"), '\n'), 2 * 200, 8);
  EXPECT_NEAR(std::ranges::count(read_file(csv / "transfers.csv"), '\n'), 4 * 200, 16);
  EXPECT_EQ(std::ranges::count(read_file(csv / "operation_windows.csv"), '\n'), 1 + 2 * 2);
  ASSERT_EQ(
      fabscope(join({{"export", out, "--format", "perfetto", "--out", json}, stretch})).status, 0);
  const Json events = Json::parse(read_file(json))["traceEvents"];
  EXPECT_NEAR(
      std::ranges::count_if(events, [](const Json& each) { return each["name"] == "allreduce"; }),
      2 * 200, 8);
  ASSERT_EQ(fabscope(join({{"report", out, "--out", page}, stretch})).status, 0);
  EXPECT_THAT(read_file(page), HasSubstr(local_time(job.start_unix_ns).substr(0, 4)));
}

TEST_F(Stretches, OfARunningJobAreReadWhileItGivesUpSegments) {
  job.calls = INT64_MAX;
  job.ranks = 1;
  job.keep = 16 << 20;
  const auto mark = scratch.path() / "under-way";
  Process rank{[&] {
    job.record(0, [&](std::int64_t calls) {
      if (calls == 50'000) std::ofstream{mark}.put('1');
      if (calls > 50'000 && calls % 10 == 0) ::usleep(1000);
    });
  }};
  eventually([&] { return std::filesystem::exists(mark); });
  const Json report = analyze();
  EXPECT_EQ(report["running"], true);
  EXPECT_GE(report["stretch"]["totals"]["operations"], 48'000);
  const Command stretch = words("--last 1s");
  EXPECT_EQ(fabscope(join({{"report", out, "--out", scratch.path() / "p.html"}, stretch})).status,
            0);
  EXPECT_EQ(
      fabscope(join({{"export", out, "--format", "csv", "--out", scratch.path() / "csv"}, stretch}))
          .status,
      0);
}

TEST_F(Stretches, OfAnEmulatedRunHaveItsIterationsOnEveryRank) {
  const Json whole = run_job(words("allreduce --np 2 --size 4K -n 40 -w 0 --compute 25ms"));
  const Json part = analyze(words("--from 300ms --until 600ms"));
  const auto iterations = part["collectives"].at(0)["iterations"].get<double>();
  EXPECT_THAT(iterations, AllOf(::testing::Gt(0), ::testing::Le(14)));
  EXPECT_EQ(part["collectives"][0]["fabric_bytes_per_rank"],
            whole["collectives"][0]["fabric_bytes_per_rank"]);
  EXPECT_NEAR(part["job"]["compute_s"].get<double>(), 0.025 * iterations, 1e-9);
}

}  // namespace
}  // namespace fabscope::testing
