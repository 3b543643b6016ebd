// Clocks and counters, on synthetic readings.
#include "analysis/analyze.h"
#include "analysis/trace/alignment.h"
#include "analysis/trace/counter_series.h"
#include "analysis/trace/device_clock.h"
#include "tests/support/expect.h"

namespace fabscope::testing {
namespace {

using trace::RankTrace;

constexpr std::int64_t ms = 1'000'000;

TEST(DeviceClock, GivesNoTimeAcrossAStep) {
  trace::DeviceClock clock{1e9, INT64_MAX};
  clock.add({0, 5000 * ms, 10});
  clock.add({100 * ms, 5100 * ms, 10});
  clock.add({200 * ms, 9200 * ms, 10});
  clock.add({300 * ms, 9300 * ms, 10});
  EXPECT_EQ(clock.to_local_ns(5050 * ms, 51 * ms), 50 * ms);
  EXPECT_EQ(clock.to_local_ns(5150 * ms, 151 * ms), -1);
  EXPECT_EQ(clock.to_local_ns(5150 * ms, 99 * ms), -1);
  EXPECT_EQ(clock.to_local_ns(9250 * ms, 251 * ms), 250 * ms);
}

TEST(DeviceClock, KeepsItsMeasuredRateAfterTheLastReading) {
  trace::DeviceClock clock{1e9, INT64_MAX};
  EXPECT_EQ(clock.to_local_ns(1, 1), -1);
  clock.add({0, 0, 10});
  clock.add({1000 * ms, 1'000'100'000, 10});  // 100 ppm fast.
  EXPECT_EQ(clock.to_local_ns(1'100'110'000, 1101 * ms), 1100 * ms);
}

TEST(Alignment, BoundsTheErrorByTheWorseNeighbourAndByDriftBeyondThem) {
  const trace::Alignment alignment{{{0, 500, 10}, {1000 * ms, 700, 30}, {2000 * ms, 700, 20}}};
  EXPECT_EQ(alignment(500 * ms), 500 * ms + 600);
  EXPECT_EQ(alignment.error_ns(500 * ms), 30);
  EXPECT_EQ(alignment.error_ns(3000 * ms + 700), 20 + 100'000);  // 100 ppm of a second.
  EXPECT_EQ(trace::Alignment{{}}.error_ns(0), std::nullopt);
}

/// A rank on a host of its own, with an 8 Gbit/s port and one operation from 1 s to 2 s.
RankTrace one_operation(int rank) {
  RankTrace trace;
  trace.attributes = {{"rank", std::int64_t{rank}},
                      {"complete", std::int64_t{1}},
                      {"host", "host" + std::to_string(rank)}};
  trace.devices = {{.name = "nic", .line_rate_bits_per_s = 8'000'000'000, .counter_refresh_ns = 0}};
  trace.connections = {{.direction = trace::sending, .device = 0, .pair = 7U + rank},
                       {.direction = trace::receiving, .device = 0, .pair = 8U - rank}};
  trace.phases = {{"step", "measured", 0, 0, 1, 1000 * ms, 2000 * ms}};
  trace.operations = {{.kind = "allreduce",
                       .stream = "main",
                       .phase = 0,
                       .ranks = 2,
                       .size_bytes = 100,
                       .compute_ns = 0,
                       .start_ns = 1000 * ms,
                       .end_ns = 2000 * ms}};
  return trace;
}

Report report_of(const std::vector<RankTrace>& ranks) {
  TraceSource source{.load = [&](int rank, bool) { return ranks[rank]; }};
  for (int rank = 0; rank < std::ssize(ranks); ++rank) source.ranks.push_back(rank);
  return analyze(source);
}

/// The port sends 10, 20, ... 100 MB in the tenths of the operation.
RankTrace with_counters() {
  RankTrace trace = one_operation(0);
  const auto put = [&](std::int64_t time_ms, const char* name, std::uint64_t value) {
    trace.counters.push_back({name, 0, time_ms * ms, value});
  };
  for (const char* name :
       {"tx_bytes", "ecn_marked_packets", "rdma_rx_packets", "crc_errors", "symbol_errors"}) {
    put(0, name, 0);
  }
  put(500, "crc_errors", 4);
  put(990, "tx_bytes", 7);
  for (std::uint64_t tenth = 0, sum = 7; tenth <= 10; sum += ++tenth * 10'000'000) {
    put(1000 + 100 * static_cast<std::int64_t>(tenth), "tx_bytes", sum);
  }
  put(2010, "ecn_marked_packets", 25);
  put(2010, "rdma_rx_packets", 1000);
  put(2010, "symbol_errors", spool::unreadable);
  return trace;
}

TEST(PortHealth, GivesAPhaseItsOwnCountsAndLeavesOutWhatIsNotKnown) {
  RankTrace trace = with_counters();
  trace.counter_deltas = counter_deltas(trace, {990 * ms, 2010 * ms});
  const Report report = report_of({trace});
  ASSERT_EQ(report.ports.size(), 2);
  const PortHealth& step = report.ports[0];
  EXPECT_EQ(step.counters, (decltype(step.counters){{"crc_errors", 0},
                                                    {"ecn_marked_packets", 25},
                                                    {"rdma_rx_packets", 1000},
                                                    {"tx_bytes", 550'000'000}}));
  EXPECT_EQ(step.ecn_ratio, 0.025);
  EXPECT_DOUBLE_EQ(step.sent.value().mean, 0.55);
  EXPECT_DOUBLE_EQ(step.sent->p95.value(), 1);
  EXPECT_EQ(step.sent->intervals, 10);
  EXPECT_FALSE(step.received);
  EXPECT_EQ(report.ports[1].count("crc_errors"), 4);
}

TEST(PortHealth, DoesNotLetABurstBetweenTwoCloseReadingsDecideAPercentile) {
  RankTrace trace = one_operation(0);
  // 40 MB in each 100 ms at 1 GB/s, of which a barrier's reading once finds 2 MB in the first 1 ms.
  for (std::int64_t tenth = 0; tenth <= 30; ++tenth) {
    const auto bytes = static_cast<std::uint64_t>(tenth) * 40'000'000;
    trace.counters.push_back({"tx_bytes", 0, tenth * 100 * ms, bytes});
    if (tenth == 25) trace.counters.push_back({"tx_bytes", 0, 2501 * ms, bytes + 2'000'000});
  }
  trace.counter_deltas = counter_deltas(trace, {});
  const Utilization whole = report_of({trace}).ports.back().sent.value();
  EXPECT_EQ(whole.intervals, 30);
  EXPECT_DOUBLE_EQ(whole.p99.value(), 0.4);
}

TEST(PortHealth, HasOnlyTheWholeRunWhereTheDriverIsTooSlowForThePhase) {
  RankTrace trace = with_counters();
  trace.devices[0].counter_refresh_ns = 1000 * ms;
  trace.counter_deltas = counter_deltas(trace, {990 * ms, 2010 * ms});
  const Report report = report_of({trace});
  ASSERT_EQ(report.ports.size(), 1);
  EXPECT_EQ(report.ports[0].phase, "");
}

TEST(TimeSplit, IsInsideTheNodeBeforeTheFirstSendAndAfterTheLastTransfer) {
  RankTrace trace = one_operation(0);
  trace.totals = {{0, 0, 0, 1, 100, 1150 * ms, 1600 * ms, 1100 * ms, 1600 * ms},
                  {0, 0, 1, 1, 100, 900 * ms, 1800 * ms, 900 * ms, 1700 * ms}};
  EXPECT_DOUBLE_EQ(report_of({trace}).collectives[0].split.value().intra_node.count(), 0.1 + 0.2);
  trace.totals[1].first_completed_ns = 1050 * ms;  // So the send waited for the fabric.
  EXPECT_DOUBLE_EQ(report_of({trace}).collectives[0].split.value().fabric.count(), 0.8);
}

TEST(OneWay, JoinsTheEndsAndCarriesBothClocksErrors) {
  std::vector<RankTrace> ranks{one_operation(0), one_operation(1)};
  ranks[1].devices[0].clock_error_ns = 300;
  for (const int rank : {0, 1}) {
    ranks[rank].read_transfers = [rank](const auto& visit, const auto& /*shares*/) {
      // The n-th takes n us, and is polled 1 ms later. The ends see them in opposite orders.
      for (std::int64_t i = 1; i <= 100; ++i) {
        const std::int64_t n = rank ? i : 101 - i, posted = 1000 * ms + n * ms;
        visit({.direction = static_cast<std::uint8_t>(rank),
               .connection = rank,
               .posted_ns = posted,
               .completed_ns = posted + 1000 * n + ms,
               .nic_completed_ns = posted + 1000 * n,
               .sequence = n});
      }
    };
  }
  EXPECT_THAT(report_of(ranks).one_way, IsEmpty());  // Two hosts, whose clocks were never aligned.
  ranks[0].clock = {{0, 0, 2000}, {3000 * ms, 0, 1000}};
  ranks[1].clock = {{0, 0, 4000}, {3000 * ms, 0, 5000}};
  const OneWayTimes times = report_of(ranks).one_way.at(0);
  EXPECT_EQ(times.samples, 100);
  EXPECT_EQ(to_ns(times.time.p99), 99'000);
  EXPECT_EQ(to_ns(times.clock_error), 2000 + 5000 + 300);
  EXPECT_EQ(to_ns(times.noticed_after.value().max), ms);
}

TEST(Folder, WarnsOfMoreProcessesThanTheLauncherStarted) {
  std::vector ranks{one_operation(0), one_operation(1), one_operation(2)};
  for (RankTrace& trace : ranks) trace.attributes["ranks"] = std::int64_t{2};
  EXPECT_THAT(report_of(ranks).warnings, Contains(HasSubstr("holds 3 processes")));
  ranks.pop_back();
  EXPECT_THAT(report_of(ranks).warnings, Not(Contains(HasSubstr("processes"))));
}

TEST(Require, GpuDirectFailsARunInWhichAConnectionWasStaged) {
  RankTrace trace = one_operation(0);
  trace.attributes["require"] = "gpudirect";
  trace.connections[0].bytes = trace.connections[1].bytes = 100;
  trace.connections[0].gpu_memory = "dma-buf";
  EXPECT_THAT(report_of({trace}).warnings, Contains(HasSubstr("gpudirect is required")));
  EXPECT_TRUE(report_of({trace}).misses_requirement);
  trace.connections[1].gpu_memory = "dma-buf";
  EXPECT_FALSE(report_of({trace}).misses_requirement);
}

}  // namespace
}  // namespace fabscope::testing
