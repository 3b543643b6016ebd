// From the recorder, through the spool, to a sealed trace.
#include "plugin/record/recorder.h"

#include <sys/resource.h>

#include <csignal>
#include <future>
#include <numeric>
#include <random>

#include "analysis/trace/seal.h"
#include "plugin/process.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"
#include "tests/support/raw_trace.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using plugin::Recording;

/// Its size and times are its number.
spool::Transfer numbered(std::uint32_t number) {
  return {number, number, number + 100, -1, spool::Attribution{0, 0}.bits(), number, 0, number, 0,
          0,      -1};
}

std::vector<std::int64_t> range(std::int64_t first, std::int64_t last) {
  std::vector<std::int64_t> values(last - first + 1);
  std::iota(values.begin(), values.end(), first);
  return values;
}

class Spool : public ::testing::Test {
 protected:
  [[nodiscard]] std::unique_ptr<Recording> start() const {
    auto recording = std::make_unique<Recording>(settings);
    recording->recorder.connection({.peer = 1, .device = 0, .direction = spool::Direction::send});
    return recording;
  }

  [[nodiscard]] std::unique_ptr<RawTrace> seal() const {
    EXPECT_THAT(trace::seal_all(folder.path()), IsEmpty());
    EXPECT_FALSE(fs::exists(folder.path() / "spool"));
    return std::make_unique<RawTrace>(folder.path(), 0);
  }

  ScratchFolder folder;
  plugin::RecordSettings settings{.folder = folder.path(), .rank = 0, .ranks = 1};
};

TEST_F(Spool, KeepsEveryThreadsRecords) {
  const auto recording = start();
  std::vector<std::jthread> threads;
  for (std::uint32_t first = 1; first < 80'000; first += 20'000) {
    threads.emplace_back([&, first] {
      for (std::uint32_t i = 0; i < 20'000; ++i) recording->recorder.record(numbered(first + i));
    });
  }
  threads.clear();
  recording->recorder.finish(true);

  const auto trace = seal();
  std::vector<std::int64_t> bytes = trace->numbers("transfers/bytes");
  std::ranges::sort(bytes);
  EXPECT_EQ(bytes, range(1, 80'000));
  EXPECT_EQ(trace->attribute("lost_records"), 0);
  EXPECT_EQ(trace->attribute("complete"), 1);
  EXPECT_THAT(trace->numbers("histograms/below_ns"), ElementsAre(128));
}

TEST_F(Spool, KeepsTheNewestAtItsCapAndExactTotals) {
  settings.max_transfers = 800;
  const auto recording = start();
  for (std::uint32_t i = 1; i <= 10'000; ++i) recording->recorder.record(numbered(i));
  recording->recorder.finish(true);

  const auto trace = seal();
  const std::int64_t capped = trace->attribute("capped_transfers");
  EXPECT_THAT(10'000 - capped, AllOf(::testing::Ge(800), ::testing::Le(1800)));
  EXPECT_EQ(trace->numbers("transfers/bytes"), range(capped + 1, 10'000));
  EXPECT_THAT(trace->numbers("totals/bytes"), ElementsAre(10'000 * 10'001 / 2));
  EXPECT_THAT(trace->numbers("histograms/transfers"), ElementsAre(10'000));
  EXPECT_EQ(trace->attribute("lost_records"), 0);
}

TEST_F(Spool, ABusyRingGetsASpareThatKeepsTheOrder) {
  settings.ring_records = 1024;
  const auto recording = start();
  plugin::Recorder& recorder = recording->recorder;
  // Small steps, which the first ring holds unless the drain is late. The count allows for that.
  std::uint32_t number = 0;
  eventually([&] {
    for (int step = 0; step < 20; ++step) {
      for (int i = 0; i < 30; ++i) recorder.record(numbered(++number));
      std::this_thread::sleep_for(1ms);
    }
    return fs::exists(recorder.folder() / "ring.2");
  });
  std::this_thread::sleep_for(300ms);
  const std::uint32_t first = number + 1;
  for (int i = 0; i < 15'000; ++i) recorder.record(numbered(++number));
  recorder.finish(true);

  const auto trace = seal();
  const std::vector<std::int64_t> bytes = trace->numbers("transfers/bytes");
  EXPECT_EQ(std::ssize(bytes) + trace->attribute("lost_records"), number);
  EXPECT_EQ((std::vector(bytes.end() - 15'000, bytes.end())), range(first, number));
}

TEST_F(Spool, CountsWhatAFullDiskCosts) {
  settings.ring_records = 64;
  const Finished child = Process{[&] {
                           const auto recording = start();
                           const rlimit limit{20'000, 20'000};
                           std::signal(SIGXFSZ, SIG_IGN);
                           ::setrlimit(RLIMIT_FSIZE, &limit);
                           for (std::uint32_t i = 1; i <= 1000; ++i) {
                             recording->recorder.record(numbered(i));
                             if (i % 50 == 0) std::this_thread::sleep_for(15ms);
                           }
                           recording->recorder.finish(true);
                         }}.wait();
  EXPECT_EQ(child.status, 0);
  const auto trace = seal();
  EXPECT_GT(trace->attribute("lost_records"), 0);
  EXPECT_EQ(std::ssize(trace->transfers()) + trace->attribute("lost_records"), 1000);
}

TEST_F(Spool, SurvivesAKillAtAnyMoment) {
  std::mt19937 random{3};
  settings.max_transfers = 4000;
  for (int trial = 0; trial < 12; ++trial) {
    const auto count = static_cast<std::uint32_t>(1 + random() % 30'000);
    const std::chrono::microseconds pause{random() % 15'000};
    Process{[&] {
      const auto recording = start();
      spool::Transfer& in_flight = recording->recorder.borrow_slots()->front() =
          numbered(count + 1);
      in_flight.completed_ns = spool::unknown;
      for (std::uint32_t i = 1; i <= count; ++i) recording->recorder.record(numbered(i));
      std::this_thread::sleep_for(pause);
      std::raise(SIGKILL);
    }}.wait();

    const auto trace = seal();
    EXPECT_EQ(trace->attribute("complete"), 0);
    EXPECT_EQ(trace->attribute("lost_records"), 0);
    EXPECT_EQ(trace->numbers("transfers/bytes"),
              range(trace->attribute("capped_transfers") + 1, count + 1));
    EXPECT_EQ(trace->transfers().back().completed_ns, -1);
    EXPECT_THAT(trace->numbers("totals/transfers"), ElementsAre(count));
    fs::remove(folder.path() / "rank-00000.h5");
  }
}

TEST_F(Spool, CountsWhatATruncatedFileHasLost) {
  const auto recording = start();
  for (std::uint32_t i = 1; i <= 20'000; ++i) recording->recorder.record(numbered(i));
  recording->recorder.finish(true);
  fs::resize_file(recording->recorder.folder() / "transfers.0", 600'000);
  const auto trace = seal();
  EXPECT_GT(trace->attribute("lost_records"), 0);
  EXPECT_EQ(std::ssize(trace->transfers()) + trace->attribute("lost_records"), 20'000);
}

TEST_F(Spool, IsLeftAloneWhileItsProcessRuns) {
  const auto recording = start();
  EXPECT_THAT(trace::seal_all(folder.path()), ElementsAre(HasSubstr("still being written")));
  EXPECT_FALSE(fs::exists(folder.path() / "rank-00000.h5"));
}

TEST_F(Spool, ThatIsStillBeingMadeIsNoEarlierAttempt) {
  for (int round = 0; round < 300; ++round) {
    settings.folder = folder.path() / std::to_string(round);
    auto first_rank = std::async(std::launch::async,
                                 [&] { return std::make_unique<plugin::SpoolWriter>(settings); });
    while (first_rank.wait_for(0s) != std::future_status::ready)
      ASSERT_EQ(plugin::choose_attempt(settings.folder, 1, 2), settings.folder);
  }
}

TEST_F(Spool, NeverReplacesTheTraceOfAnotherRecording) {
  start()->recorder.finish(true);
  EXPECT_EQ(seal()->attribute("complete"), 1);
  start()->recorder.finish(false);
  EXPECT_THAT(trace::seal_all(folder.path()), ElementsAre(HasSubstr("another process's trace")));
  EXPECT_EQ(RawTrace(folder.path(), 0).attribute("complete"), 1);
}

TEST_F(Spool, TakesItsRingsOnLocalStorageAway) {
  const ScratchFolder local;
  settings.ring_folder = local.path();
  const auto recording = start();
  recording->recorder.record(numbered(5));
  recording->recorder.finish(true);
  EXPECT_FALSE(fs::is_empty(local.path()));
  EXPECT_THAT(seal()->numbers("transfers/bytes"), ElementsAre(5));
  EXPECT_TRUE(fs::is_empty(local.path()));
}

TEST_F(Spool, MovesTimesToRankZerosClockThroughDrift) {
  const auto recording = start();
  recording->recorder.clock({1000, 50'000, 7});
  recording->recorder.clock({3000, 50'200, 9});
  for (const std::uint32_t time : {500, 2000, 4000}) recording->recorder.record(numbered(time));
  recording->recorder.finish(true);
  const auto trace = seal();
  EXPECT_THAT(trace->numbers("transfers/posted_ns"), ElementsAre(50'500, 52'100, 54'200));
  EXPECT_THAT(trace->numbers("clock/error_ns"), ElementsAre(7, 9));
}

}  // namespace
}  // namespace fabscope::testing
