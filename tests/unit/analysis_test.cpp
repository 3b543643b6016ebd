// The analysis of synthetic traces, for clusters that cannot be had here.
#include "analysis/analyze.h"

#include <nlohmann/json.hpp>

#include "analysis/render/json.h"
#include "analysis/render/text.h"
#include "emulator/stolen_time.h"
#include "tests/support/expect.h"

namespace fabscope::testing {
namespace {

using trace::RankTrace;

constexpr std::int64_t ms = 1'000'000;
constexpr std::int64_t gigabyte = 1'000'000'000;

/// Each rank has one sending connection, on a 400G NIC of its own, until a test changes that.
class MadeUpRun {
 public:
  MadeUpRun(int count, int per_host) : ranks(count) {
    for (int rank = 0; rank < count; ++rank) {
      RankTrace& trace = ranks[rank];
      trace.attributes = {{"rank", std::int64_t{rank}},
                          {"ranks", std::int64_t{count}},
                          {"complete", std::int64_t{1}},
                          {"host", "host" + std::to_string(rank / per_host)}};
      trace.devices = {{.name = trace.pool("nic" + std::to_string(rank % per_host)),
                        .line_rate_bits_per_s = 400 * gigabyte}};
      trace.connections = {{.direction = trace::sending, .device = 0}};
    }
  }

  /// One iteration on one rank: optional compute, then an AllReduce of 1 GB.
  void iterate(int rank, std::int64_t start, std::int64_t took, std::int64_t compute = 0,
               bool warmup = false) {
    RankTrace& trace = ranks[rank];
    const auto phase = static_cast<std::int32_t>(trace.phases.size());
    const auto iteration = std::ranges::count(trace.phases, warmup, &trace::PhaseRow::warmup);
    trace.phases.push_back({"step", "", iteration, warmup, !warmup, start, start + compute + took});
    if (compute > 0) {
      trace.operations.push_back({.kind = "compute",
                                  .stream = "main",
                                  .phase = phase,
                                  .ranks = 0,
                                  .compute_ns = compute,
                                  .start_ns = start,
                                  .end_ns = start + compute});
    }
    const auto n = static_cast<std::int32_t>(ranks.size());
    trace.totals.push_back({rank, std::ssize(trace.operations), 0, 1, 2 * gigabyte * (n - 1) / n});
    trace.operations.push_back({.kind = "allreduce",
                                .group = "world",
                                .stream = "main",
                                .phase = phase,
                                .ranks = n,
                                .size_bytes = gigabyte,
                                .compute_ns = 0,
                                .start_ns = start + compute,
                                .end_ns = start + compute + took});
  }

  MadeUpRun& iterate_all(std::int64_t start, std::int64_t took, std::int64_t compute = 0) {
    for (int rank = 0; rank < std::ssize(ranks); ++rank) iterate(rank, start, took, compute);
    return *this;
  }

  [[nodiscard]] Report report() const {
    TraceSource source{.load = [&](int rank, bool) { return ranks[rank]; }};
    for (int rank = 0; rank < std::ssize(ranks); ++rank) {
      if (!ranks[rank].attributes.empty()) source.ranks.push_back(rank);
    }
    return analyze(source);
  }

  std::vector<RankTrace> ranks;
};

TEST(Analysis, HasTheWorkedValuesOfTheDefinitions) {
  EXPECT_NEAR(MadeUpRun(8, 1)
                  .iterate_all(0, 10 * ms)
                  .report()
                  .collectives.at(0)
                  .bandwidth->busbw_gbytes_per_s,
              175, 1e-9);
  const Report report = MadeUpRun{8, 1}.iterate_all(0, 62 * ms, 100 * ms).report();
  EXPECT_EQ(report.setup.line_rate_source, "port");
  EXPECT_NEAR(report.job.roofline.value().count(), 0.135, 1e-12);
  EXPECT_NEAR(report.job.fabric_bound.value().count(), 0.135, 1e-12);
  EXPECT_NEAR(report.job.ratio().value(), 1.2, 1e-12);
  EXPECT_THAT(report.warnings, IsEmpty());
}

TEST(Analysis, TimesAnIterationByItsSlowestRankAndLeavesWarmUpOut) {
  MadeUpRun cluster{2, 1};
  for (const int rank : {0, 1}) cluster.iterate(rank, 0, 900 * ms, 0, true);
  cluster.iterate(0, 1000 * ms, 40 * ms, 5 * ms);
  cluster.iterate(0, 1045 * ms, 20 * ms, 5 * ms);
  cluster.iterate(1, 1002 * ms, 30 * ms, 5 * ms);
  cluster.iterate(1, 1037 * ms, 50 * ms, 5 * ms);
  const Report report = cluster.report();
  const CollectiveRow& row = report.collectives.at(0);
  EXPECT_EQ(row.iterations, 2);
  EXPECT_NEAR(row.time->mean.count(), (0.040 + 0.050) / 2, 1e-12);
  EXPECT_NEAR(row.time->p50.count(), 0.040, 1e-12);
  EXPECT_NEAR(row.average_time->count(), (0.030 + 0.040) / 2, 1e-12);
  EXPECT_NEAR(report.job.jct->count(), 0.092, 1e-12);
  EXPECT_EQ(row.fabric_bytes_mean, gigabyte);
  EXPECT_FALSE(row.wrong);
}

TEST(Analysis, SharesANicAmongItsRanksAndAddsARanksNics) {
  MadeUpRun shared{8, 4};
  for (RankTrace& trace : shared.ranks) trace.devices[0].name = "only";
  EXPECT_EQ(shared.iterate_all(0, ms).report().setup.line_rate->bits_per_s, 100e9);

  MadeUpRun doubled{2, 1};
  for (RankTrace& trace : doubled.ranks) {
    trace.devices.push_back({.name = "second", .line_rate_bits_per_s = 400 * gigabyte});
    trace.connections.push_back({.device = 1});
  }
  EXPECT_EQ(doubled.iterate_all(0, ms).report().setup.line_rate->bits_per_s, 800e9);
}

TEST(Analysis, SaysSoWhenANicOfAnotherModelIsSlower) {
  MadeUpRun cluster{4, 1};
  cluster.ranks[2].devices[0].model = "ConnectX-6";
  cluster.ranks[2].devices[0].line_rate_bits_per_s = 200 * gigabyte;
  const Report report = cluster.iterate_all(0, 100 * ms).report();
  EXPECT_EQ(report.setup.line_rate->bits_per_s, 200e9);
  EXPECT_THAT(report.notes, Contains(HasSubstr("from 200 Gbit/s to 400 Gbit/s")));
}

TEST(Analysis, BoundsARingOverNvlinkByItsBusiestNic) {
  // Of four ranks a host, one sends the ring's 1.75 GB through the host's only NIC.
  MadeUpRun cluster{8, 4};
  cluster.iterate_all(0, 40 * ms);
  for (const int rank : {1, 2, 3, 5, 6, 7}) {
    cluster.ranks[rank].totals.clear();
    cluster.ranks[rank].connections.clear();
  }
  const Report report = cluster.report();
  EXPECT_NEAR(report.job.roofline.value().count(), 0.140, 1e-12);
  EXPECT_NEAR(report.job.fabric_bound.value().count(), 0.035, 1e-12);
  EXPECT_EQ(report.collectives[0].fabric_bytes_mean, 1.75e9 / 4);
  EXPECT_NEAR(report.collectives[0].line_rate_fraction().value(), 35.0 / 40, 1e-12);
  EXPECT_THAT(report.notes, Contains(HasSubstr("NVLink")));
}

TEST(Analysis, TakesNoNicToBeFasterBecauseOtherRailsAreIdle) {
  for (const char* source : {"flag", "lab"}) {
    MadeUpRun cluster{8, 4};
    cluster.iterate_all(0, 70 * ms);
    for (int rank = 0; rank < 8; ++rank) {
      RankTrace& trace = cluster.ranks[rank];
      trace.attributes.insert({{"line_rate_bits_per_s", 400e9}, {"line_rate_source", source}});
      if (source == std::string{"lab"}) trace.devices[0].line_rate_bits_per_s = trace::unknown;
      if (rank % 4 == 0) continue;
      trace.totals.clear();
      trace.connections.clear();
    }
    EXPECT_NEAR(cluster.report().collectives[0].line_rate_fraction().value(), 0.5, 1e-12) << source;
  }
}

TEST(Analysis, ChargesForwardedBytesToTheirOriginator) {
  MadeUpRun cluster{4, 2};
  cluster.iterate_all(0, 70 * ms);
  cluster.ranks[1].totals.push_back(cluster.ranks[0].totals.back());
  cluster.ranks[0].totals.clear();
  const Report report = cluster.report();
  EXPECT_EQ(report.collectives[0].fabric_bytes_max->count, 1.5e9);
  EXPECT_EQ(report.collectives[0].fabric_bytes_mean, 1.5e9);
  EXPECT_NEAR(report.job.fabric_bound.value().count(), 0.060, 1e-12);  // Rank 1's NIC has both.
}

TEST(Analysis, LeavesProtocolFlagsOutOfTheFabricsBytes) {
  MadeUpRun cluster{2, 1};
  for (RankTrace& trace : cluster.iterate_all(0, 50 * ms).ranks) {
    trace.operations[0].protocol = "LL";
    trace.totals[0].bytes *= 2;
  }
  EXPECT_EQ(cluster.report().collectives[0].fabric_bytes_mean, gigabyte);
}

TEST(Analysis, BlamesTheLabsBurstOnlyForWhatItCanExplain) {
  const auto notes = [](std::int64_t took) {
    MadeUpRun cluster{2, 1};
    cluster.iterate_all(0, took).ranks[0].attributes["lab_burst_bytes"] = gigabyte / 10;
    return cluster.report().notes;
  };
  // 20 ms at line rate, of which the burst can save 2.
  EXPECT_THAT(notes(19 * ms), ElementsAre(HasSubstr("burst")));
  EXPECT_THAT(notes(17 * ms), Contains(HasSubstr("not the true limit")));
}

TEST(Analysis, NotesTheTimeThatAHypervisorTookIfItIsMuch) {
  const auto report = [](std::int64_t stolen) {
    MadeUpRun cluster{2, 1};
    cluster.iterate_all(0, 2000 * ms).ranks[1].attributes["stolen_ns"] = stolen;
    return cluster.report();
  };
  EXPECT_THAT(report(50 * ms).notes, Contains(HasSubstr("stopped a CPU for 50 ms")));
  EXPECT_THAT(report(30 * ms).notes, Not(Contains(HasSubstr("hypervisor"))));
  EXPECT_EQ(report(30 * ms).setup.stolen, from_ns(30 * ms));
}

TEST(StolenTime, IsOfTheCpuThatLostMost) {
  std::istringstream before{
      "cpu  9 9 9 9 9 9 9 12 0 0\ncpu0 1 2 3 4 5 6 7 10 0 0\ncpu1 1 2 3 4 5 6 7 2 0 0\n"};
  std::istringstream after{
      "cpu  9 9 9 9 9 9 9 20 0 0\ncpu0 9 9 9 9 9 9 9 13 0 0\ncpu1 9 9 9 9 9 9 9 7 9 9\nintr 5\n"};
  EXPECT_EQ(StolenTime{after}.max_ns_since(StolenTime{before}), 50 * ms);
}

TEST(Analysis, SaysFirstThatNoBytesCrossedTheFabric) {
  MadeUpRun cluster{2, 1};
  for (RankTrace& trace : cluster.iterate_all(0, ms).ranks) trace.connections[0].local = 1;
  EXPECT_TRUE(to_text(cluster.report()).starts_with("No bytes crossed the fabric"));
}

TEST(Analysis, DoesNotGuessBytesThatWereLostOrUnattributed) {
  MadeUpRun lost{2, 1};
  lost.iterate_all(0, 50 * ms).ranks[1].attributes["lost_records"] = std::int64_t{3};
  MadeUpRun unattributed{2, 1};
  unattributed.iterate_all(0, 50 * ms).ranks[1].totals[0].operation = trace::unknown;
  for (const Report& report : {lost.report(), unattributed.report()}) {
    EXPECT_FALSE(report.collectives[0].fabric_bytes_mean);
    EXPECT_FALSE(report.job.fabric_bound);
    EXPECT_THAT(report.warnings, ElementsAre(HasSubstr("S_fabric is unknown")));
  }
}

TEST(Analysis, CountsOnlyWhatEveryRankFinished) {
  MadeUpRun cluster{2, 1};
  cluster.iterate_all(0, 50 * ms).iterate_all(50 * ms, 50 * ms).iterate_all(100 * ms, 900 * ms);
  cluster.ranks[1].attributes["complete"] = std::int64_t{0};
  cluster.ranks[1].phases[2].end_ns = cluster.ranks[1].operations[2].end_ns = trace::unknown;
  const Report report = cluster.report();
  EXPECT_FALSE(report.complete);
  EXPECT_EQ(report.collectives[0].iterations, 2);
  EXPECT_FALSE(report.job.jct);
  EXPECT_FALSE(report.phases[0].jct);
  EXPECT_THAT(report.warnings, ElementsAre(HasSubstr("rank 1 stops")));
}

TEST(Analysis, NamesMissingAndForeignTraces) {
  MadeUpRun cluster{4, 1};
  cluster.iterate_all(0, 50 * ms).ranks[1].attributes.clear();
  cluster.ranks[3].attributes["run"] = "another";
  const Report report = cluster.report();
  EXPECT_FALSE(report.complete);
  EXPECT_FALSE(report.job.jct);
  EXPECT_THAT(report.warnings, ElementsAre(HasSubstr("ranks 1, 3"), HasSubstr("another run")));
}

TEST(Output, KeepsAUsersTextAsText) {
  MadeUpRun cluster{2, 1};
  for (RankTrace& trace : cluster.iterate_all(0, 50 * ms).ranks)
    trace.phases[0].name = "{}\"\x1b[2J";
  EXPECT_THAT(to_text(cluster.report()), HasSubstr("{}\"?[2J: allreduce"));
  EXPECT_EQ(nlohmann::json::parse(to_json(cluster.report()))["phases"][0]["phase"], "{}\"\x1b[2J");
}

}  // namespace
}  // namespace fabscope::testing
