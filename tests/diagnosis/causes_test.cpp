// Each cause on synthetic traces, where what it costs can be worked out by hand.
#include <nlohmann/json.hpp>

#include "analysis/render/findings.h"
#include "analysis/render/json.h"
#include "analysis/render/text.h"
#include "tests/diagnosis/synthetic_run.h"
#include "tests/support/expect.h"

namespace fabscope::testing {
namespace {

using Synthetic = SyntheticRun;

constexpr std::int64_t ms = 1'000'000;
/// Ten iterations' time on the wire, with headers.
constexpr double healthy_s = 10 * Synthetic::wire_s * (1 + Synthetic::headers);

Finding only_finding(const Report& report, Cause cause, std::optional<int> rank) {
  EXPECT_EQ(report.diagnosis.findings.size(), 1) << describe_diagnosis(report);
  const Finding& finding = report.diagnosis.findings.at(0);
  EXPECT_EQ(name_of(finding.cause), name_of(cause)) << describe_diagnosis(report);
  EXPECT_EQ(finding.rank, rank) << describe_diagnosis(report);
  return finding;
}

void expect_to_cost(const Finding& finding, double seconds, double share = 0.01) {
  EXPECT_NEAR(finding.lost.count(), seconds, share * seconds);
}

TEST(Gap, OfAHealthyRunIsItsHeaders) {
  for (const Synthetic& run :
       {Synthetic::ring(4), Synthetic::all_to_all(5), Synthetic::all_to_one(5)}) {
    const Diagnosis diagnosis = run.report().diagnosis;
    EXPECT_THAT(diagnosis.findings, IsEmpty());
    EXPECT_NEAR(diagnosis.gap.value().total.count(), 0.1 * 82 / 4096, 1e-7);
    EXPECT_NEAR(diagnosis.gap->header_overhead.value().count(), 0.1 * 82 / 4096, 1e-7);
    EXPECT_NEAR(diagnosis.gap->remainder().count(), 0, 1e-7);
  }
}

TEST(Gap, TakesComputeThatOverrunsEverywhereForNoStraggler) {
  Synthetic run = Synthetic::ring(4);
  for (int rank = 0; rank < 4; ++rank) run.overruns_ns[rank] = 3 * ms;
  const Diagnosis diagnosis = run.report().diagnosis;
  EXPECT_THAT(diagnosis.findings, IsEmpty());
  EXPECT_NEAR(diagnosis.gap.value().compute_overrun.count(), 0.030, 1e-6);
}

TEST(HostStall, TakesTheBlameFromTheLinksOfAProcessThatStoodStill) {
  Synthetic run = Synthetic::ring(4).slow_down(-1, 2, 0.1).slow_down(2, -1, 0.1);
  run.first_faulty = run.last_faulty = 5;
  only_finding(run.report(), Cause::slow_link, 2);
  const Finding finding = only_finding(run.report_with([](int rank, trace::RankTrace& trace) {
    if (rank != 2) return;
    // The sixth collective takes 102 ms in place of 10.2.
    const std::int64_t from_ns = trace.operations[11].start_ns + ms;
    for (const std::int64_t stalled_ns : {0L, 92 * ms}) {
      trace.counters.push_back({"process_stalled_ns", trace::unknown, from_ns + stalled_ns,
                                static_cast<std::uint64_t>(stalled_ns)});
    }
  }),
                                       Cause::host_stall, 2);
  expect_to_cost(finding, 0.9 * healthy_s);
}

TEST(Port, ThatNegotiatedLessIsNamedAndLeavesTheRooflineAlone) {
  const Synthetic run = Synthetic::ring(4).slow_down(-1, 1, 0.5).slow_down(1, -1, 0.5);
  const Report report = run.report_with([](int rank, trace::RankTrace& trace) {
    if (rank == 1) trace.devices[0].line_rate_bits_per_s /= 2;
  });
  EXPECT_EQ(report.job.roofline, Synthetic::ring(4).report().job.roofline);
  const Finding finding = only_finding(report, Cause::slow_link, 1);
  EXPECT_THAT(evidence_of(finding), HasSubstr("a speed of 200 Gbit/s"));
  expect_to_cost(finding, healthy_s);

  const Report mixed = run.report_with([](int rank, trace::RankTrace& trace) {
    if (rank == 1) trace.devices[0].line_rate_bits_per_s /= 2;
    trace.devices[0].model = rank == 1 ? "ConnectX-6" : "ConnectX-7";
  });
  EXPECT_THAT(mixed.diagnosis.findings, IsEmpty());
}

TEST(Port, WithAnotherMtuIsNamedWithWhatItsHeadersCost) {
  const double speed = (1 + 82.0 / 4096) / (1 + 82.0 / 1024);
  const Report report = Synthetic::ring(4)
                            .slow_down(-1, 3, speed)
                            .slow_down(3, -1, speed)
                            .report_with([](int rank, trace::RankTrace& trace) {
                              if (rank == 3) trace.devices[0].mtu = 1024;
                            });
  expect_to_cost(only_finding(report, Cause::mtu_mismatch, 3),
                 0.1 * 82 * (1.0 / 1024 - 1.0 / 4096));
}

TEST(OtherTraffic, IsFoundAtBothItsEndsAndNotAtTheRankBetweenThem) {
  Synthetic run = Synthetic::ring(4).slow_down(0, 1, 0.5).slow_down(1, 2, 0.5);
  only_finding(run.report(), Cause::slow_link, 1);
  run.counters = {{0, {{"tx_bytes", 10'200'000'000}}}, {2, {{"rx_bytes", 10'200'000'000}}}};
  const std::vector<Finding> findings = run.report().diagnosis.findings;
  ASSERT_EQ(findings.size(), 2);
  for (const Finding& finding : findings) {
    EXPECT_EQ(finding.cause, Cause::other_traffic);
    EXPECT_EQ(finding.rank, finding.direction == "tx" ? 0 : 2);
    expect_to_cost(finding, healthy_s / 2);
  }
}

TEST(PacketLoss, OfOneAckTimeoutIsFound) {
  Synthetic run = Synthetic::all_to_all(4).slow_down(1, 2, 0.01);
  run.first_faulty = run.last_faulty = 5;
  run.counters[1]["ack_timeouts"] = 1;
  const Finding finding = only_finding(run.report(), Cause::packet_loss, 1);
  // One lost packet can have been lost anywhere on its path.
  EXPECT_EQ(finding.alternatives.at(0).rank, 2);
  EXPECT_EQ(finding.alternatives.at(1).what, "a link between the switches");
  expect_to_cost(finding, 9.9 * healthy_s);
}

TEST(Verdict, SaysWhatIsLostWithNoCause) {
  Synthetic run = Synthetic::ring(4);
  for (int rank = 0; rank < 4; ++rank) run.overruns_ns[rank] = 10 * ms;
  const Report report = run.report();
  EXPECT_NEAR(report.diagnosis.unexplained.value(),
              report.job.jct.value() / report.job.predicted.value() - 1, 1e-9);
  EXPECT_THAT(to_text(report),
              HasSubstr("longer than a healthy cluster would, and no cause was found"));
  EXPECT_THAT(to_text(Synthetic::ring(4).report()), ::testing::StartsWith("No findings."));
}

TEST(Gap, IsSplitBetweenTwoCausesInTheJsonAndTheText) {
  Synthetic run = Synthetic::all_to_all(8).slow_down(2, -1, 0.25);
  run.overruns_ns[5] = 6 * ms;
  const Report report = run.report();
  // 3 x 0.102 s on the link, 10 x 6 ms late, and 0.002 s of headers.
  EXPECT_THAT(to_text(report), Not(HasSubstr("The gap between")));
  EXPECT_THAT(to_text(report, true),
              AllOf(::testing::StartsWith("2 findings, of which the costliest is rank 2's link "
                                          "(mlx5_0 on host2), which ran at 25% of line"),
                    HasSubstr("0.31 s of the 0.37 s gap is rank 2's link"),
                    HasSubstr("is rank 5 arriving late.")));
  EXPECT_LT(to_text(report).find("2. straggler"), to_text(report).find("ranks:"));
  const auto json = nlohmann::json::parse(to_json(report));
  const auto& gap = json["gap"]["job"];
  double sum = 0;
  for (const auto& part : gap["parts"]) sum += part.get<double>();
  EXPECT_NEAR(sum,
              json["job"]["jct_s"].get<double>() - json["job"]["fabric_bound_jct_s"].get<double>(),
              1e-12);
  EXPECT_NEAR(gap["parts"]["slow_transfer_s"], 3 * healthy_s, 1e-4);
  EXPECT_NEAR(gap["parts"]["late_arrival_s"], 0.060, 1e-6);
  EXPECT_EQ(json["gap"]["phases"][0]["parts"], gap["parts"]);
  const auto& first = json["findings"][0];
  const auto expected = nlohmann::json::parse(R"({"cause": "slow_link", "rank": 2, "host": "host2",
      "device": "mlx5_0", "port": 1, "peer": null, "direction": "tx", "phases": ["step"],
      "observation_point": "endpoint and nic", "alternative": null})");
  for (const auto& [key, value] : expected.items()) EXPECT_EQ(first.at(key), value) << key;
  EXPECT_NEAR(first["line_rate_fraction"], 0.25, 1e-3);
  EXPECT_EQ(json["findings"][1]["cause"], "straggler");
}

TEST(Straggler, CostsOnlyWhatItAddsToTheOthersDelays) {
  Synthetic run = Synthetic::ring(8);
  for (int rank = 0; rank < 8; ++rank) run.overruns_ns[rank] = rank == 6 ? 9 * ms : 2 * ms;
  expect_to_cost(only_finding(run.report(), Cause::straggler, 6), 0.070);
}

TEST(Straggler, IsNotHiddenByAnother) {
  Synthetic run = Synthetic::ring(8);
  run.overruns_ns = {{1, 8 * ms}, {2, 8 * ms}};
  const std::vector<Finding> findings = run.report().diagnosis.findings;
  ASSERT_EQ(findings.size(), 2);
  for (const Finding& finding : findings) expect_to_cost(finding, 0.040);
}

TEST(SlowLink, HasItsDirection) {
  EXPECT_EQ(
      only_finding(Synthetic::all_to_all(4).slow_down(-1, 3, 0.5).report(), Cause::slow_link, 3)
          .direction,
      "rx");
  const Finding both = only_finding(
      Synthetic::ring(6).slow_down(-1, 3, 0.5).slow_down(3, -1, 0.5).report(), Cause::slow_link, 3);
  EXPECT_EQ(both.direction, "both");
  expect_to_cost(both, healthy_s);
}

TEST(SlowLink, NamesBothEndsOfARingsHopUnlessAQueueTellsThemApart) {
  Synthetic run = Synthetic::ring(6).slow_down(2, 3, 0.5);
  const Finding unsure = only_finding(run.report(), Cause::slow_link, 2);
  EXPECT_EQ(unsure.peer, 3);
  EXPECT_EQ(unsure.alternatives.at(0).rank, 3);
  EXPECT_THAT(unsure.alternatives.at(0).deciding_run, HasSubstr("sendrecv"));

  run.flow(3, 4).return_ns = 2 * ms;  // Rank 4's acknowledgements queue on the way into rank 3.
  const Finding sure = only_finding(run.report(), Cause::slow_link, 3);
  EXPECT_EQ(sure.direction, "rx");
  EXPECT_THAT(sure.alternatives, IsEmpty());
}

TEST(SlowLink, OnARailOfTwoHostsIsAtTheEndThatTheSwitchQueuesFor) {
  Synthetic run{4, "allreduce", {{0, 2, 1}, {2, 0, 1}, {1, 3, 1, 0.25}, {3, 1, 1, 0.25}}};
  const Finding unsure = only_finding(run.report(), Cause::slow_link, 1);
  EXPECT_EQ(unsure.alternatives.at(0).host, "host3");
  EXPECT_THAT(unsure.summary, HasSubstr("on host1) or rank 3's link (mlx5_0 on host3)"));

  run.flow(3, 1).return_ns = 2 * ms;
  const Finding sure = only_finding(run.report(), Cause::slow_link, 3);
  EXPECT_THAT(sure.summary, HasSubstr("mlx5_0 on host3"));
  EXPECT_THAT(sure.alternatives, IsEmpty());
}

TEST(SlowLink, ThatComesAndGoesHasTheRateOfItsBadSpell) {
  Synthetic run = Synthetic::all_to_all(4).slow_down(1, -1, 0.2);
  run.first_faulty = 3;
  run.last_faulty = 4;
  const Finding finding = only_finding(run.report(), Cause::slow_link, 1);
  expect_to_cost(finding, 0.2 * 4 * healthy_s);
  EXPECT_NEAR(finding.rate_fraction.value(), 0.2, 1e-3);
}

TEST(SlowLink, IsHeldToItsPeersWithoutALineRate) {
  Synthetic run = Synthetic::all_to_all(6).slow_down(4, -1, 0.5);
  run.has_line_rate = false;
  const Report report = run.report();
  const Finding finding = only_finding(report, Cause::slow_link, 4);
  expect_to_cost(finding, healthy_s);
  EXPECT_THAT(finding.summary, HasSubstr("50% of its peers' rate"));
  EXPECT_FALSE(finding.rate_fraction);
  EXPECT_FALSE(report.diagnosis.gap);
}

TEST(SlowReceiver, IsToldFromASlowLinkByItsLateCts) {
  Synthetic run = Synthetic::ring(4);
  run.flow(0, 1).cts_speed = 0.5;
  // Each of the seven later pieces waits for as long as it then takes.
  expect_to_cost(only_finding(run.report(), Cause::slow_receiver, 1), healthy_s * 7 / 8);
}

TEST(PacketLoss, IsPlacedAtThePortThatCountsDamage) {
  Synthetic run = Synthetic::ring(4).slow_down(1, 2, 0.5);
  run.counters = {{1, {{"sequence_naks", 900}}}, {2, {{"crc_errors", 900}}}};
  const Finding finding = only_finding(run.report(), Cause::packet_loss, 2);
  EXPECT_EQ(finding.direction, "rx");
  expect_to_cost(finding, healthy_s);
}

TEST(Incast, TakesSignsOfCongestionAtAHotReceiver) {
  Synthetic run = Synthetic::all_to_one(6).slow_down(-1, 0, 2.0 / 3);
  EXPECT_EQ(only_finding(run.report(), Cause::slow_link, 0).alternatives.at(0).cause,
            Cause::incast);
  run.counters[0]["ecn_marked_packets"] = 50'000;
  expect_to_cost(only_finding(run.report(), Cause::incast, 0), healthy_s / 2);
}

TEST(PathImbalance, ShowsInTheQueuePairsOfOneConnection) {
  Synthetic run = Synthetic::ring(4);
  run.queue_pairs = 2;
  run.flow(0, 1).second_qp_speed = run.flow(2, 3).second_qp_speed = 0.5;
  const Finding finding = only_finding(run.report(), Cause::path_imbalance, std::nullopt);
  expect_to_cost(finding, healthy_s);
  // Six queue pairs at 1 and two at 1/2, which take twice the time for a byte.
  EXPECT_NEAR(finding.jfi.value(), 7.0 * 7 / (8 * 6.5), 1e-3);
  EXPECT_NEAR(finding.mmr.value(), 2 / (10.0 / 8), 1e-3);
}

TEST(PathImbalance, HasOversubscriptionBesideItIfEvenTheBestPathsAreSlow) {
  Synthetic run = Synthetic::ring(4);
  run.queue_pairs = 2;
  for (Synthetic::Flow* flow : {&run.flow(0, 1), &run.flow(2, 3)}) {
    flow->speed = 0.25;
    flow->second_qp_speed = 0.5;
  }
  const Finding finding = only_finding(run.report(), Cause::path_imbalance, std::nullopt);
  EXPECT_EQ(finding.alternatives.back().cause, Cause::oversubscription);
}

TEST(PathImbalance, ShowsInSlowFlowsWithNoPortInCommon) {
  const Report report = Synthetic::ring(8).slow_down(0, 1, 0.5).slow_down(2, 3, 0.5).report();
  expect_to_cost(only_finding(report, Cause::path_imbalance, std::nullopt), healthy_s);
}

TEST(Oversubscription, SlowsEveryFlowBetweenLeaves) {
  // Four flows of seven at half their share leave 5/7 of a port to the other three.
  Synthetic run = Synthetic::all_to_all(8);
  for (Synthetic::Flow& flow : run.flows) flow.speed = flow.from / 4 == flow.to / 4 ? 5.0 / 3 : 0.5;
  const Finding finding = only_finding(run.report(), Cause::oversubscription, std::nullopt);
  EXPECT_THAT(finding.summary, HasSubstr("between the switches of ranks (0 1 2 3), (4 5 6 7)"));
  expect_to_cost(finding, healthy_s);
}

TEST(PauseSpreading, IsBlamedOnTheNicThatPausesAndNotOnItsVictims) {
  Synthetic run = Synthetic::ring(8).slow_down(4, 5, 0.5);
  run.counters[5] = {{"pfc_tx_pauses_prio3", 9000}, {"pfc_tx_pause_us_prio3", 100'000}};
  run.counters[4] = {{"pfc_rx_pauses_prio3", 9000}, {"pfc_rx_pause_us_prio3", 100'000}};
  only_finding(run.report(), Cause::slow_receiver, 5);  // No other flow suffers yet.

  run.slow_down(0, 1, 0.5).slow_down(1, 2, 0.5);
  run.counters[0] = run.counters[1] = run.counters[4];
  const Finding finding = only_finding(run.report(), Cause::pause_spreading, 5);
  EXPECT_THAT(evidence_of(finding), HasSubstr("flows that do not cross it: 2."));
  expect_to_cost(finding, healthy_s);

  run.counters.erase(5);
  only_finding(run.report(), Cause::pause_spreading, std::nullopt);
}

TEST(LinkDown, ThatComesBackCostsItsStall) {
  Synthetic run = Synthetic::ring(4).slow_down(-1, 2, 0.05).slow_down(2, -1, 0.05);
  run.first_faulty = run.last_faulty = 5;
  run.counters[2]["link_downs"] = 1;
  expect_to_cost(only_finding(run.report(), Cause::link_down, 2), 1.9 * healthy_s);
}

TEST(Hang, NamesTheRankAndTheCollectiveThatItNeverEntered) {
  for (const bool traced : {false, true}) {
    Synthetic run = Synthetic::ring(6);
    run.traced = traced;
    run.stop = Synthetic::Stop::one_rank_absent;
    run.absent_rank = 4;
    const Finding finding = only_finding(run.report(), Cause::hang, 4);
    EXPECT_THAT(finding.summary,
                HasSubstr(traced ? "never entered collective 11 of group world (allreduce"
                                 : "never entered allreduce number 10 of group world"));
    expect_to_cost(finding, 5);
  }
}

TEST(Hang, IsToldFromADeadLinkAndAPauseStormByTheCounters) {
  Synthetic run = Synthetic::ring(4);
  run.stop = Synthetic::Stop::nothing_arrives;
  for (int rank = 0; rank < 4; ++rank) run.counters[rank]["pfc_rx_pauses_prio3"] = 1'000'000;
  EXPECT_THAT(only_finding(run.report(), Cause::hang, std::nullopt).summary,
              HasSubstr("PFC deadlock"));
  run.counters[3] = {{"pfc_tx_pauses_prio3", 1'000'000}};
  only_finding(run.report(), Cause::pause_spreading, 3);
  run.counters = {{2, {{"link_downs", 1}}}};
  only_finding(run.report(), Cause::link_down, 2);
}

TEST(Hang, IsNotAJobThatWasKilledWhileItMoved) {
  Synthetic run = Synthetic::ring(4);
  run.stop = Synthetic::Stop::killed;
  EXPECT_THAT(run.report().diagnosis.findings, IsEmpty());
}

TEST(ClockSkew, IsFoundEitherWayAndPassesForNoSlowLink) {
  for (const std::int64_t skew_ns : {3 * ms, -3 * ms}) {
    Synthetic run = Synthetic::ring(5);
    run.skews_ns[2] = skew_ns;
    const Finding finding = only_finding(run.report(), Cause::clock_skew, 2);
    EXPECT_THAT(finding.summary, HasSubstr(skew_ns > 0 ? "ms ahead" : "ms behind"));
    EXPECT_EQ(finding.lost.count(), 0);
  }
}

TEST(ClockSkew, LeavesNoJctThatItHasChanged) {
  Synthetic run = Synthetic::ring(5);
  run.skews_ns[2] = 3 * ms;  // Of 152 ms.
  const Report report = run.report();
  EXPECT_FALSE(report.job.jct || report.diagnosis.gap);
  EXPECT_THAT(report.warnings, Contains(HasSubstr("WRONG CLOCK")));
  run.skews_ns[2] = ms;
  EXPECT_TRUE(run.report().job.jct);
}

TEST(TracedProgram, HasFindingsThoughItsHostsClocksDiffer) {
  Synthetic run = Synthetic::all_to_all(6);
  run.traced = true;
  EXPECT_THAT(run.report().diagnosis.findings, IsEmpty());
  run.overruns_ns[3] = 4 * ms;
  expect_to_cost(only_finding(run.report(), Cause::straggler, 3), 0.040);
  run.overruns_ns.clear();
  const Report report = run.slow_down(-1, 1, 0.5).report();
  expect_to_cost(only_finding(report, Cause::slow_link, 1), healthy_s);
  EXPECT_FALSE(report.diagnosis.gap);
}

TEST(LargeRun, IsSampledAndScaledUp) {
  Synthetic run = Synthetic::ring(32).slow_down(-1, 20, 0.5).slow_down(20, -1, 0.5);
  run.iterations = 50;
  run.pieces = 32;
  const Report windows = run.report({.transfers = 10'000});
  EXPECT_LT(windows.diagnosis.transfers_examined, 0.25);
  expect_to_cost(only_finding(windows, Cause::slow_link, 20), 5 * healthy_s, 0.05);
  EXPECT_THAT(describe_diagnosis(windows), HasSubstr("scaled up"));

  const Report blocks = run.report({.operations = 640});
  EXPECT_NEAR(blocks.diagnosis.operations_examined, 0.2, 1e-9);
  expect_to_cost(only_finding(blocks, Cause::slow_link, 20), 5 * healthy_s);

  run.capped_iterations = 45;
  expect_to_cost(only_finding(run.report(), Cause::slow_link, 20), 5 * healthy_s, 0.05);
}

TEST(LargeRun, WithEveryPairBusyAtOnceIsJudgedBySomeOfItsConnections) {
  Synthetic run = Synthetic::all_to_all(96);
  run.pieces = 4;
  run.jitter_ns = 2000;
  const DiagnosisLimits limits{.transfers = 30'000};  // Of 729,600.
  const Diagnosis healthy = run.report(limits).diagnosis;
  EXPECT_THAT(healthy.findings, IsEmpty());
  EXPECT_LT(healthy.gap.value().slow_transfer.count(), 0.001 * healthy_s);

  const Report report = Synthetic{run}.slow_down(-1, 50, 0.5).report(limits);
  EXPECT_LT(report.diagnosis.transfers_examined, 0.15);  // All connections would make it 0.4.
  const Finding finding = only_finding(report, Cause::slow_link, 50);
  expect_to_cost(finding, healthy_s, 0.05);
  EXPECT_NEAR(finding.rate_fraction.value(), 0.5, 0.02);
  EXPECT_THAT(report.notes, Contains(HasSubstr("17% of the connections")));
  // Windows so narrow that a flow has only microseconds' worth of bytes in each.
  only_finding(Synthetic{run}.slow_down(-1, 50, 0.5).report({.transfers = 3000}), Cause::slow_link,
               50);

  // A receiver that takes twice as long for twice the bytes has a full port, and no fault.
  for (Synthetic::Flow& flow : run.flows) {
    flow.share *= flow.to == 50 ? 1 : 0.5;
    flow.speed = flow.to == 50 ? 1 : 1.9;
  }
  EXPECT_THAT(run.report(limits).diagnosis.findings, IsEmpty());
}

TEST(LargeRun, KeepsFewOfTheSendsThatQueueBeyondAWindow) {
  Synthetic run = Synthetic::ring(8).slow_down(-1, 5, 0.5).slow_down(5, -1, 0.5);
  run.pieces = 2000;  // All are posted at once. Of 320,000 ends, a tenth are wanted.
  const Report report = run.report({.transfers = 32'000});
  EXPECT_LT(report.diagnosis.transfers_examined, 0.15);
  expect_to_cost(only_finding(report, Cause::slow_link, 5), healthy_s, 0.05);
}

}  // namespace
}  // namespace fabscope::testing
