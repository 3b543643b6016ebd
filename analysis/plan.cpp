#include "analysis/plan.h"

#include <algorithm>

#include "analysis/analyze.h"
#include "workloads/planner.h"

namespace fabscope {
namespace {

/// The trace that a rank would leave on a perfect fabric.
trace::RankTrace as_trace(int rank, const RankPlan& plan, bool with_operations) {
  trace::RankTrace trace;
  trace.devices.resize(1);
  trace.connections = {{.direction = trace::sending, .device = 0},
                       {.direction = trace::receiving, .device = 0}};
  if (!with_operations) return trace;

  for (const PlannedPhase& phase : plan.phases) {
    trace.phases.push_back({.name = phase.name,
                            .iteration = phase.iteration,
                            .warmup = phase.kind != PhaseKind::measured,
                            .section = phase.section});
  }
  for (const PlannedOperation& operation : plan.operations) {
    const std::int64_t id = std::ssize(trace.operations);
    trace.operations.push_back({.kind = operation.kind,
                                .group = operation.group,
                                .stream = operation.stream,
                                .datatype = operation.datatype,
                                .reduction = operation.reduction,
                                .phase = operation.phase,
                                .ranks = operation.ranks,
                                .peer = operation.root.value_or(trace::unknown),
                                .after = operation.after.value_or(trace::unknown),
                                .size_bytes = count_of(operation.size),
                                .sent_bytes = count_of(operation.traffic.sent),
                                .received_bytes = count_of(operation.traffic.received),
                                .compute_ns = to_ns(operation.compute),
                                .start_ns = to_ns(operation.start),
                                .end_ns = to_ns(operation.end)});
    trace.totals.push_back({rank, id, 0, 1, count_of(operation.traffic.sent)});
    trace.totals.push_back({rank, id, 1, 1, count_of(operation.traffic.received)});
  }
  return trace;
}

}  // namespace

Report plan_job(const Job& job, int ranks, int ranks_per_host) {
  std::vector<int> hosts;
  TraceSource source{.planned = true};
  for (int rank = 0; rank < ranks; ++rank) {
    hosts.push_back(rank / ranks_per_host);
    source.ranks.push_back(rank);
  }
  job.require_placement(hosts);
  const auto plans = plan([&](Rank& rank) { return job.run(rank); }, hosts, job.line_rate);
  source.load = [&](int rank, bool with_operations) {
    trace::RankTrace trace = as_trace(rank, plans[rank], with_operations);
    trace.attributes = {
        {"rank", std::int64_t{rank}}, {"complete", std::int64_t{1}}, {"line_rate_source", "flag"}};
    if (rank == 0) trace.attributes["workloads"] = job.describe();
    if (job.line_rate) trace.attributes["line_rate_bits_per_s"] = job.line_rate->bits_per_s;
    return trace;
  };
  Report report = analyze(source);
  report.setup.hosts = hosts.back() + 1;
  report.notes.emplace_back("A plan takes a flat ring, and gives each rank a link of its own.");
  const auto in_world = [](const CollectiveRow& row) { return row.group == "world"; };
  if (ranks_per_host > 1 && std::ranges::any_of(report.collectives, in_world)) {
    report.warnings.emplace_back(
        "Without --split rail, this plan counts the bytes between a host's own ranks as S_fabric "
        "too. Over NVLink, S_fabric and the fabric bound would be lower.");
  }
  report.setup.nics.clear();
  report.setup.binding.clear();
  return report;
}

}  // namespace fabscope
