// nccl-tests' command lines, variables and table.
#include <sstream>

#include "emulator/nccl_tests/command_line.h"
#include "tests/system/fixture.h"
#include "workloads/core/split.h"

namespace fabscope::testing {
namespace {

Command translated(const std::string& line) {
  return nccl_tests::CommandLine{words(line)}.arguments;
}

TEST(NcclTestsLine, NamesItsCollectiveByTheProgramOrTheFirstWord) {
  EXPECT_EQ(translated("/x/all_gather_perf_mpi -n 5"),
            words("/x/all_gather_perf_mpi allgather -n 5"));
  EXPECT_EQ(translated("emulator ./build/alltoall_perf -g1"), words("emulator alltoall -g1"));
  EXPECT_EQ(translated("emulator allreduce --out x_perf"),
            words("emulator allreduce --out x_perf"));
  EXPECT_THAT(refusal([] { translated("emulator scatter_perf"); }), HasSubstr("no scatter_perf"));
}

TEST(NcclTestsLine, HasBinarySizesWhateverFollowsTheLetter) {
  EXPECT_EQ(translated("sendrecv_perf -b8 -e 1GB --stepbytes=2MB"),
            words("sendrecv_perf sendrecv --minbytes=8 --maxbytes=1G --stepbytes=2M"));
  EXPECT_EQ(translated("emulator sendrecv -e 1GB"), words("emulator sendrecv -e 1GB"));
}

// The flags and their defaults are those of src/common.cu in nccl-tests 2.19.6.
TEST(NcclTestsLine, MayGiveAFlagThatWeLackOnlyAtItsDefault) {
  EXPECT_EQ(translated("broadcast_perf -m 1 -N1 -p 0 --blocking 0 --stream_null=0 -C 0 -S 0 -a 1 "
                       "-R 0 -x 0 -D 0 -V 16 -M 0 -u 0 -I 0 -K 0 -r 1"),
            words("broadcast_perf broadcast -r 1"));
  for (const char* flag :
       {"-m/--agg_iters", "-N/--run_cycles", "-z/--blocking", "-y/--stream_null",
        "-C/--report_cputime", "-S/--report_timestamps", "-J/--output_file", "-R/--local_register",
        "-x/--cta_policy", "-D/--device_implementation", "-V/--device_cta_count", "-M/--memory",
        "-u/--unalign", "-I/--per_iter_timing", "-K/--per_iter_skip"}) {
    for (const std::string& form : {std::string{flag, 2}, std::string{flag + 3}}) {
      EXPECT_THAT(refusal([&] { translated("all_reduce_perf " + form + " 2"); }), HasSubstr(flag));
    }
  }
  EXPECT_THAT(refusal([] { translated("all_reduce_perf -z"); }), HasSubstr("-z needs a value"));
}

std::vector<int> colours_under(const char* variable, const char* value) {
  ::setenv(variable, value, 1);
  const std::unique_ptr<const char, int (*)(const char*)> unset{variable, ::unsetenv};
  return Split::read({}).value().colours(std::vector<int>(6));
}

TEST(NcclTestsSplit, ColoursRanksAsItsRuleSays) {
  EXPECT_THAT(colours_under("NCCL_TESTS_SPLIT", "AND 0x1"), ElementsAre(0, 1, 0, 1, 0, 1));
  EXPECT_THAT(colours_under("NCCL_TESTS_SPLIT", "|0b11"), ElementsAre(3, 3, 3, 3, 7, 7));
  EXPECT_THAT(colours_under("NCCL_TESTS_SPLIT", "mod 4"), ElementsAre(0, 1, 2, 3, 0, 1));
  EXPECT_THAT(colours_under("NCCL_TESTS_SPLIT", "/2"), ElementsAre(0, 0, 1, 1, 2, 2));
  // A mask is hexadecimal even without 0x.
  EXPECT_THAT(colours_under("NCCL_TESTS_SPLIT_MASK", "12"), ElementsAre(0, 0, 2, 2, 0, 0));
  for (const char* rule : {"MOD 0", "XOR 1", "AND", "DIV 2x"}) {
    EXPECT_THAT(refusal([&] { colours_under("NCCL_TESTS_SPLIT", rule); }),
                HasSubstr("NCCL_TESTS_SPLIT="));
  }
}

class AsNcclTests : public Programs {
 protected:
  /// The cells of each line that is no comment, as a script would split them.
  static std::vector<Command> rows_of(const std::string& table) {
    std::vector<Command> rows;
    std::istringstream lines{table};
    for (std::string line; std::getline(lines, line);) {
      if (!line.starts_with('#')) rows.push_back(words(line));
    }
    return rows;
  }

  static Finished start(const Command& variables, int ranks, const char* name,
                        const Command& flags) {
    return run(join({{"env"},
                     variables,
                     mpirun(ranks),
                     {program("../libexec/fabscope/") + name},
                     words("--backend host --transport tcp"),
                     flags}));
  }
};

TEST_F(AsNcclTests, PrintsTheAnalysissFiguresAndNoneInPlace) {
  const Finished done = start({}, 3, "all_gather_perf",
                              join({words("-b 3K -e 3M -f 32 -g 1 -z 0 -n 4"), {"--out", out}}));
  ASSERT_EQ(done.status, 0) << done.err;
  const Json analyzed = Json::parse(fabscope({"analyze", out, "--json"}).out)["collectives"];
  const std::vector<Command> rows = rows_of(done.out);
  ASSERT_EQ(rows.size(), 3);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const int size = 3072 << (5 * i);
    const auto any = ::testing::_;
    ASSERT_THAT(rows[i], ElementsAre(std::to_string(size), std::to_string(size / 3 / 4), "float",
                                     "none", "-1", any, any, any, "0", "N/A", "N/A", "N/A", "N/A"));
    const double time_us = 1e6 * analyzed[i]["nccl_tests"]["time_s"].get<double>();
    EXPECT_NEAR(std::stod(rows[i][5]), time_us, 0.51);
    EXPECT_NEAR(std::stod(rows[i][6]), size / time_us / 1e3, 0.0051);
    EXPECT_NEAR(std::stod(rows[i][7]), size / time_us / 1e3 * 2 / 3, 0.0051);
  }
  EXPECT_THAT(done.out,
              AllOf(HasSubstr("# Out of bounds values : 0 OK\n"), HasSubstr("host memory")));

  const Json log =
      Json::parse(fabscope({"analyze", write_file(scratch, "own.log", done.out), "--json"}).out);
  EXPECT_THAT(log["warnings"], IsEmpty());
  EXPECT_THAT(log["setup"]["library"].get<std::string>(), HasSubstr("fabscope host collectives"));
  ASSERT_EQ(log["collectives"].size(), 3);
  EXPECT_EQ(log["collectives"][2]["in_place"], false);
  EXPECT_NEAR(log["collectives"][2]["busbw_gbytes_per_s"].get<double>(), std::stod(rows[2][7]),
              0.006);
}

TEST_F(AsNcclTests, RunsUnevenGroupsAndLeavesNoFolderBehind) {
  const Finished done = start(
      {"NCCL_TESTS_SPLIT=MOD 2", "NCCL_TESTS_MIN_BW=1000", "TMPDIR=" + scratch.path().string()}, 5,
      "reduce_scatter_perf", words("-b 8 -e 128 -f 4 -n 2"));
  EXPECT_EQ(done.status, 3) << done.err;
  EXPECT_THAT(done.out, AllOf(HasSubstr("Rank  3 Group  1"), HasSubstr("Rank  4 Group  0"),
                              HasSubstr("values : 0 OK"), HasSubstr(" FAILED\n")));
  // Among the first group's three ranks, 8 bytes are no whole float each.
  const std::vector<Command> rows = rows_of(done.out);
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[0][0], "24");
  EXPECT_EQ(rows[1][0], "96");
  for (const auto& entry : std::filesystem::directory_iterator{scratch.path()}) {
    EXPECT_THAT(entry.path().filename(), Not(HasSubstr("fabscope")));
  }
}

TEST_F(AsNcclTests, HoldsHostMemoryToAThresholdOnlyIfAsked) {
  const Command bare = join({words("env NCCL_TESTS_MIN_BW=0.000001 CUDA_VISIBLE_DEVICES="),
                             mpirun(2),
                             {program("../libexec/fabscope/all_reduce_perf")},
                             words("-b 1M -e 1M -n 2")});
  const Finished refused = run(bare);
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.out, Not(HasSubstr("OK")));
  EXPECT_THAT(refused.err, AllOf(HasSubstr("NCCL_TESTS_MIN_BW: "), HasSubstr("--backend host")));
  EXPECT_EQ(run(join({bare, words("--backend host --transport tcp")})).status, 0);
}

// On a GPU each timed event costs microseconds, and nccl-tests has none between its iterations.
TEST_F(AsNcclTests, RecordsFewEventsBetweenIterations) {
  if (const auto why = without_nccl(22800)) GTEST_SKIP() << *why;
  const auto events = [&](int iterations, const Command& flags) {
    std::filesystem::remove_all(out);
    const Finished done = run(join({mpirun(2),
                                    on_cuda_double(),
                                    {"-x", "CUDA_DOUBLE_COUNTS_EVENTS=1"},
                                    {program("../libexec/fabscope/all_reduce_perf")},
                                    words("-b 1M -e 1M --backend nccl --transport tcp -n"),
                                    {std::to_string(iterations)},
                                    flags}));
    EXPECT_EQ(rows_of(done.out).at(0).at(8), "0") << done.err;
    const std::string_view label = "timed events: ";
    return std::stoi(done.err.substr(done.err.find(label) + label.size()));
  };
  const int besides = events(1, {});
  EXPECT_LE(events(64, {}) - besides, 64 / 4);
  // With a trace to keep, each iteration has its own time, as under nccl-tests' -I 1.
  EXPECT_THAT(events(64, {"--out", out}) - besides, AllOf(::testing::Ge(60), ::testing::Lt(96)));
  EXPECT_LE(events(64, words("-G 2")) - besides, 64 / 2);
}

TEST_F(AsNcclTests, TimesARowByTheGroupsOfItsSize) {
  // Rank 2 is alone, and only copies, so it would be the fastest.
  const Finished done = start({"NCCL_TESTS_SPLIT=DIV 2"}, 3, "all_reduce_perf",
                              join({words("-b 1K -e 1K -n 4 -a 2"), {"--out", out}}));
  ASSERT_EQ(done.status, 0) << done.err;
  const auto time_us = [&](int rank) {
    const ScratchFolder alone;
    const std::string file = fmt::format("rank-{:05}.h5", rank);
    std::filesystem::copy(out / file, alone.path() / file);
    const Json report = Json::parse(fabscope({"analyze", alone.path(), "--json"}).out);
    return 1e6 * report["collectives"][0]["nccl_tests"]["time_s"].get<double>();
  };
  EXPECT_NEAR(std::stod(rows_of(done.out).at(0)[5]), std::min(time_us(0), time_us(1)), 0.51);
}

TEST_F(AsNcclTests, RefusesASplitThatOnlySomeRanksHave) {
  const std::string emulator = program("fabscope-emulator");
  const Finished done = run(join({mpirun(1),
                                  {"env", "NCCL_TESTS_SPLIT_MASK=1", emulator, "sendrecv_perf"},
                                  {":", "-np", "1", emulator, "sendrecv_perf"}}));
  EXPECT_EQ(done.status, 2);
  EXPECT_THAT(done.err, HasSubstr("split is none and rank 0's is NCCL_TESTS_SPLIT_MASK=1"));
}

}  // namespace
}  // namespace fabscope::testing
