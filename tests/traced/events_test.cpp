// A traced program's table, from profiler events whose times are known.
#include "tests/system/fixture.h"
#include "tests/traced/event_source.h"

namespace fabscope::testing {
namespace {

class TracedEvents : public Programs {
 protected:
  Json report_of(const std::function<void(EventSource&)>& job, int version = 5) {
    const Finished done = Process{[&] {
                            ::setenv("FABSCOPE_OUT", out.c_str(), 1);
                            ::setenv("FABSCOPE_SAMPLE", sample, 1);
                            ::setenv("FABSCOPE_KERNEL_TIMES", "1", 1);
                            EventSource source{version};
                            job(source);
                          }}.wait();
    EXPECT_EQ(done.status, 0) << done.err;
    // The fork runs no exit handlers, but its communicator was destroyed.
    return Json::parse(fabscope({"analyze", out, "--json"}).out);
  }

  const char* sample = "1";
};

TEST_F(TracedEvents, CollectivesOfOneLaunchDivideItsTimeByTheirBytes) {
  const Json rows = report_of([](EventSource& nccl) {
    nccl.launch({100, 300}, 1, 5);
  })["collectives"];
  ASSERT_EQ(rows.size(), 2);
  // 400 MB x 1.75 in 4 ms.
  for (const Json& row : rows) EXPECT_NEAR(row["busbw_gbytes_per_s"], 175, 1e-6) << row;
}

TEST_F(TracedEvents, ALaunchIsSampledAsAWhole) {
  sample = "4";
  const Json rows = report_of([](EventSource& nccl) {
    for (std::uint64_t i = 1; i <= 100; ++i) nccl.launch({100, 100, 100, 100}, 10 * i, 10 * i + 4);
  })["collectives"];
  EXPECT_NEAR(rows.at(0)["iterations"], 100, 50);
  EXPECT_NEAR(rows[0]["busbw_gbytes_per_s"], 175, 1e-6);
}

TEST_F(TracedEvents, AProcessThatWasStoppedRecordsForHowLong) {
  report_of([](EventSource& nccl) {
    nccl.launch({100}, 1, 2);
    const std::string self = std::to_string(::getpid());
    run({"sh", "-c", "kill -STOP $0; sleep 0.3; kill -CONT $0; sleep 0.2", self});
  });
  const RawTrace trace{out, 0};
  EXPECT_THAT(trace.texts("counters/name"), Contains("process_stalled_ns"));
  EXPECT_THAT(trace.numbers("counters/value"), Contains(::testing::Gt(280'000'000)));
}

TEST_F(TracedEvents, TheCallThatConnectsIsCountedButNotTimed) {
  const Json rows = report_of([](EventSource& nccl) {
    nccl.launch({100}, 1, 900);
    nccl.launch({100}, 1000, 1001);
    nccl.launch({100}, 1002, 1005);
  })["collectives"];
  EXPECT_EQ(rows.at(0)["iterations"], 3);
  EXPECT_NEAR(rows[0]["time_s"]["mean"], 0.002, 1e-9);
}

TEST_F(TracedEvents, ACollectiveOfWhichNcclReportsOnlyTheCallHasARow) {
  const Json report = report_of([](EventSource& nccl) {
    for (std::uint64_t i = 1; i <= 3; ++i) {
      nccl.call("AllReduce", {2});
      nccl.launch({2}, 10 * i, 10 * i + 1);
    }
    nccl.call("AlltoAll", {1});
  });
  std::vector<std::string> rows;
  for (const Json& row : report["collectives"]) {
    rows.push_back(Json{row["collective"], row["size_bytes"], row["iterations"], row["timed_by"],
                        row["fabric_bytes_per_rank"]}
                       .dump());
  }
  EXPECT_THAT(rows, ::testing::UnorderedElementsAre(R"(["allreduce",2000000,3,null,null])",
                                                    R"(["allreduce",2000000,3,"kernel",0])",
                                                    R"(["alltoall",8000000,1,null,null])"));
  EXPECT_THAT(report["warnings"].dump(), HasSubstr("(allreduce, alltoall) have no time"));
}

TEST_F(TracedEvents, WithoutCallEventsKernelTimesEndWhereTheyRunBackwards) {
  const Json rows = report_of(
      [](EventSource& nccl) {
        nccl.launch({1}, 10, 11);
        nccl.launch({2}, 20, 22);
        nccl.launch({3}, 10, 11);  // A replay that is given an earlier one's times.
        nccl.launch({4}, 30, 33);  // Those of that replay.
      },
      4)["collectives"];
  std::vector<Json> timed_by;
  for (const Json& row : rows) timed_by.push_back(row["timed_by"]);
  EXPECT_THAT(timed_by, ElementsAre("kernel", "kernel", nullptr, nullptr));
}

}  // namespace
}  // namespace fabscope::testing
