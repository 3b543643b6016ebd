// nccl-tests' output of every vintage, as people save it.
#include <sstream>

#include "analysis/importers/logs/log.h"
#include "analysis/render/json.h"
#include "analysis/render/text.h"
#include "tests/compare/made_up_log.h"
#include "tests/system/fixture.h"
#include "workloads/input/csv.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  const std::size_t at = text.find(from);
  if (at == text.npos) throw std::logic_error{"the log lacks " + from};
  return text.replace(at, from.size(), to);
}

std::string prefixed(const std::string& text, const std::string& prefix, const char* end = "\n") {
  std::istringstream lines{text};
  std::string result;
  for (std::string line; std::getline(lines, line);) result.append(prefix).append(line).append(end);
  return result;
}

class Logs : public Programs {
 protected:
  Json read(const std::string& text, const std::string& name = "job.out",
            const std::string& collective = "") {
    return Json::parse(to_json(analyze_log(write_file(scratch, name, text), {}, collective)));
  }

  const MadeUpLog log{{100, 160}};
};

TEST_F(Logs, GiveTheirOwnFiguresUnderTheirOwnLabel) {
  const Finished done =
      fabscope({"analyze", write_file(scratch, "a", log.text()), "--line-rate", "400G", "--json"});
  ASSERT_EQ(done.status, 0) << done.err;
  const Json report = Json::parse(done.out);
  EXPECT_EQ(report["complete"], true);
  EXPECT_EQ(report["setup"]["library_version"], "2.28.7");
  EXPECT_EQ(report["setup"]["hosts"], 2);
  EXPECT_TRUE(report["job"]["jct_s"].is_null());
  ASSERT_EQ(report["collectives"].size(), 4);
  const Json& row = report["collectives"][1];
  EXPECT_EQ(row["collective"], "allreduce");
  EXPECT_EQ(row["in_place"], true);
  EXPECT_EQ(row["algo_factor"], 1.5);
  EXPECT_EQ(row["iterations"], 20);
  EXPECT_EQ(row["timed_by"], "nccl-tests");
  EXPECT_NEAR(row["time_s"]["mean"], 100e-6, 1e-12);
  EXPECT_TRUE(row["time_s"]["p99"].is_null());
  EXPECT_NEAR(row["busbw_gbytes_per_s"], 15, 1e-9);
  // 1 MB must leave each of the two hosts, through two NICs, which takes 10 us at 400G.
  EXPECT_NEAR(row["line_rate_fraction"], 0.1, 1e-9);
}

TEST_F(Logs, AreTheSameBehindAnyLauncher) {
  const Json clean = read(log.text());
  for (const char* prefix : {"[1,0]<stdout>:", " 0: ", "node7: ", "[0] ", "> ", "\x1b[32m",
                             "2025-03-01T12:00:00.123Z ", "[pod/launcher/main] 12:00:01 "}) {
    EXPECT_EQ(read(prefixed(log.text(), prefix)), clean) << prefix;
  }
  EXPECT_EQ(read(prefixed(log.text(), "", "\r\n")), clean);
}

TEST_F(Logs, SurviveDebugLinesInsideARow) {
  const std::string debug = "4gpu0:123:456 [0] NCCL INFO Channel 00 : 1 2 3 4\n";
  const std::string text = replaced(replaced(log.text(), "-1", "-1" + debug + debug),
                                    "18.75       0", "18.75       0" + debug);
  EXPECT_EQ(read(text), read(log.text()));
  EXPECT_EQ(read(prefixed(text, " 0: ")), read(log.text()));
}

TEST_F(Logs, NameARowThatIsBeyondRepair) {
  const Json report = read(replaced(log.text(), " 10.00 ", " 10.0UCX WARN 7 "));
  EXPECT_EQ(report["complete"], false);
  EXPECT_EQ(report["collectives"].size(), 2);
  EXPECT_THAT(report["warnings"][0].get<std::string>(), HasSubstr("broken up 1 row"));
}

TEST_F(Logs, KeepTheRunsOfSeveralProcessesApart) {
  const MadeUpLog other{{400, 400}, 2};
  const Json report = read(prefixed(log.heading(), "a: ") + prefixed(other.text(), "b: ") +
                           prefixed(log.rows(), "a: "));
  EXPECT_EQ(report["runs"][0]["outcome"], "cut short");
  EXPECT_EQ(report["runs"][1]["outcome"], "ok");
  EXPECT_EQ(report["collectives"][0]["ranks"], 4);
  EXPECT_EQ(report["collectives"][4]["ranks"], 2);
}

TEST_F(Logs, NameEachRunsOutcome) {
  const std::string wrong =
      replaced(replaced(log.text(), "15.00       0", "15.00   1e+06"), "0 OK", "4 FAILED");
  const std::string failed = log.heading() + "4gpu1: Test NCCL failure common.cu:9 'some error'\n";
  const std::string cut = log.heading() + log.rows().substr(0, log.rows().rfind("18.75") + 2);
  const Json report = read(log.text() + wrong + failed + cut);
  std::vector<std::string> outcomes;
  for (const Json& run : report["runs"]) outcomes.push_back(run["outcome"]);
  EXPECT_THAT(outcomes, ElementsAre("ok", "wrong values", "failed", "cut short"));
  EXPECT_EQ(report["complete"], false);
  EXPECT_EQ(report["collectives"][4]["wrong"], 1'000'000);
  EXPECT_EQ(report["collectives"].size(), 4 + 4 + 3);
  for (const auto& [text, word] : {std::pair{wrong, "WRONG VALUES"}, {failed, "FAILED"}}) {
    const Finished done = fabscope({"analyze", write_file(scratch, "b", text)});
    EXPECT_EQ(done.status, 1);
    EXPECT_THAT(done.out, HasSubstr(word));
  }
}

TEST_F(Logs, OfOldReleasesAreKnownByTheirColumns) {
  const auto old = [&](const std::string& names, const std::string& cells) {
    return read("#   Rank  3 Pid 7 on a device  3 [0x00] GPU\n# " + names + "\n" + cells + "\n")
        .at("collectives")
        .at(0);
  };
  const std::string twice = " time algbw busbw error time algbw busbw error";
  const auto half = [](const std::string& busbw) { return " 100.0 40.00 " + busbw + " 1e-07"; };
  for (const auto& [name, columns, cells, busbw] : std::vector<std::array<std::string, 4>>{
           {"allreduce", "redop", "1000000 float sum", "60.00"},
           {"reduce", "redop root", "1000000 float sum 0", "40.00"},
           {"broadcast", "root", "1000000 float 0", "40.00"},
           {"sendrecv", "", "1000000 float", "40.00"},
           {"allgather", "", "250000 float", "30.00"},
           {"alltoall", "redop", "250000 float", "30.00"},
           {"reducescatter", "redop", "250000 float sum", "30.00"}}) {
    const Json row = old(fmt::format("size count type {}{}", columns, twice),
                         fmt::format("4000000 {0}{1}{1}", cells, half(busbw)));
    EXPECT_EQ(row["collective"], name);
    EXPECT_EQ(row["ranks"], 4);
    EXPECT_NEAR(row["busbw_gbytes_per_s"], std::stod(busbw), 1e-9) << name;
    EXPECT_TRUE(row["wrong"].is_null());
  }
  const Json first = old("bytes N type root time algbw busbw res",
                         "4000000 1000000 float 0 0.100 40.00 40.00 0e+00");
  EXPECT_EQ(first["in_place"], true);
  EXPECT_NEAR(first["time_s"]["mean"], 100e-6, 1e-12);
}

TEST_F(Logs, DoNotGuessTheCollectiveOrTheRanks) {
  const std::string row =
      "4000000 250000 float none -1 100.0 40.00 30.00 N/A 100.0 40.00 30.00 N/A\n";
  EXPECT_TRUE(read(row)["collectives"][0]["collective"].is_null());
  EXPECT_EQ(read(row)["collectives"][0]["algo_factor"], 0.75);
  EXPECT_EQ(read(row, "all_gather.log")["runs"][0]["named_by"], "file name");
  EXPECT_EQ(read("+ mpirun build/alltoall_perf -b 8\n" + row)["runs"][0]["collective"], "alltoall");
  EXPECT_EQ(read(row, "x", "allgather")["runs"][0]["collective"], "allgather");
  EXPECT_THAT(refusal([&] { read(row, "x", "broadcast"); }), HasSubstr("cannot be broadcast's"));

  const Json pasted = read(log.rows())["collectives"][0];
  EXPECT_TRUE(pasted["ranks"].is_null());
  EXPECT_TRUE(pasted["algo_factor"].is_null());
  EXPECT_EQ(pasted["busbw_gbytes_per_s"], 15);
}

TEST_F(Logs, OfASplitJobAreOfOneGroup) {
  const MadeUpLog pairs{{100}, 2};
  const Json report =
      read(replaced(pairs.text(), "#\n#      ",
                    "#  Rank  2 Group  1 Pid 7 on b device  0 [0x1b] Some GPU\n"
                    "#  Rank  3 Group  1 Pid 7 on b device  1 [0x1b] Some GPU\n# "));
  EXPECT_EQ(report["setup"]["ranks"], 4);
  EXPECT_EQ(report["collectives"][0]["ranks"], 2);
  EXPECT_EQ(report["collectives"][0]["algo_factor"], 1);
}

TEST_F(Logs, PassOverExtraColumnsAndTheCpusTime) {
  const std::string names = " algbw busbw #wrong i_min i_max i_p99 i_cv%";
  const auto text = [&](const char* time) {
    return fmt::format(
        "# size count type redop root {0}{1} {0}{1} timestamp\n"
        "4000000 1000000 float none 0 100.0 40.00 40.00 0 1 2 3 4 200.0 20.00 20.00 0 1 2 3 4  "
        "2025-03-01 12:00:00\n",
        time, names);
  };
  EXPECT_NEAR(read(text("time"))["collectives"][1]["time_s"]["mean"], 200e-6, 1e-12);
  const Json row = read(text("cputime"))["collectives"][1];
  EXPECT_TRUE(row["time_s"]["mean"].is_null());
  EXPECT_EQ(row["busbw_gbytes_per_s"], 20);
}

TEST_F(Logs, InJsonAreReadWholeOrCutShort) {
  const std::string start =
      R"({"version":1,"args":[".\/all_reduce_perf"],"env":["TOKEN=private","NCCL_ALGO=Ring"],)"
      R"("nccl_version":22807,"config":{"nthreads":1,"ngpus":2,"iterations":20,"devices":[)"
      R"({"rank":0,"group":0,"hostname":"a"},{"rank":2,"group":0,"hostname":"b"}]},"results":[)"
      R"({"size":1000000,"count":250000,"type":"float","redop":"sum","root":"    -1",)"
      R"("out_of_place":{"time":100.0,"alg_bw":10.0,"bus_bw":15.0,"nwrong":0.000000},)"
      R"("in_place":{"time":50.0,"alg_bw":20.0,"bus_bw":30.0,"nwrong":null}})";
  const std::string whole = start + R"(],"out_of_bounds":{"count":0,"okay":"true"},)"
                                    R"("average_bus_bandwidith":{"bandwidith":22.5}})";
  const Json report = read(whole + "\n" + start + R"(,{"size":20)" + start + "]}");
  EXPECT_EQ(report["runs"][0]["outcome"], "ok");
  EXPECT_EQ(report["runs"][0]["average_busbw_gbytes_per_s"], 22.5);
  EXPECT_EQ(report["runs"][0]["settings"]["NCCL_ALGO"], "Ring");
  EXPECT_EQ(report["runs"][1]["outcome"], "cut short");
  EXPECT_EQ(report["runs"][2]["outcome"], "failed");
  ASSERT_EQ(report["collectives"].size(), 6);
  EXPECT_EQ(report["collectives"][1]["ranks"], 4);
  EXPECT_NEAR(report["collectives"][1]["busbw_gbytes_per_s"], 30, 1e-9);
  EXPECT_THAT(report.dump(), Not(HasSubstr("private")));
  EXPECT_EQ(read(Json::parse(whole).dump(2)), read(whole));
}

TEST_F(Logs, AreNotFoundInOtherFiles) {
  EXPECT_THAT(refusal([&] { read("hello\n"); }), HasSubstr("holds no run of nccl-tests"));
  EXPECT_THAT(refusal([&] { read(R"({"results":[1]})"); }), HasSubstr("not JSON as nccl-tests"));
}

/// Each busbw of a log, by a reading of its own: the second and sixth cell from a row's end.
std::vector<double> printed_busbw(const fs::path& path) {
  std::vector<double> all;
  std::ifstream file{path};
  for (std::string line; std::getline(file, line);) {
    if (line.find(" float ") == line.npos && line.find(" double ") == line.npos) continue;
    std::istringstream stream{line};
    const std::vector<std::string> cells{std::istream_iterator<std::string>{stream}, {}};
    for (const int back : {6, 2}) all.push_back(std::stod(cells.at(cells.size() - back)));
  }
  return all;
}

TEST_F(Logs, FromOtherPeopleGiveTheBusbwThatTheyPrint) {
  const fs::path folder = shared_data / "nccl-tests";
  if (!fs::exists(folder)) GTEST_SKIP() << "the public specimens are not in " << folder;
  CsvReader expected{"expected.csv", read_file(folder / "expected.csv")};
  int runs = 0;
  for (expected.next(); expected.next(); ++runs) {
    const std::vector<std::string>& cells = expected.cells();
    SCOPED_TRACE(cells[0] + ", run " + cells[7]);
    const Json report = read(read_file(folder / cells[0]));  // Under a name that tells nothing.
    const Json& run = report["runs"].at(std::stoi(cells[7]) - 1);
    EXPECT_EQ(run["collective"], parse_logged_collective(cells[1]));
    EXPECT_EQ(run["ranks"], std::stoi(cells[2]));
    EXPECT_EQ(run["sizes"], std::stoi(cells[3]));
    EXPECT_EQ(run["outcome"], cells[8]);
    const std::vector<double> printed = printed_busbw(folder / cells[0]);
    ASSERT_EQ(report["collectives"].size(), printed.size());
    for (std::size_t i = 0; i < printed.size(); ++i) {
      EXPECT_NEAR(report["collectives"][i]["busbw_gbytes_per_s"], printed[i], 0.005);
      EXPECT_TRUE(report["collectives"][i]["algo_factor"].is_number());
    }
  }
  EXPECT_GE(runs, 16);
}

}  // namespace
}  // namespace fabscope::testing
