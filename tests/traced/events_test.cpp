// A traced program's table, from profiler events whose times are known.
#include "plugin/abi/profiler.h"
#include "tests/support/net_driver.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

constexpr std::size_t floats_in_a_megabyte = 250'000;

/// Rank 0 of a communicator of 8, with one channel.
class EventSource {
 public:
  explicit EventSource(int version) : version_{version} {
    void* table = plugin_symbol("ncclProfiler_v" + std::to_string(version));
    int mask = 0;
    if (version == 4) {
      static_cast<abi::ProfilerV4*>(table)->init(&context_, &mask, "tp", 7, 1, 8, 0, keep_warning);
    } else {
      static_cast<abi::ProfilerV5*>(table)->init(&context_, 7, &mask, "tp", 1, 8, 0, keep_warning);
    }
    // The two differ only in the width of an event's type.
    calls_ = static_cast<abi::ProfilerV5*>(table)->events;
  }
  EventSource(const EventSource&) = delete;
  EventSource& operator=(const EventSource&) = delete;
  ~EventSource() { calls_.finalize(context_); }

  /// What symmetric memory and the copy engines raise: a group of calls, and nothing more.
  std::vector<void*> call(const char* function, const std::vector<std::size_t>& megabytes) {
    std::vector<void*> handles(megabytes.size());
    if (version_ == 4) return handles;
    void* group = start({.type = abi::event::group_call});
    std::ranges::transform(megabytes, handles.begin(), [&](std::size_t size) {
      return start({.type = abi::event::collective_call,
                    .parent = group,
                    .collective_call = {function, size * floats_in_a_megabyte, "ncclFloat32"}});
    });
    return handles;
  }

  /// A group of AllReduces, which all get their kernel's times.
  void launch(const std::vector<std::size_t>& megabytes, std::uint64_t start_ms,
              std::uint64_t end_ms) {
    const std::vector<void*> calls = call("AllReduce", megabytes);
    start({.type = abi::event::group});
    for (std::size_t i = 0; i < calls.size(); ++i) {
      void* task = start({.type = abi::event::collective,
                          .parent = calls[i],
                          .collective = {.sequence = sequence_++,
                                         .function = "AllReduce",
                                         .count = megabytes[i] * floats_in_a_megabyte,
                                         .datatype = "ncclFloat32",
                                         .channels = 1,
                                         .algorithm = "RING",
                                         .protocol = "SIMPLE"}});
      void* kernel = start({.type = abi::event::kernel_channel,
                            .parent = task,
                            .kernel_channel = {0, start_ms * 1'000'000}});
      abi::StateArguments end{.gpu_ns = end_ms * 1'000'000};
      if (kernel) calls_.record_state(kernel, abi::state::kernel_stopped, &end);
    }
  }

 private:
  void* start(abi::EventV5 event) {
    void* handle = nullptr;
    calls_.start(context_, &handle, &event);
    return handle;
  }

  int version_;
  abi::EventCalls<abi::EventV5> calls_{};
  void* context_ = nullptr;
  std::uint64_t sequence_ = 0;
};

class TracedEvents : public Programs {
 protected:
  Json report_of(const std::function<void(EventSource&)>& job, int version = 5) {
    const Finished done = Process{[&] {
                            ::setenv("FABSCOPE_OUT", out.c_str(), 1);
                            ::setenv("FABSCOPE_SAMPLE", sample, 1);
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
