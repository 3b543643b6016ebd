// Files as users bring them. Those in cases/ are written after public files and bug reports.
#include "tests/jobs/support.h"

namespace fabscope::testing {
namespace {

class Cases : public Jobs {
 protected:
  [[nodiscard]] Finished with(const std::string& line, const std::string& file) const {
    Command words = arguments(line);
    words.insert(words.end(), {FABSCOPE_SOURCE_DIR "/tests/jobs/cases/" + file, "--json"});
    return fabscope(words);
  }
  [[nodiscard]] Json result(const std::string& line, const std::string& file) const {
    return Json::parse(with(line, file).out);
  }
};

TEST_F(Cases, EachLayerOfAModelGivesItsOwnCache) {
  for (const auto& [file, bytes] : {std::pair{"groups-one.json", 255'852'544LL},
                                    {"hybrid-conv.json", 50'331'648},
                                    {"two-attentions.json", 264'241'152},
                                    {"all-full-list.json", 1'040'187'392},
                                    {"infinity-hybrid.json", 16'777'216},
                                    {"wrapper-defaults.json", 2'147'483'648}}) {
    EXPECT_EQ(result("model", file)["kv_bytes"], bytes) << file;
  }
  EXPECT_EQ(result("model", "all-full-list.json")["experts"], 256);
  EXPECT_EQ(result("model", "wrapper-defaults.json")["parameters"], 6'738'939'904);
  const Json moe =
      result("plan moe --np 16 --compute 1ms --model", "moe-sparse-attention.json")["workloads"][0];
  EXPECT_EQ(moe["routing"]["experts"], 256);
  EXPECT_EQ(moe["hidden"], 7168);
}

TEST_F(Cases, LogsKeepTheirRowsAndTheirVerdicts) {
  for (const auto& [file, busbw] :
       {std::pair{"tag-inside-row.log", 50.02}, {"na-columns-alltoall.log", 25.01}}) {
    const Json report = result("analyze", file);
    EXPECT_EQ(report["complete"], true) << file;
    ASSERT_EQ(report["collectives"].size(), 6) << file;
    EXPECT_NEAR(report["collectives"][5]["busbw_gbytes_per_s"], busbw, 0.01) << file;
  }
  const Json setup = result("analyze", "rccl-version.log")["setup"];
  EXPECT_EQ(setup["library"], "RCCL");
  EXPECT_THAT(setup["library_version"].dump(), HasSubstr("2.27.7"));
  EXPECT_EQ(result("analyze", "min-bw-failed.log")["runs"][0]["outcome"], "failed");
  EXPECT_THAT(result("analyze", "two-jobs-8.log")["warnings"].dump(),
              AllOf(HasSubstr("MPI"), Not(HasSubstr("hung"))));
  EXPECT_THAT(with("analyze", "kernel-msccl.json").err, HasSubstr("replay --trace"));
}

TEST_F(Cases, OtherLibrariesKernelsAreCollectivesToo) {
  for (const auto& [file, count, compute_s] :
       {std::tuple{"kernel-msccl.json", 4, 0.009}, {"kernel-rccl-generic.json", 3, 0.006}}) {
    const Json plan = result("plan replay --np 8 --line-rate 400G --trace", file);
    EXPECT_EQ(plan["workloads"][0]["operations"], count);
    EXPECT_NEAR(plan["job"]["compute_s"], compute_s, 0.005 * compute_s);
  }
}

TEST_F(Cases, ATimesUnitIsKnownOrAskedFor) {
  const std::string line = "plan serving --np 2 --model DENSE ";
  const auto span = [&](const std::string& options, const char* file) {
    return result(line + options + "--request-trace", file)["workloads"][0]["arrival_span_s"];
  };
  EXPECT_NEAR(span("", "seconds-trace.jsonl"), 61.114, 1e-6);
  EXPECT_THAT(with(line + "--request-trace", "serial-dates.csv").err, HasSubstr("--time-unit"));
  EXPECT_NEAR(span("--time-unit 24h ", "serial-dates.csv"), 60.05, 0.01);
}

TEST_F(Cases, SwitchExportsGiveTheirRises) {
  const std::string line =
      "analyze " FABSCOPE_SOURCE_DIR "/tests/stored/format-3/run --switch-counters";
  for (const auto& [file, rise] : {std::pair{"buffer-failures.csv", 40}, {"wide-export.csv", 7}}) {
    const Json report = result(line, file);
    std::vector<Json> rises;
    for (const Json& row : report["switch_counters"]) {
      if (row["phase"].is_null()) rises.push_back(row["rise"]);
    }
    EXPECT_THAT(rises, ::testing::Contains(Json(rise))) << file;
  }
  EXPECT_THAT(with(line, "rounded-counters.csv").err, HasSubstr("has rounded"));
}

TEST_F(Cases, AMatrixFollowsItsNames) {
  const auto plan = [&](const std::string& ranks, const char* file) {
    return result("plan alltoall -n 1 --np " + ranks + " --matrix", file)["traffic"][0];
  };
  EXPECT_EQ(plan("12", "matrix-sorted-as-text.csv")["matrix_bytes"][2][3], 1'000'000);
  EXPECT_EQ(plan("3", "matrix-from-pandas.csv")["sent_bytes"], Json({500, 1000, 1500}));
  const auto line = [&](const char* text) {
    return "alltoall --iters 1 --np 3 --matrix " + write_file(scratch, "m.csv", text);
  };
  for (const char* text : {"x,n1.a,n10.a,n2.a\nn1.a,0,0,0\nn10.a,10,0,0\nn2.a,200,0,0\n",
                           "10.0.0.1,0,0,0\n10.0.0.10,10,0,0\n10.0.0.2,200,0,0\n"}) {
    EXPECT_EQ(planned(line(text))["traffic"][0]["sent_bytes"], Json({0, 200, 10})) << text;
  }
  EXPECT_THAT(refused(line("src,dst,bytes\n0,1,100\n1,0,2000\n1,2,300\n")),
              HasSubstr("list of pairs"));
  EXPECT_THAT(refused(line("x,a,b,Total\na,0,1,1\nb,2,0,2\nTotal,2,1,3\n")), HasSubstr("totals"));
}

}  // namespace
}  // namespace fabscope::testing
