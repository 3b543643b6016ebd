#include "analysis/plan.h"

#include <algorithm>

#include "analysis/analyze.h"
#include "analysis/analyzers/common/traffic_sums.h"
#include "workloads/training/schema.h"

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
  const PlannedGroup no_group{};
  trace.operations.reserve(plan.operations.size());
  for (const PlannedOperation& operation : plan.operations) {
    const std::int64_t id = std::ssize(trace.operations);
    const PlannedGroup& group = operation.group < 0 ? no_group : plan.groups[operation.group];
    trace.operations.push_back({.kind = operation.kind,
                                .group = group.name,
                                .stream = operation.stream,
                                .datatype = operation.datatype,
                                .reduction = operation.reduction,
                                .phase = operation.phase,
                                .ranks = group.size,
                                .peer = operation.root.value_or(trace::unknown),
                                .communicator = group.key,
                                .after = operation.after.value_or(trace::unknown),
                                .size_bytes = count_of(operation.size),
                                .sent_bytes = count_of(operation.traffic.sent),
                                .received_bytes = count_of(operation.traffic.received),
                                .compute_ns = to_ns(operation.compute),
                                .start_ns = to_ns(operation.start),
                                .end_ns = to_ns(operation.end)});
    if (operation.group < 0) continue;
    trace.totals.push_back({rank, id, 0, 1, count_of(operation.traffic.sent)});
    trace.totals.push_back({rank, id, 1, 1, count_of(operation.traffic.received)});
  }
  for (const auto& [phase, mark] : plan.marks) {
    trace.marks.push_back({mark.name, phase, mark.subject, mark.value,
                           mark.operation ? mark.operation->operation : trace::unknown,
                           mark.time ? to_ns(*mark.time) : trace::unknown});
  }
  return trace;
}

/// Adds a rank's traffic, which is that of `plan` in the rank's own groups.
void add_traffic(TrafficSums& sums, int rank, int ranks, const RankPlan& plan,
                 const std::optional<Symmetry>& symmetry) {
  const std::uint64_t repeats = symmetry ? symmetry->repeats : 1;
  for (const auto& [names, traffic] : plan.traffic) {
    const PlannedGroup& group = plan.groups[std::get<2>(names)];
    TrafficMatrix& matrix = sums.matrix(std::get<0>(names), std::get<1>(names), group.name);
    matrix.sent.resize(ranks);
    matrix.received.resize(ranks);
    matrix.sent[rank] += repeats * traffic.total.sent.count;
    matrix.received[rank] += repeats * traffic.total.received.count;
    const std::size_t others = traffic.to_each.count > 0 ? group.size - 1 : 0;
    if (others * ranks > TrafficMatrix::max_flows) sums.make_room(matrix, others * ranks);
    if (!sums.make_room(matrix, others + traffic.by_distance.size())) continue;
    const auto add = [&](int distance, std::uint64_t bytes) {
      const int index = (group.index + distance) % group.size;
      const int peer = symmetry              ? symmetry->neighbour(rank, group.name, distance)
                       : group.ranks.empty() ? index
                                             : group.ranks[index];
      if (bytes > 0) matrix.flows.push_back({rank, peer, repeats * bytes});
    };
    for (int distance = 1; distance <= static_cast<int>(others); ++distance) {
      add(distance, traffic.to_each.count);
    }
    for (const auto& [distance, bytes] : traffic.by_distance) add(distance, bytes);
    const auto own = std::ranges::lower_bound(matrix.flows, rank, {}, &Flow::from);
    std::ranges::sort(own, matrix.flows.end(), {}, &Flow::to);
  }
}

/// Of one workload's report.
void repeat(Report& report, std::int64_t times) {
  for (CollectiveRow& row : report.collectives) row.iterations *= times;
  for (Section& section : report.sections) {
    const auto steps = std::ranges::find(section.figures, training::key::steps, &Figure::key);
    if (steps != section.figures.end())
      steps->value = Value::count(std::llround(*steps->value.number()) * times);
  }
  const auto stretch = [&](JobTimes& job) {
    job.compute *= static_cast<double>(times);
    for (auto* limit : {&job.roofline, &job.fabric_bound}) {
      if (*limit) **limit *= static_cast<double>(times);
    }
  };
  std::ranges::for_each(report.phases, stretch);
  stretch(report.job);
}

Report plan_workload(const Workload& workload, std::span<const int> hosts,
                     std::optional<BitRate> line_rate, std::optional<int> shown,
                     TrafficSums& traffic) {
  const std::optional<Symmetry> symmetry = workload.symmetry(hosts);
  const auto ranks = static_cast<int>(hosts.size());
  PlanDetail detail{.is_outline = true};
  for (int rank = 0; rank < ranks; ++rank) {
    if (!symmetry || symmetry->stand_ins[rank] == rank) detail.ranks.push_back(rank);
  }
  const auto plans = plan([&](Rank& rank) { return workload.run(rank); }, hosts, line_rate, detail);
  const auto plan_of = [&](int rank) {
    return std::ranges::lower_bound(plans, symmetry ? symmetry->stand_ins[rank] : rank, {},
                                    &RankPlan::rank);
  };
  for (int rank = 0; rank < ranks; ++rank)
    add_traffic(traffic, rank, ranks, *plan_of(rank), symmetry);
  Report report = analyze_plans(plans, workload, line_rate, true);
  if (shown)
    report.collectives = analyze_plans({plan_of(*shown), 1}, workload, line_rate, true).collectives;
  if (symmetry) repeat(report, symmetry->repeats);
  return report;
}

template <typename T>
void append(std::vector<T>& all, std::vector<T>& more) {
  std::ranges::move(more, std::back_inserter(all));
}

void add_to(Report& whole, Report part) {
  append(whole.collectives, part.collectives);
  append(whole.phases, part.phases);
  append(whole.sections, part.sections);
  whole.job += part.job;
  for (const auto list : {&Report::warnings, &Report::notes}) {
    std::erase_if(part.*list,
                  [&](const auto& text) { return std::ranges::count(whole.*list, text); });
    append(whole.*list, part.*list);
  }
}

}  // namespace

Report analyze_plans(std::span<const RankPlan> plans, const Workload& workload,
                     std::optional<BitRate> line_rate, bool is_outline) {
  TraceSource source;
  for (int rank = 0; rank < std::ssize(plans); ++rank) source.ranks.push_back(rank);
  source.load = [&](int rank, bool with_operations) {
    trace::RankTrace trace = as_trace(rank, plans[rank], with_operations);
    trace.attributes = {
        {"rank", std::int64_t{rank}}, {"complete", std::int64_t{1}}, {"line_rate_source", "flag"}};
    if (rank == 0 && !with_operations) trace.attributes["workloads"] = describe({&workload});
    if (is_outline) trace.attributes["planned"] = std::int64_t{1};
    if (line_rate) trace.attributes["line_rate_bits_per_s"] = line_rate->bits_per_s;
    return trace;
  };
  Report report = analyze(source);
  if (is_outline) return report;
  TrafficSums traffic;
  for (const RankPlan& plan : plans)
    add_traffic(traffic, plan.rank, report.setup.ranks, plan, std::nullopt);
  report.traffic = traffic.finish(report.setup.ranks);
  return report;
}

Report plan_job(const Job& job, std::optional<int> rank) {
  const int ranks = job.cluster.ranks();
  const std::span<const int> hosts = job.cluster.hosts();
  job.require_placement();
  TrafficSums traffic;
  Report report = plan_workload(*job.workloads.front(), hosts, job.line_rate, rank, traffic);
  for (const auto& workload : std::span{job.workloads}.subspan(1)) {
    add_to(report, plan_workload(*workload, hosts, job.line_rate, rank, traffic));
  }
  report.workloads = job.describe();
  report.traffic = traffic.finish(ranks);
  report.setup.ranks = ranks;
  report.setup.hosts = job.cluster.host_count();
  report.notes.emplace_back("A plan takes a flat ring, and gives each rank a link of its own.");
  if (rank) {
    report.notes.push_back("The operations are rank " + std::to_string(*rank) +
                           "'s alone. All else is of the whole job.");
  }
  const auto may_be_local = [](const CollectiveRow& row) { return row.group != "rail"; };
  if (ranks > job.cluster.host_count() && std::ranges::any_of(report.collectives, may_be_local)) {
    report.warnings.emplace_back(
        "This plan counts the bytes between a host's own ranks as S_fabric too. Over NVLink, "
        "S_fabric and the fabric bound would be lower. A sweep avoids that with --split rail.");
  }
  report.setup.nics.clear();
  report.setup.binding.clear();
  return report;
}

}  // namespace fabscope
