// What recording costs, and our transport beside NCCL's own.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "tests/gpu/machine.h"
#include "tests/support/expect.h"

namespace fabscope::gpu_test {
namespace {

using ::testing::HasSubstr;

/// An odd number of runs' BusBW, in GB/s.
using Runs = std::vector<double>;

double median(Runs runs) {
  std::ranges::sort(runs);
  return runs.at(runs.size() / 2);
}

struct Comparison {
  Runs recorded, unrecorded, native;

  [[nodiscard]] bool recording_is_cheap() const {
    return median(recorded) >= 0.99 * median(unrecorded);
  }

  [[nodiscard]] std::string table() const {
    const auto line = [&](const char* name, const Runs& runs) {
      return fmt::format("{:<28}{:>9.3f}{:>9.3f}   {:.3f}\n", name, median(runs),
                         median(runs) / median(unrecorded), fmt::join(runs, " "));
    };
    return fmt::format("{:<28}{:>9}{:>9}   runs\n", "BusBW (GB/s)", "median", "ratio") +
           line("ours, --record operations", unrecorded) + line("ours, recorded", recorded) +
           line("NCCL's own, recorded", native);
  }
};

TEST(Comparison, GoesByMediansAndAllowsOnePercent) {
  const Comparison close{.recorded = {1, 9.91, 20}, .unrecorded = {30, 2, 10}, .native = {5}};
  EXPECT_TRUE(close.recording_is_cheap());
  EXPECT_THAT(close.table(), HasSubstr("ours, recorded                  9.910    0.991"));
  EXPECT_FALSE((Comparison{.recorded = {9.89, 20, 1}, .unrecorded = {10}}.recording_is_cheap()));
}

struct Variant {
  std::string transport, record;
  Runs* runs;
};

/// Ranks that share a GPU wait for their turns on it, and nothing else shows in their times.
int speed_ranks() { return std::clamp(machine().gpus, 2, machine().ranks); }
bool judges_cost() { return !machine().on_double && machine().gpus >= 2; }

/// Adds a run to the variant's, and returns its report.
Json measure(const Variant& variant) {
  Json report = run_job(
      {"allreduce", "--size", judges_cost() ? "96M" : "48K", "-w", "3", "-n",
       judges_cost() ? "20" : "2", "--transport", variant.transport, "--record", variant.record},
      "Simple", Layout::host_per_rank, speed_ranks());
  const Json& row = report.at("collectives").at(0);
  EXPECT_EQ(row.at("wrong"), 0);
  EXPECT_EQ(report.at("setup").at("transport"), variant.transport);
  EXPECT_EQ(row.at("fabric_bytes_per_rank").is_null(), variant.record == "operations");
  variant.runs->push_back(row.at("busbw_gbytes_per_s"));
  return report;
}

TEST(Speed, RecordingCostsAtMostOnePercent) {
  Comparison all;
  std::array variants{Variant{machine().transport, "all", &all.recorded},
                      Variant{machine().transport, "operations", &all.unrecorded},
                      Variant{"native", "all", &all.native}};
  Json report;
  for (int round = 0; round < (judges_cost() ? 9 : 1); ++round) {
    for (const Variant& variant : variants) report = measure(variant);
    std::ranges::rotate(variants, variants.begin() + 1);  // Each takes each place as often.
  }
  const Json& setup = report.at("setup");
  const Json& row = report.at("collectives").at(0);
  fmt::print("AllReduce of {} bytes on {} ranks, algo_factor {}; {} {}, Ring, Simple; ours is {}\n",
             row.at("size_bytes").dump(), speed_ranks(), row.at("algo_factor").dump(),
             setup.at("library").get<std::string>(), setup.at("library_version").get<std::string>(),
             machine().transport);
  if (!judges_cost())
    GTEST_SKIP() << "the cost is judged only with a GPU for each of two ranks or more";
  fmt::print("GPU: {}\n{}", setup.at("gpu").dump(), all.table());
  EXPECT_TRUE(all.recording_is_cheap());
}

TEST(Speed, OfTheKernelsIsNearACopys) {
  const std::string table = run_kernel_tests("*KeepUpWithACopy");
  std::cout << table;
  EXPECT_THAT(table, HasSubstr("[  PASSED  ] 1 test"));
}

}  // namespace
}  // namespace fabscope::gpu_test
