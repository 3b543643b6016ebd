// Two hosts of eight GPUs and eight 400G rails, whose AllReduce is paced by NVLink: transfers are
// shorter than a round trip, a NIC is idle between them, and the hosts' clocks differ.
#include <nlohmann/json.hpp>

#include "analysis/analyze.h"
#include "analysis/render/findings.h"
#include "analysis/render/json.h"
#include "analysis/render/text.h"
#include "tests/support/expect.h"
#include "workloads/core/random.h"

namespace fabscope::testing {
namespace {

struct RailCluster {
  static constexpr int ranks = 16, per_host = 8, channels = 2, iterations = 4, window = 8;
  static constexpr std::int64_t size = 256 << 20;
  static constexpr double bytes_per_ns = 50;
  static constexpr std::int64_t clock_bound_ns = 25'000;

  struct Traces {
    std::vector<trace::RankTrace> ranks;
    std::vector<std::vector<trace::TransferRow>> transfers;
  };

  [[nodiscard]] std::int64_t on_clock_of(int rank, double time_ns) const {
    return std::llround(time_ns) + (rank < per_host ? 0 : clock_error_ns);
  }

  [[nodiscard]] trace::RankTrace begin_trace(int rank) const {
    trace::RankTrace trace;
    trace.attributes = {{"rank", std::int64_t{rank}},
                        {"ranks", std::int64_t{ranks}},
                        {"complete", std::int64_t{1}},
                        {"transport", native ? "native" : "verbs"},
                        {"host", rank < per_host ? "h0" : "h1"}};
    if (traced) trace.attributes["pid"] = std::int64_t{1};
    if (!traced) trace.clock = {{0, 0, rank < per_host ? 0 : clock_bound_ns}};
    if (gives_line_rate) trace.attributes["line_rate_bits_per_s"] = 400e9;
    trace.devices = {{.name = trace.pool("mlx5_" + std::to_string(rank % per_host)),
                      .port = 1,
                      .mtu = 4096,
                      .line_rate_bits_per_s = 400'000'000'000,
                      .link = "InfiniBand"}};
    if (native) trace.devices = {{.name = "native"}};
    for (int connection = 0; connection < 2 * channels; ++connection) {
      const bool sends = connection < channels;
      const int peer = (rank + per_host) % ranks;
      const std::uint64_t pair = 1 + (sends ? rank : peer) * channels + connection % channels;
      trace.connections.push_back({.direction = sends ? trace::sending : trace::receiving,
                                   .peer = peer,
                                   .device = 0,
                                   .flows = 1,
                                   .pair = native ? 0 : pair});
    }
    return trace;
  }

  /// One rank's transfers of an iteration, at both ends. Returns when the last has completed.
  double send(Traces& all, int from, int iteration, double start_ns) const {
    Random random{seed, from, iteration};
    const auto polling_ns = [&] { return poll_ns * (0.3 + 1.4 * random.fraction()); };
    const int to = (from + per_host) % ranks;
    const std::int64_t count = size / per_host / chunk;
    const double period_ns = static_cast<double>(channels * chunk) / bytes_per_ns / utilization;
    const double wire_ns = static_cast<double>(chunk) * (1 + 26.0 / 4096) / bytes_per_ns /
                           (from == slow_rank || slow_rank == ranks ? speed : 1);
    std::vector<double> completed;
    double posted_ns = 0, free_ns = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t turn = i / channels;
      const double ready_ns =
          start_ns + 8000 + (static_cast<double>(turn) + 0.3 * random.fraction()) * period_ns;
      // The receiver has so many buffers for each channel.
      const double cts_in_flight_ns = i < channels * window ? start_ns
                                                            : completed[i - channels * window] +
                                                                  (to == slow_receiver ? 400e3 : 0);
      posted_ns = std::max({posted_ns, ready_ns, cts_in_flight_ns + flight_ns});
      free_ns = std::max(posted_ns + 1500, free_ns) + wire_ns;
      completed.push_back(free_ns + flight_ns + polling_ns());
      for (const int rank : {from, to}) {
        const bool sends = rank == from;
        const double stamp_ns = free_ns + (sends ? 2 : 1) * flight_ns;
        all.transfers[rank].push_back(
            {.bytes = chunk,
             .direction = sends ? trace::sending : trace::receiving,
             .peer = sends ? to : from,
             .origin = rank,
             .operation = iteration,
             .phase = traced ? trace::unknown : iteration,
             .connection = static_cast<std::int32_t>(i % channels) + (sends ? 0 : channels),
             .queue_pair = trace::unknown,
             .ready_ns = on_clock_of(rank, sends ? ready_ns : cts_in_flight_ns),
             .posted_ns = on_clock_of(rank, sends ? posted_ns : cts_in_flight_ns),
             .completed_ns = on_clock_of(rank, sends ? stamp_ns + polling_ns() : completed.back()),
             .nic_completed_ns = stamps && !native ? on_clock_of(rank, stamp_ns) : trace::unknown,
             .sequence = iteration * count + i});
      }
    }
    return free_ns + 2 * (flight_ns + poll_ns);
  }

  [[nodiscard]] Traces traces() const {
    Traces all{{}, std::vector<std::vector<trace::TransferRow>>(ranks)};
    for (int rank = 0; rank < ranks; ++rank) all.ranks.push_back(begin_trace(rank));
    double start_ns = 1e9;
    for (int i = 0; i < iterations; ++i) {
      double end_ns = 0;
      for (int rank = 0; rank < ranks; ++rank)
        end_ns = std::max(end_ns, send(all, rank, i, start_ns) + 8000);
      for (int rank = 0; rank < ranks; ++rank) {
        const std::int64_t start = on_clock_of(rank, start_ns), end = on_clock_of(rank, end_ns);
        if (!traced) all.ranks[rank].phases.push_back({"step", "measured", i, 0, 1, start, end});
        all.ranks[rank].operations.push_back({.kind = "allreduce",
                                              .group = "world",
                                              .stream = "main",
                                              .phase = traced ? trace::unknown : i,
                                              .ranks = ranks,
                                              .communicator = 7,
                                              .sequence = i,
                                              .size_bytes = size,
                                              .compute_ns = traced ? trace::unknown : 0,
                                              .start_ns = start,
                                              .end_ns = end,
                                              .member = rank,
                                              .channels = channels});
      }
      start_ns = end_ns + 2000;
    }
    return all;
  }

  [[nodiscard]] static Report report_of(const Traces& all) {
    TraceSource source{.load = [&](int rank, bool) {
      trace::RankTrace trace = all.ranks[rank];
      std::map<std::array<std::int64_t, 3>, trace::TotalRow> totals;
      for (const trace::TransferRow& row : all.transfers[rank]) {
        trace::TotalRow& total =
            totals
                .try_emplace({row.operation, row.connection, row.origin},
                             trace::TotalRow{row.origin, row.operation, row.connection, 0, 0,
                                             row.posted_ns, 0, row.ready_ns, row.completed_ns})
                .first->second;
        ++total.transfers;
        total.bytes += row.bytes;
        total.last_completed_ns = row.completed_ns;
      }
      for (const auto& entry : totals) trace.totals.push_back(entry.second);
      trace.read_transfers = [&all, rank](const auto& visit, const auto&) {
        std::ranges::for_each(all.transfers[rank], visit);
      };
      return trace;
    }};
    for (int rank = 0; rank < ranks; ++rank) source.ranks.push_back(rank);
    return analyze(source);
  }
  [[nodiscard]] Report report() const { return report_of(traces()); }

  std::int64_t seed = 0;
  std::int64_t chunk = 128 << 10;
  double utilization = 0.65;
  double flight_ns = 2000, poll_ns = 1500;
  std::int64_t clock_error_ns = 0;
  bool traced = false, native = false, stamps = true, gives_line_rate = false;
  int slow_rank = -1;  ///< Its sends go at `speed`. `ranks` stands for all.
  double speed = 0.25;
  int slow_receiver = -1;
};

RailCluster drawn(std::int64_t seed) {
  Random random{seed};
  const auto one_of = [&](auto... values) {
    return std::array{values...}[random.below(sizeof...(values))];
  };
  return {.seed = seed,
          .chunk = one_of(64 << 10, 128 << 10, 512 << 10, 2 << 20),
          .utilization = one_of(0.3, 0.5, 0.65, 0.9, 1.0),
          .flight_ns = one_of(500.0, 2000.0, 5000.0),
          .poll_ns = one_of(300.0, 1500.0, 5000.0),
          .clock_error_ns = one_of(-24'000, -10'000, 0, 10'000, 24'000),
          .traced = one_of(false, true),
          .native = one_of(false, true),
          .stamps = one_of(false, true),
          .gives_line_rate = one_of(false, true)};
}

TEST(FastRails, AreJudgedByTheBusiestNicAndTheFabricBound) {
  const Report report = RailCluster{}.report();
  const auto json = nlohmann::json::parse(to_json(report));
  // 32 MiB go through each NIC in an iteration, which takes 671 us at 400G.
  const double wire_s = (32 << 20) * 8 / 400e9;
  const double share = wire_s / json["collectives"][0]["time_s"]["mean"].get<double>();
  EXPECT_NEAR(share, 0.636, 0.005);
  EXPECT_NEAR(json["collectives"][0]["line_rate_fraction"], share, 1e-9);
  EXPECT_NEAR(json["job"]["fabric_bound_ratio"], 1 / share, 0.005);
  EXPECT_NEAR(json["job"]["jct_ratio"], 1 / share / 15, 0.001);
  const auto& gap = json["gap"]["job"];
  EXPECT_GT(gap["parts"]["intra_node_s"], 0.9 * gap["gap_s"].get<double>()) << gap;
  EXPECT_LT(gap["parts"]["host_stalls_s"], 0.02 * gap["gap_s"].get<double>());
  EXPECT_THAT(to_text(report), ::testing::StartsWith("No findings.\n  JCT over the fabric bound:"));
}

TEST(FastRails, AtAQuarterOfTheirSpeedMissThePassMarksThoughTheyBeatTheRoofline) {
  const Report report = RailCluster{.slow_rank = RailCluster::ranks}.report();
  EXPECT_LT(report.job.ratio(), 1);
  EXPECT_NEAR(report.job.fabric_bound_ratio().value(), 4, 0.1);
  EXPECT_NEAR(report.collectives.at(0).line_rate_fraction().value(), 0.25, 0.01);
  EXPECT_EQ(report.diagnosis.findings.at(0).cause, Cause::oversubscription);
}

TEST(FastRails, OfATracedJobHaveTheBusiestNicsShareToo) {
  for (const bool native : {false, true}) {
    const Report report =
        RailCluster{.traced = true, .native = native, .gives_line_rate = native}.report();
    EXPECT_NEAR(report.collectives.at(0).line_rate_fraction().value(), 0.636, 0.005);
  }
}

TEST(FastRails, DoNotLookFullWhenTransfersAreShorterThanARoundTrip) {
  const Report report =
      RailCluster{.traced = true, .native = true, .gives_line_rate = true}.report();
  EXPECT_THAT(report.diagnosis.findings, IsEmpty()) << describe_diagnosis(report);
}

TEST(FastRails, HaveNoSlowReceiverFromAClockErrorInsideItsBound) {
  for (const std::int64_t error_ns : {-24'000, 10'000, 24'000}) {
    const Report report = RailCluster{.chunk = 512 << 10, .clock_error_ns = error_ns}.report();
    EXPECT_THAT(report.diagnosis.findings, IsEmpty()) << describe_diagnosis(report);
  }
}

TEST(FastRails, CarryWhatTheirRankForwardsForOthers) {
  // On NCCL's own transport one channel of each NIC carries a neighbour's bytes, as under PXN.
  RailCluster::Traces all =
      RailCluster{.utilization = 2, .traced = true, .native = true, .gives_line_rate = true}
          .traces();
  for (int rank = 0; rank < RailCluster::ranks; ++rank) {
    for (trace::TransferRow& row : all.transfers[rank]) {
      if (row.connection == 1) row.origin = rank ^ 1;
    }
  }
  const Report report = RailCluster::report_of(all);
  EXPECT_THAT(report.diagnosis.findings, IsEmpty()) << describe_diagnosis(report);
}

TEST(FastRails, ChargeASlowLinkWithWhatItsRankForwardsToo) {
  RailCluster::Traces all = RailCluster{.utilization = 1, .slow_rank = 13}.traces();
  // Half of what each NIC sends is a neighbour's.
  for (int rank = 0; rank < RailCluster::ranks; ++rank) {
    for (trace::TransferRow& row : all.transfers[rank]) {
      if (row.direction == trace::sending && row.sequence % 64 < 32) row.origin = rank ^ 1;
    }
  }
  const Diagnosis diagnosis = RailCluster::report_of(all).diagnosis;
  EXPECT_NEAR(diagnosis.findings.at(0).lost / diagnosis.gap.value().total, 1, 0.05);
}

TEST(FastRails, ThatAreHealthyHaveNoFinding) {
  for (std::int64_t seed = 0; seed < 60; ++seed) {
    const Report report = drawn(seed).report();
    EXPECT_THAT(report.diagnosis.findings, IsEmpty()) << seed << ": " << describe_diagnosis(report);
  }
}

TEST(FastRails, HaveTheirSlowLinkNamedWithItsHostAndNic) {
  for (std::int64_t seed = 100; seed < 130; ++seed) {
    RailCluster cluster = drawn(seed);
    cluster.utilization = std::max(cluster.utilization, 0.5);
    cluster.gives_line_rate = true;
    cluster.slow_rank = 13;
    const Report report = cluster.report();
    SCOPED_TRACE(std::to_string(seed) + ": " + describe_diagnosis(report));
    ASSERT_EQ(report.diagnosis.findings.size(), 1);
    const Finding& finding = report.diagnosis.findings[0];
    EXPECT_EQ(finding.cause, Cause::slow_link);
    EXPECT_NEAR(finding.rate_fraction.value(), 0.25, 0.03);
    // One flow cannot tell its two ends apart.
    EXPECT_THAT((std::array{finding.host, finding.alternatives.at(0).host}),
                ElementsAre("h1", "h0"));
    EXPECT_THAT(finding.summary, HasSubstr(cluster.native ? "(on h1)" : "(mlx5_5 on h1)"));
  }
}

TEST(FastRails, HaveTheirSlowReceiverFoundWhateverTheClocksError) {
  for (const std::int64_t error_ns : {-24'000, 0, 24'000}) {
    const Report report = RailCluster{.clock_error_ns = error_ns, .slow_receiver = 11}.report();
    ASSERT_EQ(report.diagnosis.findings.size(), 1) << describe_diagnosis(report);
    EXPECT_EQ(report.diagnosis.findings[0].cause, Cause::slow_receiver);
    EXPECT_EQ(report.diagnosis.findings[0].rank, 11);
  }
}

}  // namespace
}  // namespace fabscope::testing
