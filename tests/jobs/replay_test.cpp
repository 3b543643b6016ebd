#include <fmt/format.h>

#include "tests/jobs/support.h"

namespace fabscope::testing {
namespace {

class Replay : public Jobs {
 protected:
  static Json kernel(double start_us, double duration_us, const char* name, int in, int out,
                     const char* ranks = "[0, 1, 2, 3]", int size = 4) {
    return {{"ph", "X"},
            {"cat", "kernel"},
            {"name", "ncclDevKernel_Generic"},
            {"ts", start_us},
            {"dur", duration_us},
            {"args",
             {{"Collective name", name},
              {"In msg nelems", in},
              {"Out msg nelems", out},
              {"Group size", size},
              {"dtype", "BFloat16"},
              {"Process Group Name", ranks},
              {"Process Group Ranks", ranks}}}};
  }

  void write_trace(const Json& events) {
    write_file(scratch, "trace.json",
               Json{{"distributedInfo", {{"world_size", 4}}}, {"traceEvents", events}}.dump());
  }

  /// How many of each collective, and their bytes.
  static std::map<std::string, std::array<std::int64_t, 2>> totals(const Json& report) {
    std::map<std::string, std::array<std::int64_t, 2>> all;
    for (const Json& row : report["collectives"]) {
      const std::int64_t count = row["iterations"];
      all[row["collective"]][0] += count;
      all[row["collective"]][1] += count * row["size_bytes"].get<std::int64_t>();
    }
    return all;
  }
};

using Totals = std::map<std::string, std::array<std::int64_t, 2>>;

TEST_F(Replay, KeepsAPytorchTracesSizesGroupsAndGaps) {
  write_trace({kernel(9000, 10, "_reduce_scatter_base", 2000, 1000, "[1, 3]", 2),
               kernel(1000, 500, "allreduce", 4000, 4000),
               kernel(4500, 500, "_allgather_base", 1000, 4000), kernel(9500, 1, "send", 5, 5)});
  const std::string line = "replay --trace SCRATCH/trace.json --np 4 --line-rate 8M";
  const Json report = simulated(line);
  EXPECT_EQ(
      totals(report),
      (Totals{{"allreduce", {1, 8000}}, {"allgather", {1, 8000}}, {"reducescatter", {1, 4000}}}));
  EXPECT_EQ(traffic(report, "reducescatter", "pg [1, 3]")["matrix_bytes"][0],
            Json({0, 0, 2000, 0}));
  // The gaps of 3 and 4 ms, and 12,000, 6,000 and 2,000 bytes at a byte per microsecond.
  EXPECT_NEAR(report["job"]["jct_s"], 7e-3 + 20e-3, 1e-9);
  EXPECT_THAT(report["warnings"].dump(), HasSubstr("1 x send"));
  EXPECT_THAT(refused("replay --trace SCRATCH/trace.json --np 6"), HasSubstr("Use --np 4"));
}

TEST_F(Replay, KeepsWhatOverlapped) {
  write_trace({kernel(0, 5000, "allreduce", 4000, 4000),
               kernel(1000, 10, "allreduce", 4000, 4000, "[0, 1]", 2)});
  // Alone they would take 12 and 8 ms. They share the NICs until the second is done.
  const Json rows =
      simulated("replay --trace SCRATCH/trace.json --np 4 --line-rate 8M")["collectives"];
  EXPECT_NEAR(rows[0]["time_s"]["max"], 20e-3, 1e-9);
  EXPECT_NEAR(rows[1]["time_s"]["max"], 16e-3, 1e-9);
}

TEST_F(Replay, RefusesWhatIsNoTrace) {
  write_file(scratch, "trace.json", R"({"traceEvents": [{"ph": "X", "name")");
  EXPECT_THAT(refused("replay --np 2 --trace SCRATCH/trace.json"), HasSubstr("no whole trace"));
  EXPECT_THAT(refused("replay --np 2 --trace DENSE"), HasSubstr("record_shapes"));
  EXPECT_THAT(refused("replay --np 2 --trace SCRATCH/."), HasSubstr("no rank-NNNNN.h5"));
  EXPECT_THAT(refused("replay --np 2"), HasSubstr("--trace"));
}

TEST_F(Replay, ThePublicTracesReadToTheirTotals) {
  if (!std::filesystem::exists(shared_data))
    GTEST_SKIP() << "the public PyTorch traces are not beside this checkout";
  const auto read = [&](const char* file, int ranks) {
    return totals(planned(fmt::format("replay --np {} --trace {}", ranks,
                                      (shared_data / "pytorch" / file).string())));
  };
  EXPECT_EQ(read("ddp-rank-0-of-2-collectives.json", 2),
            (Totals{{"allreduce", {15, 306'684'384}}, {"broadcast", {6, 638'712}}}));
  // From the annotations' Input Dims.
  EXPECT_EQ(read("rank-0-of-128.json.gz", 128),
            (Totals{{"allreduce", {4, 4LL * (19'618'307 + 26'955'536 + 26'258'430 + 5'716'654)}},
                    {"alltoall", {4, 8 * 384 + 2 * 419'430'400 + 4 * 2'846'720}},
                    {"allgather", {2, 2LL * 128 * 16'777'216}}}));
}

TEST_F(Replay, RunsStoredTracesOfFormats1And2) {
  for (const char* format : {"1", "2"}) {
    const std::string folder = fmt::format(FABSCOPE_SOURCE_DIR "/tests/stored/format-{}/", format);
    const Json stored = Json::parse(read_file(folder + "analysis.json"));
    const Json again = simulated("replay --np 2 --trace " + folder + "run");
    EXPECT_EQ(totals(again), totals(stored));
    EXPECT_EQ(again["job"]["compute_s"], stored["job"]["compute_s"]);
    EXPECT_THAT(refused("replay --np 3 --trace " + folder + "run"), HasSubstr("Use --np 2"));
  }
}

}  // namespace
}  // namespace fabscope::testing
