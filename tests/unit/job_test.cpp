// Jobs from flags and files, seen through their plans.
#include "workloads/job/job.h"

#include "analysis/plan.h"
#include "tests/support/expect.h"

namespace fabscope::testing {
namespace {

using Flags = std::map<std::string, std::string>;

Report plan_of(const std::string& workload, int ranks, const Flags& flags, int per_host = 1) {
  Options options;
  for (const auto& [key, value] : flags) options.set(key, value, "--" + key);
  return plan_job(Job{workload, options, {ranks, per_host}});
}

Report plan_of_file(const std::string& text, const Flags& flags = {}) {
  const ScratchFolder folder;
  return plan_of(write_file(folder, "job.toml", text), 4, flags);
}

std::vector<std::uint64_t> sizes(const Report& report) {
  std::vector<std::uint64_t> all;
  all.reserve(report.collectives.size());
  for (const CollectiveRow& row : report.collectives) all.push_back(row.size.count);
  return all;
}

constexpr const char* llama = FABSCOPE_SOURCE_DIR "/launch/examples/llama-3-8b.json";

TEST(Plan, HasTheWorkedValuesOfTheDefinitions) {
  const Report report =
      plan_of("allreduce", 8,
              {{"size", "1GB"}, {"compute", "100ms"}, {"line-rate", "400G"}, {"iters", "1"}});
  EXPECT_NEAR(report.job.roofline.value().count(), 0.135, 1e-12);
  EXPECT_NEAR(report.job.fabric_bound.value().count(), 0.135, 1e-9);
  EXPECT_FALSE(report.job.jct);
  EXPECT_FALSE(report.collectives.at(0).time);
  EXPECT_FALSE(report.collectives.at(0).wrong);
  EXPECT_EQ(plan_of("allreduce", 4, {{"size", "8M"}}).collectives.at(0).fabric_bytes_mean,
            12'582'912);
}

TEST(Plan, HasNoRooflineWithoutALineRate) {
  const Report report = plan_of("alltoall", 4, {});
  EXPECT_FALSE(report.job.roofline);
  EXPECT_THAT(report.notes, Contains(HasSubstr("--line-rate")));
}

TEST(Plan, BoundsAnOverlappedKvTransferBelowItsRoofline) {
  // 64 MiB at 1 Gbit/s is 536.87 ms. Only the first of 32 layers' compute cannot be hidden.
  const Report report = plan_of("kv-transfer", 2,
                                {{"model", llama},
                                 {"context", "512"},
                                 {"compute", "320ms"},
                                 {"line-rate", "1G"},
                                 {"iters", "1"}});
  EXPECT_NEAR(report.job.roofline.value().count(), 0.320 + 0.536870912, 1e-9);
  EXPECT_NEAR(report.job.fabric_bound.value().count(), 0.010 + 0.536870912, 1e-9);
  EXPECT_THAT(report.notes, Contains(HasSubstr("overlaps")));
}

TEST(Plan, ChargesUnevenTrafficToTheBusiestRank) {
  const Report report =
      plan_of("kv-transfer", 4, {{"model", llama}, {"context", "8"}, {"prefill", "3"}});
  const CollectiveRow& row = report.collectives.at(0);
  EXPECT_EQ(row.size.count, 3 << 20);  // What the one decode rank receives.
  EXPECT_EQ(row.fabric_bytes_max.value().count, 1 << 20);
  EXPECT_EQ(row.fabric_bytes_mean, 0.75 * (1 << 20));
}

TEST(Plan, SplitsIntoRails) {
  const Report report = plan_of("allreduce", 8, {{"split", "rail"}, {"size", "1M"}}, 4);
  EXPECT_THAT(report.warnings, IsEmpty());
  EXPECT_EQ(report.collectives.at(0).ranks, 2);
  EXPECT_EQ(report.collectives.at(0).fabric_bytes_mean, 1 << 20);
  EXPECT_THAT(refusal([] {
                plan_of("allreduce", 7, {{"split", "rail"}}, 4);
              }),
              HasSubstr("every host"));
}

TEST(Sweep, StepsAsNcclTestsDoes) {
  EXPECT_THAT(sizes(plan_of("allreduce", 2, {})), ElementsAre(32 << 20));
  EXPECT_THAT(
      sizes(plan_of("allreduce", 2, {{"minbytes", "8"}, {"maxbytes", "200"}, {"stepfactor", "4"}})),
      ElementsAre(8, 32, 128));
  EXPECT_THAT(sizes(plan_of("sendrecv", 2, {{"minbytes", "0"}, {"maxbytes", "2M"}})),
              ElementsAre(1 << 20, 2 << 20));
}

TEST(Sweep, RoundsAsNcclTestsDoes) {
  // all_gather_perf prints this size for 32M of doubles on 10 ranks.
  EXPECT_THAT(sizes(plan_of("allgather", 10, {{"datatype", "double"}})), ElementsAre(33'554'400));
  EXPECT_THAT(sizes(plan_of("allreduce", 3, {{"size", "1003"}})), ElementsAre(1000));
}

TEST(Sweep, TakesAllTypesAndReductions) {
  const Flags all{{"datatype", "all"}, {"op", "all"}, {"size", "1K"}, {"iters", "1"}};
  EXPECT_EQ(plan_of("allreduce", 2, all).collectives.size(), 10 * 5);
  EXPECT_EQ(plan_of("allgather", 2, all).collectives.size(), 12);
}

TEST(Flags, ThatCannotWorkAreRefusedByName) {
  const std::vector<std::pair<Flags, std::string>> cases{
      {{{"size", "2"}}, "--size: allreduce of float on 4 ranks needs a size of at least 4 bytes"},
      {{{"size", "0"}}, "--size"},
      {{{"minbytes", "2M"}, {"maxbytes", "1M"}}, "--minbytes"},
      {{{"size", "1M"}, {"maxbytes", "1M"}}, "conflicts"},
      {{{"minbytes", "1"}, {"maxbytes", "1G"}, {"stepbytes", "1"}}, "-f 2"},
      {{{"iters", "0"}}, "--iters"},
      {{{"datatype", "fp8"}}, "not reduced"},
      {{{"root", "4"}}, "--root"},
      {{{"model", llama}}, "--model: this does not apply to allreduce"},
      {{{"ngpus", "8"}}, "--np 32"},
      {{{"backend", "cpu"}}, "auto, nccl, host"}};
  for (const auto& entry : cases) {
    EXPECT_THAT(refusal([&] { plan_of("allreduce", 4, entry.first); }), HasSubstr(entry.second));
  }
  EXPECT_THAT(refusal([] { plan_of("allredcue", 4, {}); }), HasSubstr("allreduce, allgather"));
  EXPECT_THAT(refusal([] { plan_of("kv-transfer", 4, {}); }), HasSubstr("--model"));
  EXPECT_THAT(refusal([] { plan_of("kv-transfer", 1, {{"model", llama}}); }), HasSubstr("--np 2"));
}

constexpr const char* two_phases = R"(iters = 3
line-rate = "8G"
[[phase]]
workload = "allreduce"
minbytes = 1_000_000
maxbytes = "1MB"
[[phase]]
workload = "allreduce"
size = "2MB"
iters = 1
compute = "1ms"
)";

TEST(JobFile, StringsPhasesTogether) {
  const Report report = plan_of_file(two_phases);
  ASSERT_EQ(report.phases.size(), 2);
  EXPECT_EQ(report.phases[1].name, "allreduce-2");
  EXPECT_NEAR(report.phases[0].roofline.value().count(), 3 * 1.5e-3, 1e-12);
  EXPECT_NEAR(report.job.roofline.value().count(), 3 * 1.5e-3 + 1e-3 + 3e-3, 1e-12);
}

TEST(JobFile, GivesWayToFlags) {
  const Report report = plan_of_file(two_phases, {{"size", "4K"}, {"iters", "7"}});
  EXPECT_THAT(sizes(report), ElementsAre(4096, 4096));
  EXPECT_EQ(report.collectives[1].iterations, 7);
}

TEST(JobFile, MayBeOnePhaseWithoutAHeader) {
  EXPECT_THAT(
      sizes(plan_of_file("\xEF\xBB\xBFworkload = 'broadcast'\r\nsize = '1K'\r\ntimeout = 5")),
      ElementsAre(1024));
}

TEST(JobFile, FindsItsModelBesideItself) {
  const Report report = plan_of(FABSCOPE_SOURCE_DIR "/launch/examples/demo.toml", 4, {});
  EXPECT_THAT(sizes(report), ElementsAre(32 << 20, 32 << 20, 2 * 32 * 8 * 128 * 512 * 2));
}

TEST(JobFile, ErrorsNameTheKeyAndTheLine) {
  const std::string phase = "[[phase]]\nworkload = 'alltoall'\n";
  const std::map<std::string, std::string> cases{
      {phase + "sise = '1M'", "line 3: sise: unknown key"},
      {phase + "size = 'big'", "line 3: size: 'big' is not a size"},
      {phase + "size = 1M", "line 3: `size = 1M` is not valid TOML"},
      {phase + "size = [1]", "line 3: size"},
      {phase + "compute = 50", "line 3: compute"},
      {phase + "context = 5", "line 3: context: this does not apply to alltoall"},
      {phase + "timeout = 5", "line 3: timeout: this holds for the whole job"},
      {"context = 5\n" + phase, "line 1: context"},
      {"np = 5\n" + phase, "line 1: np"},
      {"format_version = 2\n" + phase, "line 1: format_version"},
      {phase + "name = 'a'\n" + phase + "name = 'a'", "line 6: name"},
      {"\n[[phase]]\nworkload = 'nope'", "line 3: workload: 'nope'"},
      {"\n[[phase]]\nsize = 4", "line 2: workload"},
      {"[phase]\nworkload = 'alltoall'", "line 1: phase"},
      {"", "[[phase]]"}};
  for (const auto& entry : cases) {
    EXPECT_THAT(refusal([&] { plan_of_file(entry.first); }), HasSubstr(entry.second));
  }
}

}  // namespace
}  // namespace fabscope::testing
