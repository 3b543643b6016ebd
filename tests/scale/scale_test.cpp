// Runs as files: many of them, damaged ones, and those of two runs.
#include <fmt/format.h>

#include "analysis/reading/remote.h"
#include "analysis/render/json.h"
#include "analysis/trace/hdf5_file.h"
#include "analysis/trace/seal.h"
#include "tests/scale/generator.h"
#include "tests/system/fixture.h"
#include "workloads/core/random.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;
using trace::rank_file_name;

void generate(const SyntheticRun& run, const std::string& name, const fs::path& folder) {
  for (int rank = 0; rank < run.ranks; ++rank) trace::seal(record_rank(run, rank, name, folder));
}

Json json_of(const Report& report) { return Json::parse(to_json(report)); }

class Files : public Programs {
 protected:
  [[nodiscard]] Report report() const { return analyze_folder(out, std::nullopt); }
  [[nodiscard]] fs::path file_of(int rank) const { return out / rank_file_name(rank); }
  void replace(int rank, const std::string& bytes) const {
    std::ofstream{file_of(rank), std::ios::binary} << bytes;
  }

  SyntheticRun small = lifelike_run(false, 4, 3, 100, 2);
};

TEST_F(Files, OfFormat3GiveTheFiguresThatTheirReleaseGave) {
  const fs::path stored = FABSCOPE_SOURCE_DIR "/tests/stored/format-3";
  const Finished done = fabscope({"analyze", stored / "run", "--json"});
  ASSERT_EQ(done.status, 0) << done.err;
  const Json now = Json::parse(done.out).flatten();
  const Json then = Json::parse(read_file(stored / "analysis.json")).flatten();
  for (const auto& item : then.items()) {
    if (item.key().starts_with("/notes")) continue;
    EXPECT_EQ(now.at(item.key()), item.value()) << item.key();
  }
  EXPECT_THAT(RawTrace(stored / "run", 1).texts("marks/name"), Contains("finished").Times(4));
  EXPECT_EQ(fabscope({"plan", stored / "job.toml", "--np", "2"}).status, 0);
}

TEST_F(Files, OfAnEmulatedRunLoseNoBriefFaultBetweenTheirSamples) {
  // Three minutes, with 2.3 million sends and receives. In 300 iterations a link runs at half
  // speed.
  SyntheticRun run = lifelike_run(false, 4, 12'000, 24, 2);
  run.first_faulty = 7'300;
  run.last_faulty = 7'599;
  generate(run, "one", out);
  const Diagnosis diagnosis = report().diagnosis;
  EXPECT_LT(diagnosis.transfers_examined, 0.5);
  ASSERT_EQ(diagnosis.findings.size(), 1);
  const Finding& finding = diagnosis.findings[0];
  EXPECT_EQ(finding.cause, Cause::slow_link);
  EXPECT_EQ(finding.rank, 2);
  EXPECT_NEAR(finding.lost.count(), 300 * SyntheticRun::wire_s, 0.3);
  EXPECT_NEAR(from_ns(finding.end_unix_ns.value() - finding.start_unix_ns.value()).count(),
              300 * 0.0254, 1.1);
}

TEST_F(Files, FromTheGeneratorHoldThePlantedFaultInSixteenBytesATransfer) {
  // More than a batch to a file, and more than the one-way sample takes.
  const SyntheticRun run = lifelike_run(false, 6, 35, 1000, 4);
  generate(run, "one", out);
  EXPECT_EQ(RawTrace(out, 3).numbers("transfers/posted_ns").size(), 70'000);
  EXPECT_LE(fs::file_size(file_of(3)), 16 * 70'000);

  const Report sealed = report();
  ASSERT_EQ(sealed.diagnosis.findings.size(), 1);
  const Finding& finding = sealed.diagnosis.findings[0];
  EXPECT_EQ(finding.cause, Cause::slow_link);
  EXPECT_EQ(finding.rank, 4);
  // At half its rate, each iteration's time on the wire is lost once more.
  EXPECT_NEAR(finding.lost.count(), 35 * SyntheticRun::wire_s * (1 + SyntheticRun::headers), 0.005);

  // The same transfers, never recorded, sealed or sent between processes.
  const Report direct = run.report();
  EXPECT_EQ(sealed.job.jct, direct.job.jct);
  EXPECT_EQ(sealed.one_way.at(0).samples, 16'384);
  EXPECT_EQ(sealed.one_way[0].time.mean, direct.one_way.at(0).time.mean);
  Json expected = json_of(direct)["findings"];
  // Only what was recorded has a wall clock.
  for (const char* key : {"start_unix_s", "end_unix_s"})
    expected[0][key] = json_of(sealed)["findings"][0][key];
  EXPECT_EQ(json_of(sealed)["findings"], expected);
}

TEST_F(Files, GiveOneResultWithAnyNumberOfWorkersAndUnderMpirun) {
  generate(lifelike_run(true, 7, 4, 300, 1), "one", out);
  replace(5, "no trace");
  const Finished alone = fabscope({"analyze", out, "--json"});
  EXPECT_EQ(alone.status, 1);
  for (const std::size_t count : {1, 9}) {
    reading::LocalWorkers workers{reading::read_as_asked, count};
    EXPECT_EQ(to_json(analyze_folder(out, std::nullopt, {}, {}, &workers)), alone.out);
  }
  const Command analyze = join({mpirun(3), {program("fabscope"), "analyze", "--json"}});
  const Finished spread = run(join({analyze, {out}}));
  EXPECT_EQ(spread.status, 1);
  EXPECT_EQ(spread.out, alone.out) << spread.err;
  const Finished nothing = run(join({analyze, {out / "absent"}}));
  EXPECT_EQ(nothing.status, 2);
  EXPECT_THAT(nothing.err, HasSubstr("does not exist"));
}

TEST_F(Files, ThatHdf5sToolsRepackedGiveTheSameFigures) {
  generate(lifelike_run(false, 2, 35, 1000, 1), "one", out);
  const Json as_sealed = json_of(report());
  const fs::path original = scratch.path() / "original.h5";
  fs::rename(file_of(0), original);
  for (const Command& how : {Command{"-f", "NONE"},
                             {"-f", "transfers/posted_ns:GZIP=6"},
                             {"-l", "transfers/posted_ns:CHUNK=5000"},
                             {"-l", "transfers/posted_ns:CHUNK=70000"}}) {
    SCOPED_TRACE(how[1]);
    const Finished done = run(join({{"h5repack"}, how, {original, file_of(0)}}));
    ASSERT_EQ(done.status, 0) << done.out << done.err;
    EXPECT_EQ(json_of(report()), as_sealed);
  }
}

TEST(Workers, GoOnPastOneThatDies) {
  const auto work = [](std::string_view question) {
    if (question == "2") std::_Exit(1);
    return std::string{question};
  };
  std::string answers;
  reading::LocalWorkers{work, 2}.spread(
      7, [](std::size_t i) { return std::to_string(i); },
      [&](std::size_t, const auto& answer) { answers += answer.value_or("-"); });
  EXPECT_EQ(answers, "01-3456");
}

/// A flipped bit, a stretch of zeros, ones or noise, or a cut.
std::string damage(std::string bytes, Random& random) {
  const std::size_t at = random.below(bytes.size());
  const std::uint64_t kind = random.below(9);
  if (kind == 0) return bytes.substr(0, at);
  if (kind > 3) {
    bytes[at] = static_cast<char>(bytes[at] ^ (1 << random.below(8)));
    return bytes;
  }
  const std::size_t end = std::min<std::size_t>(at + (1 << random.below(13)), bytes.size());
  for (std::size_t i = at; i < end; ++i)
    bytes[i] = static_cast<char>(kind == 1 ? 0 : kind == 2 ? 0xff : random());
  return bytes;
}

/// FABSCOPE_DAMAGE_SEEDS asks for a longer test.
TEST_F(Files, ThatAreDamagedAnywhereAreNamedOrGiveTheSameFigures) {
  generate(lifelike_run(false, 2, 3, 200, std::nullopt), "one", out);
  const std::string whole = read_file(file_of(0));
  const Json healthy = json_of(report());
  fs::remove(file_of(0));
  const Json without = json_of(report());
  const char* asked = std::getenv("FABSCOPE_DAMAGE_SEEDS");
  const int seeds = asked ? std::stoi(asked) : 150;
  int named = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(seed);
    Random random{seed};
    replace(0, damage(whole, random));
    const Report result = report();
    if (!result.has_bad_files) {
      ASSERT_EQ(json_of(result), healthy);
      continue;
    }
    ++named;
    ASSERT_THAT(result.warnings, Contains(HasSubstr("rank-00000.h5")));
    ASSERT_THAT(result.warnings, Not(Contains(HasSubstr("died"))));
    for (const char* key : {"collectives", "job"})
      ASSERT_EQ(json_of(result)[key], (result.complete ? healthy : without)[key]);
    ASSERT_THAT(result.diagnosis.findings, IsEmpty());
  }
  EXPECT_GT(named, seeds / 2);
}

TEST_F(Files, OfAnotherRunAreLeftOutEvenAsRank0) {
  const fs::path other = scratch.path() / "other";
  generate(small, "one", out);
  generate(lifelike_run(false, 12, 1, 8, std::nullopt), "two", other);
  // What a larger run left behind outnumbers the whole one.
  const Json alone = json_of(report());
  for (int rank = 4; rank < 12; ++rank) fs::copy(other / rank_file_name(rank), out);
  EXPECT_EQ(json_of(report())["job"], alone["job"]);
  EXPECT_THAT(report().warnings, ElementsAre(HasSubstr("ranks 4, 5, 6, 7, 8, 9, 10, 11 is from")));

  for (int rank = 4; rank < 12; ++rank) fs::remove(file_of(rank));
  replace(0, read_file(other / rank_file_name(0)));
  const Report mixed = report();
  EXPECT_EQ(mixed.setup.ranks, 4);
  EXPECT_EQ(mixed.collectives.at(0).iterations, 3);
  EXPECT_FALSE(mixed.job.jct);
  EXPECT_TRUE(mixed.has_failed());
  EXPECT_THAT(mixed.warnings,
              ElementsAre(HasSubstr("no trace of rank 0"),
                          HasSubstr("rank 0 is from another run than that of ranks 1, 2, 3")));
}

TEST(TracedRuns, AreToldApartByWhenTheyRecorded) {
  SyntheticRun run = SyntheticRun::ring(2);
  run.traced = true;
  const auto warnings = [&](std::int64_t later_ns) {
    const auto load = [&](int rank, bool) {
      trace::RankTrace trace = run.trace_of(rank);
      const std::int64_t zero_ns = trace.integer("clock_zero_unix_ns") + rank * later_ns;
      trace.attributes["host"] = "one";
      trace.attributes["clock_zero_unix_ns"] = zero_ns;
      trace.attributes["started_unix_ns"] = zero_ns + trace.phases[0].start_ns;
      return trace;
    };
    return analyze({{0, 1}, load}).warnings;
  };
  EXPECT_THAT(warnings(0), Not(Contains(HasSubstr("two runs"))));
  EXPECT_THAT(warnings(1'000'000'000), Contains(HasSubstr("Rank 1 began to record after rank 0")));
}

TEST_F(Files, OfANewerFormatAreNamedWithTheFix) {
  generate(small, "one", out);
  const auto make_newer = [&](int rank) {
    trace::Hdf5File::create(file_of(rank))
        .write_attributes({{"format_version", trace::format_version + 1}});
  };
  make_newer(1);
  EXPECT_THAT(report().warnings,
              Contains(AllOf(HasSubstr("rank-00001.h5"), HasSubstr("upgrade fabscope"))));
  EXPECT_EQ(report().collectives.at(0).iterations, 3);
  for (int rank = 0; rank < 20; ++rank) make_newer(rank);
  EXPECT_THAT(refusal([&] { return report(); }),
              AllOf(HasSubstr("upgrade fabscope"), HasSubstr("14, 15 and 4 more")));
}

TEST_F(Files, ThatAFullDiskHasNoRoomForAreAnalyzedAndSealedLater) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;  // It takes a mount namespace.
  const fs::path spools = scratch.path() / "spools";
  for (int rank = 0; rank < small.ranks; ++rank) record_rank(small, rank, "one", spools);
  fs::create_directory(out);
  const char* script = R"(
      mount -t tmpfs -o size=4m tmpfs "$2" && cp -r "$1"/spool "$2" || exit 1
      cat /dev/zero > "$2"/ballast; truncate -s "-$3" "$2"/ballast
      "$0" analyze "$2" --json > "$1"/full.json; find "$2" -name '*.h5'
      rm "$2"/ballast; "$0" analyze "$2" --json > "$1"/later.json)";
  for (const char* room : {"0", "8K", "24K"}) {
    SCOPED_TRACE(room);
    const Finished done =
        run({"unshare", "-rm", "sh", "-c", script, program("fabscope"), spools, out, room});
    ASSERT_EQ(done.status, 0) << done.err;
    EXPECT_EQ(done.out, "");
    Json full = Json::parse(read_file(spools / "full.json"));
    EXPECT_THAT(full["warnings"].get<std::vector<std::string>>(),
                Contains(HasSubstr("No space left on device")).Times(4));
    full["warnings"].clear();
    EXPECT_EQ(full, Json::parse(read_file(spools / "later.json")));
    EXPECT_EQ(full["complete"], true);
  }
}

TEST_F(Files, ShowThatRanksConnectOnlyToThoseTheyTalkTo) {
  const std::string job = write_file(scratch, "job.toml",
                                     "size = '48K'\niters = 2\n[[phase]]\nworkload = 'allreduce'\n"
                                     "[[phase]]\nworkload = 'alltoall'\n");
  run_job({job, "--np", "6"});
  const RawTrace trace{out, 3};
  const std::int64_t ring_ends_ns = trace.numbers("phases/end_ns").at(0);
  const auto opened_ns = trace.numbers("connections/opened_ns");
  EXPECT_EQ(opened_ns.size(), 2 * 5);
  EXPECT_EQ(std::ranges::count_if(opened_ns, [&](auto ns) { return ns <= ring_ends_ns; }), 2);
}

}  // namespace
}  // namespace fabscope::testing
