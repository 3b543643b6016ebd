// What stays of a job that outgrows its disk.
#include <sys/mman.h>

#include <csignal>
#include <random>
#include <thread>

#include "plugin/record/windows.h"
#include "tests/windows/long_job.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::Each;
using ::testing::Ge;
using ::testing::Le;

/// Without its rings, which do not grow.
std::uintmax_t detail_bytes(const fs::path& spool) {
  std::uintmax_t sum = 0;
  for (const auto& file : fs::directory_iterator{spool})
    sum += file.path().stem() == "ring" ? 0 : file.file_size();
  return sum;
}

TEST_F(LongJob, StaysWithinItsKeepAndHasExactTotals) {
  record();
  for (const auto& spool : fs::directory_iterator{out / "spool"})
    EXPECT_LE(detail_bytes(spool), job.keep * 3 / 4);
  const Json report = analyze();
  EXPECT_EQ(report["complete"], true);
  EXPECT_THAT(report["findings"], IsEmpty());
  EXPECT_EQ(report["stretch"]["totals"],
            (Json{{"operations", 4 * job.calls},
                  {"transfers", 4 * job.calls},
                  {"sent_bytes", 4 * job.calls * DictatedJob::transfer_bytes}}));
  ASSERT_EQ(report["collectives"].size(), 1);
  const Json& row = report["collectives"][0];
  EXPECT_EQ(row["iterations"], job.calls);
  EXPECT_EQ(row["phase"], "step");
  EXPECT_TRUE(row["time_s"].is_null());
  // 1 MB x 2(n-1)/n in 2 ms.
  EXPECT_NEAR(row["nccl_tests"]["busbw_gbytes_per_s"].get<double>(), 0.75, 1e-6);
  EXPECT_NEAR(report["step_time_s"].get<double>(), 0.5, 0.01);
  // The first reading has the first call's bytes already.
  EXPECT_EQ(
      report["fabric_health"][0]["counters"],
      (Json{{"link_downed", 0}, {"tx_bytes", (job.calls - 1) * DictatedJob::transfer_bytes}}));

  const RawTrace trace{out, 2};
  EXPECT_THAT(trace.numbers("connections/bytes"), Each(job.calls * DictatedJob::transfer_bytes));
  EXPECT_EQ(sum_of(trace.numbers("histograms/transfers")), 2 * job.calls);
  EXPECT_EQ(std::ssize(trace.transfers()) + trace.attribute("capped_transfers"), 2 * job.calls);
  EXPECT_EQ(trace.numbers("operations/sequence").back(), job.calls - 1);
  EXPECT_LT(trace.attribute("kept_operations"), job.calls / 10);
  EXPECT_THAT(fabscope({"analyze", out}).out, HasSubstr("exact sums over windows"));
}

TEST_F(LongJob, IsSealedInPartsWithNothingLeftOut) {
  job = {.folder = out, .ranks = 2, .calls = 300'000};
  record();
  const Json row = analyze()["collectives"][0];
  EXPECT_EQ(row["iterations"], job.calls);
  EXPECT_EQ(row["timed_by"], "kernel");
  EXPECT_NEAR(row["time_s"]["max"].get<double>(), 200e-6, 1e-9);
  EXPECT_EQ(row["fabric_bytes_per_rank"], DictatedJob::transfer_bytes);

  const RawTrace trace{out, 1};
  EXPECT_EQ(trace.numbers("totals/transfers"), std::vector<std::int64_t>(2 * job.calls, 1));
  const std::vector<std::int64_t> phases = trace.numbers("operations/phase");
  for (const RawTrace::Transfer& each : trace.transfers()) {
    ASSERT_EQ(each.phase, 1 + each.operation / DictatedJob::calls_in_step);
    ASSERT_EQ(phases.at(each.operation), each.phase);
  }
  EXPECT_EQ(trace.numbers("phases/end_ns").front(), trace.numbers("operations/end_ns").back());
}

TEST_F(LongJob, LosesNoAcceptedTotalWhenItIsKilled) {
  auto* const accepted = static_cast<volatile std::int64_t*>(::mmap(
      nullptr, sizeof(std::int64_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  job.calls = INT64_MAX;
  job.keep = 1 << 20;
  job.ranks = 1;
  const char* const wanted = std::getenv("FABSCOPE_TEST_KILLS");
  for (int seed = 0; seed < (wanted ? std::stoi(wanted) : 12); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    fs::remove_all(out);
    *accepted = 0;
    Process rank{[&] { job.record(0, [&](std::int64_t calls) { *accepted = calls; }); }};
    eventually([&] { return *accepted > 4000; });
    std::this_thread::sleep_for(std::chrono::microseconds{random() % 200'000});
    ::kill(rank.pid(), SIGKILL);
    rank.wait();

    EXPECT_EQ(analyze()["lost_records"], 0);
    const RawTrace trace{out, 0};
    const std::int64_t calls = *accepted;
    EXPECT_THAT(sum_of(trace.numbers("operation_windows/calls")), AllOf(Ge(calls), Le(calls + 1)));
    // The first is not timed.
    EXPECT_THAT(sum_of(trace.numbers("operation_windows/timed_calls")),
                AllOf(Ge(calls - 1), Le(calls)));
    const std::int64_t transfers = sum_of(trace.numbers("connection_windows/transfers"));
    EXPECT_THAT(transfers, AllOf(Ge(2 * calls), Le(2 * calls + 2)));
    EXPECT_EQ(sum_of(trace.numbers("histograms/transfers")), transfers);
  }
}

TEST_F(LongJob, NamesTheRankThatHungItAfterItsFirstCallsAreGone) {
  job.absent_rank = 1;
  record();
  for (const Command& flags : {Command{}, Command{"--last", "10s"}}) {
    const Json findings = analyze(flags)["findings"];
    ASSERT_EQ(findings.size(), 1) << findings;
    EXPECT_THAT(findings[0]["summary"],
                HasSubstr("rank 1, which never entered collective 60001 of group dp"));
  }
  EXPECT_THAT(analyze({"--until", "290s"})["findings"], IsEmpty());
}

TEST(Windows, GrowCoarserWithAgeAndKeepTheirSumsOverAMonth) {
  constexpr std::int64_t second = 1'000'000'000, start = 1'800'000'000, month = 30 * 86'400,
                         fault = start + 1001;
  spool::Windows windows;
  const std::uint32_t series = windows.number_of({});
  for (std::int64_t time = start; time < start + month; ++time) {
    // Twice an hour it waits a minute for a checkpoint.
    const std::int64_t wait_ns = time % 1800 == 1799 ? 60 * second : 0;
    const std::int64_t busy_ns =
        (time >= fault && time < fault + 10 ? 7 : 2) * second / 10 + wait_ns;
    windows.at(time * second).totals[series] += {1000, 1000, 1000, 1000, busy_ns, busy_ns, wait_ns};
    if (time % 128 == 0) windows.coarsen(8 << 20);
  }
  const auto& all = windows.by_start();
  EXPECT_LE(all.size(), 1024 + 128);
  std::int64_t calls = 0;
  for (const auto& [start_ns, window] : all) {
    calls += window.totals.at(series).count;
    EXPECT_LE(window.length_ns(), second + ((start + month) * second - start_ns) / 4);
  }
  EXPECT_EQ(calls, 1000 * month);
  const spool::Slowdown found = windows.slowdowns().at(0);
  EXPECT_EQ(TimeSpan{found}, (TimeSpan{fault * second, (fault + 10) * second}));
  // The usual pace of old, coarse windows includes the checkpoints.
  EXPECT_NEAR(found.lost_ns, 5e9, 0.15 * 5e9);
}

TEST_F(LongJob, OfFormat4OpensSealedAndUnsealed) {
  const fs::path stored = FABSCOPE_SOURCE_DIR "/tests/stored/format-4";
  const Json expected = Json::parse(read_file(stored / "analysis.json"));
  for (const char* kind : {"run", "unsealed"}) {
    fs::remove_all(out);
    fs::copy(stored / kind, out, fs::copy_options::recursive);
    const Json report = analyze();
    EXPECT_EQ(report["stretch"]["totals"], expected["totals"]);
    EXPECT_EQ(report["collectives"][0]["iterations"], expected["iterations"]);
    ASSERT_EQ(report["findings"].size(), 1);
    EXPECT_EQ(report["findings"][0]["rank"], expected["late_rank"]);
  }
}

}  // namespace
}  // namespace fabscope::testing
