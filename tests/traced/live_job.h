#pragma once

#include <list>
#include <thread>

#include "tests/system/fixture.h"
#include "tests/traced/event_source.h"

namespace fabscope::testing {

/// Processes that raise NCCL's events in the real plugin, and do not wait for each other.
class LiveJob : public Programs {
 protected:
  using Body = std::function<void(EventSource& nccl, int rank)>;

  void start(int ranks, const Body& body) {
    for (int rank = 0; rank < ranks; ++rank) {
      processes.emplace_back([&] {
        ::setenv("FABSCOPE_OUT", out.c_str(), 1);
        ::setenv("RANK", std::to_string(rank).c_str(), 1);
        ::setenv("WORLD_SIZE", std::to_string(ranks).c_str(), 1);
        EventSource nccl{5, rank, ranks};
        body(nccl, rank);
      });
    }
  }

  void run_to_its_end(int ranks, const Body& body) {
    // No rank ends before all have begun, as under NCCL.
    const auto begun = scratch.path() / ("begun-" + std::to_string(++attempts_));
    std::filesystem::create_directory(begun);
    start(ranks, [&](EventSource& nccl, int rank) {
      const std::ofstream mark{begun / std::to_string(rank)};
      eventually(
          [&] { return std::distance(std::filesystem::directory_iterator{begun}, {}) == ranks; });
      body(nccl, rank);
    });
    for (Process& each : processes) EXPECT_EQ(each.wait().status, 0);
    processes.clear();
  }

  /// AllReduces of 1 MB that take 1 ms each.
  static void steps(EventSource& nccl, std::uint64_t count) {
    for (std::uint64_t i = 1; i <= count; ++i) nccl.launch({1}, 10 * i, 10 * i + 1);
  }
  static void stay() { std::this_thread::sleep_for(std::chrono::minutes{4}); }

  Json analyze(const Command& flags = {}) {
    const Finished done = fabscope(join({{"analyze", out, "--json"}, flags}));
    if (done.status != 0) throw std::runtime_error{done.err + done.out};
    return Json::parse(done.out);
  }

  std::list<Process> processes;

 private:
  int attempts_ = 0;
};

}  // namespace fabscope::testing
