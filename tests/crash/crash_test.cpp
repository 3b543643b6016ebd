// Real jobs whose rank is killed or whose disk is full, against what a witness saw of each rank.
// FABSCOPE_TEST_KILLS sets how many seeded moments are tried.
#include <cstring>
#include <numeric>
#include <random>
#include <set>

#include "tests/crash/witness.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::Ge;
using ::testing::Le;

constexpr int ranks = 3;
/// Small operations, large ones, and grouped receives.
constexpr const char* job = R"(check = 0
[[phase]]
workload = "allreduce"
size = "6K"
iters = 150
[[phase]]
workload = "allreduce"
size = "1M"
iters = 10
[[phase]]
workload = "alltoall"
size = "3M"
iters = 5
)";

std::int64_t sum_of(const std::vector<std::int64_t>& values) {
  return std::accumulate(values.begin(), values.end(), std::int64_t{0});
}

class Crash : public Programs {
 protected:
  [[nodiscard]] Command witnessed(const Command& exports, const Command& workload) const {
    return join({mpirun(ranks),
                 words("--mca odls_base_sigkill_timeout 0 -x LD_PRELOAD=" FABSCOPE_WITNESS),
                 {"-x", "WITNESS_FOLDER=" + witnesses.path().string()},
                 exports,
                 {program("fabscope-emulator")},
                 workload,
                 words("--backend host --transport tcp --out"),
                 {out}});
  }

  [[nodiscard]] Testimony testimony(int rank) const {
    Testimony seen{};
    read_file(witnesses.path() / std::to_string(rank))
        .copy(reinterpret_cast<char*>(&seen), sizeof seen);
    return seen;
  }

  [[nodiscard]] bool has_trace(int rank) const {
    return fs::exists(out / ("rank-0000" + std::to_string(rank) + ".h5"));
  }

  /// The witness has not counted the call that was under way, nor sends that were refused so far.
  void expect_all_that_was_accepted(int rank) const {
    SCOPED_TRACE("rank " + std::to_string(rank));
    const Testimony seen = testimony(rank);
    const RawTrace trace{out, rank};
    constexpr std::int64_t group = 4, piece_bytes = 512 << 10;
    const auto from = [](std::int64_t minimum, std::int64_t more) {
      return AllOf(Ge(minimum), Le(minimum + more));
    };
    EXPECT_EQ(trace.attribute("lost_records"), 0);
    EXPECT_THAT(sum_of(trace.numbers("totals/transfers")), from(seen.completed, group));
    EXPECT_THAT(sum_of(trace.numbers("totals/bytes")),
                from(seen.completed_bytes, group * piece_bytes));
    EXPECT_THAT(std::ranges::count(trace.texts("operations/algorithm"), "RING"),
                from(seen.collectives, 1));
    const auto posted = trace.numbers("transfers/posted_ns");
    EXPECT_THAT(
        std::ssize(posted) - std::ranges::count(posted, -1) + trace.attribute("capped_transfers"),
        from(seen.posted, group));

    const auto connections = trace.numbers("transfers/connection");
    std::set<std::pair<std::int64_t, std::int64_t>> distinct;
    for (std::size_t i = 0; const std::int64_t sequence : trace.numbers("transfers/sequence")) {
      EXPECT_TRUE(distinct.emplace(connections[i++], sequence).second)
          << "a transfer is there twice";
    }
    if (trace.attribute("complete")) {
      EXPECT_NE(seen.began_ns[sealing], 0) << "it looks whole, but the rank had not finished";
    }
  }

  /// Returns where the victim was.
  std::string check_killed_run(int victim, const Json& whole) const {
    const bool had_finished = testimony(victim).began_ns[sealing] != 0;
    const bool had_trace = has_trace(victim);
    for (int rank = 0; rank < ranks; ++rank) {
      if (has_trace(rank)) expect_all_that_was_accepted(rank);
    }
    const Finished analysis = fabscope({"analyze", out, "--json"});
    const Json report = Json::parse(analysis.out, nullptr, false);
    EXPECT_TRUE(report.is_object()) << analysis.err;
    if (!report.is_object()) return "no analysis";
    bool all_whole = true;
    for (int rank = 0; rank < ranks; ++rank) {
      expect_all_that_was_accepted(rank);
      all_whole &= RawTrace{out, rank}.attribute("complete") == 1;
    }
    EXPECT_EQ(report["complete"], all_whole);
    EXPECT_EQ(report["lost_records"], 0);
    EXPECT_TRUE(had_finished || !all_whole);
    for (std::size_t row = 0; all_whole && row < whole["collectives"].size(); ++row) {
      for (const char* key : {"iterations", "fabric_bytes_per_rank"}) {
        EXPECT_EQ(report["collectives"][row][key], whole["collectives"][row][key]);
      }
    }
    if (!had_finished) return "running";
    if (RawTrace{out, victim}.attribute("complete") == 0) return "closing its spool";
    return had_trace ? "with its trace in place" : "sealing";
  }

  ScratchFolder witnesses;
};

TEST_F(Crash, AKilledRankLeavesEveryRecordThatWasAccepted) {
  const Command workload{write_file(scratch, "job.toml", job)};
  const Finished reference = run(witnessed({}, workload));
  ASSERT_EQ(reference.status, 0) << reference.err;
  const Json whole = Json::parse(fabscope({"analyze", out, "--json"}).out);
  ASSERT_EQ(whole["complete"], true);
  const auto began_ns = testimony(0).began_ns;

  const char* const wanted = std::getenv("FABSCOPE_TEST_KILLS");
  std::map<std::string, int> moments;
  for (int seed = 0; seed < (wanted ? std::stoi(wanted) : 4); ++seed) {
    std::mt19937_64 random(seed);
    const auto victim = static_cast<int>(random() % ranks);
    const Stage stage = seed % 2 ? sealing : running;
    const std::string kill = std::to_string(victim) + " " + std::to_string(stage) + " " +
                             std::to_string(random() % (began_ns[stage + 1] - began_ns[stage]));
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + kill);
    fs::remove_all(out);
    for (int rank = 0; rank < ranks; ++rank) fs::remove(witnesses.path() / std::to_string(rank));
    // Under a low cap the kill also meets segments that are being made and folded.
    const Command exports{
        "-x", "WITNESS_KILL=" + kill,
        "-x", "FABSCOPE_RING_RECORDS=8192",
        "-x", seed % 4 < 2 ? "FABSCOPE_MAX_TRANSFERS=100000" : "FABSCOPE_MAX_TRANSFERS=256"};
    EXPECT_NE(run(witnessed(exports, workload)).status, 0);
    ++moments[check_killed_run(victim, whole)];
  }
  for (const auto& [where, count] : moments) std::printf("%d killed: %s\n", count, where.c_str());
}

TEST_F(Crash, AJobGoesOnWhenItsDiskIsFullAndTheLossIsShown) {
  fs::create_directory(out);
  const fs::path copy = scratch.path() / "copy";
  const Command on_small_disk{
      "unshare",
      "--map-root-user",
      "--mount",
      "sh",
      "-c",
      R"(mount -t tmpfs -o size=2m tmpfs "$0" || exit 77; to=$1; shift; "$@"; cp -r "$0" "$to")",
      out,
      copy};
  if (const Finished probe = run(join({on_small_disk, {"true"}})); probe.status != 0) {
    GTEST_SKIP() << lacking("lab", "cannot mount a tmpfs: " + probe.err);
  }
  fs::remove_all(copy);
  constexpr std::int64_t iterations = 2000, transfers = iterations * 2 * 2 * (ranks - 1);
  const Finished done = run(
      join({on_small_disk,
            witnessed(words("-x FABSCOPE_RING_RECORDS=1024"),
                      words("allreduce --size 3K -c 0 -w 0 -n " + std::to_string(iterations)))}));
  EXPECT_THAT(done.err, HasSubstr("No space left on device"));
  EXPECT_THAT(done.err, Not(HasSubstr("signal")));

  const Finished analysis = fabscope({"analyze", copy, "--json"});
  const Json report = Json::parse(analysis.out);
  std::int64_t lost = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    EXPECT_EQ(testimony(rank).completed, transfers);
    const RawTrace trace{copy, rank};
    EXPECT_GE(sum_of(trace.numbers("totals/transfers")) + trace.attribute("lost_records"),
              transfers);
    lost += trace.attribute("lost_records");
  }
  EXPECT_GT(lost, 0);
  EXPECT_EQ(report["lost_records"], lost);
  EXPECT_EQ(report["complete"], false);
  EXPECT_THAT(fabscope({"analyze", copy}).out, HasSubstr("lost"));
}

}  // namespace
}  // namespace fabscope::testing
