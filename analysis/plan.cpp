#include "analysis/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "analysis/analyze.h"
#include "analysis/planned_trace.h"
#include "analysis/planned_traffic.h"
#include "analysis/predictions/predictions.h"
#include "workloads/planning/predicted_carrier.h"
#include "workloads/training/schema.h"

namespace fabscope {
namespace {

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
    for (auto* limit : {&job.roofline, &job.fabric_bound, &job.predicted}) {
      if (*limit) **limit *= static_cast<double>(times);
    }
  };
  std::ranges::for_each(report.phases, stretch);
  stretch(report.job);
}

/// One workload, in outline.
class Outline {
 public:
  Outline(const Workload& workload, const Cluster& cluster, const Slowdowns& slowdowns)
      : workload_{workload}, cluster_{cluster}, symmetry_{workload.symmetry(cluster.hosts())} {
    constexpr std::size_t max_followed_operations = 2'000'000;
    run(slowdowns);
    traffic_ = planned_traffic(plans_, cluster_, symmetry_);
    if (traffic_.is_symmetric ||
        plans_.front().operations.size() * cluster.ranks() > max_followed_operations) {
      return;
    }
    std::iota(symmetry_->stand_ins.begin(), symmetry_->stand_ins.end(), 0);
    traffic_.is_symmetric = true;
    run(slowdowns);
  }

  /// With other slowdowns.
  std::optional<Seconds> time(const Slowdowns& slowdowns) {
    run(slowdowns);
    if (times_ == PlannedTimes::unknown) return std::nullopt;
    return measured_time(plans_) * (symmetry_ ? symmetry_->repeats : 1);
  }

  Report report(std::optional<int> shown) && {
    const auto line_rate = cluster_.hardware.line_rate;
    Report report = analyze_plans(plans_, workload_, line_rate, times_);
    if (shown) {
      const RankPlan* own = find_plan(plans_, symmetry_ ? symmetry_->stand_ins[*shown] : *shown);
      report.collectives = analyze_plans({own, 1}, workload_, line_rate, times_).collectives;
    }
    if (symmetry_) repeat(report, symmetry_->repeats);
    report.traffic = std::move(traffic_.matrices);
    if (!traffic_.is_symmetric) {
      report.warnings.emplace_back(
          "The groups do not all lie on the hosts alike, and the rows and times are those of the "
          "first. Choose sizes that divide --ranks-per-host, or are multiples of it.");
    }
    return report;
  }

 private:
  void run(const Slowdowns& slowdowns) {
    PlanDetail detail{.is_outline = true, .slowdowns = slowdowns};
    for (int rank = 0; symmetry_ && rank < cluster_.ranks(); ++rank) {
      if (symmetry_->stand_ins[rank] == rank) detail.ranks.push_back(rank);
    }
    PredictedCarrier carrier{cluster_};
    plans_.clear();
    plans_ = plan([&](Rank& rank) { return workload_.run(rank); }, cluster_, carrier, detail);
    times_ = carrier.has_true_times() ? PlannedTimes::predicted : PlannedTimes::unknown;
  }

  const Workload& workload_;
  const Cluster& cluster_;
  std::optional<Symmetry> symmetry_;
  std::vector<RankPlan> plans_;
  PlannedTimes times_ = PlannedTimes::unknown;
  PlannedMatrices traffic_;
};

template <typename T>
void append(std::vector<T>& all, std::vector<T>& more) {
  std::ranges::move(more, std::back_inserter(all));
}

void add_to(Report& whole, Report part) {
  append(whole.collectives, part.collectives);
  append(whole.phases, part.phases);
  append(whole.sections, part.sections);
  append(whole.traffic, part.traffic);
  whole.job += part.job;
  for (const auto list : {&Report::warnings, &Report::notes}) {
    std::erase_if(part.*list,
                  [&](const auto& text) { return std::ranges::count(whole.*list, text); });
    append(whole.*list, part.*list);
  }
}

std::string phase_of(const Workload& workload) { return workload.describe().at("phase"); }

void add_memory(Report& report, const Workload& workload, const GpuModel& gpu) {
  const std::optional<Bytes> needed = workload.gpu_memory();
  const std::string phase = phase_of(workload);
  const auto section = std::ranges::find(report.sections, phase, &Section::phase);
  if (!needed || section == report.sections.end()) return;
  const bool fits = needed->count <= gpu.memory.count;
  section->figures.push_back({"gpu_memory_bytes", "Memory on the fullest GPU, at least", "B",
                              Value::count(count_of(*needed))});
  section->figures.push_back({"fits_gpu_memory",
                              fmt::format("Fits the {}'s {}", gpu.name, to_text(gpu.memory)),
                              "bool", Value::count(fits)});
  if (fits) return;
  report.warnings.push_back(fmt::format(
      "{} does not fit in GPU memory: it needs at least {} on a GPU, and the {} has {}. Raise {}, "
      "or "
      "name another --gpu.",
      phase, to_text(*needed), gpu.name, to_text(gpu.memory),
      section->workload == training::workload ? "--tp, --pp, --ep or --zero, give --recompute full"
                                              : "--tp"));
}

/// The prediction is for the balancing that the topology names.
void lay_on_switches(Report& report, const DescribedJob& described, std::optional<int> rank) {
  const Job& job = *described.job;
  std::optional<std::pair<const Workload*, Outline>> last;
  const auto retime = [&](const JobTimes& phase,
                          const Slowdowns& slowdowns) -> std::optional<Seconds> {
    const auto is_its = [&](const auto& each) { return phase_of(*each) == phase.name; };
    const auto workload = std::ranges::find_if(job.workloads, is_its);
    if (slowdowns.empty() || !phase.predicted) return phase.predicted;
    if (workload == job.workloads.end()) return std::nullopt;
    if (!last || last->first != workload->get())
      last.emplace(workload->get(), Outline{**workload, job.cluster, {}});
    return last->second.time(slowdowns);
  };
  const Slowdowns slowdowns = add_what_if(report, *described.scenario,
                                          static_cast<int>(job.queue_pairs.value_or(1)), retime);
  last.reset();
  if (slowdowns.empty()) return;
  const WhatIf what_if = report.what_if;
  report = plan_job(job, rank, slowdowns);
  report.what_if = what_if;
}

}  // namespace

Report analyze_plans(std::span<const RankPlan> plans, const Workload& workload,
                     std::optional<BitRate> line_rate, PlannedTimes times) {
  // As in a real trace, bytes stand with the rank whose NIC sent them, if that is among these.
  std::vector<std::vector<trace::TotalRow>> relayed(plans.size());
  TraceSource source;
  for (int index = 0; index < std::ssize(plans); ++index) {
    source.ranks.push_back(index);
    for (const auto& [operation, carrier, bytes] : plans[index].relayed) {
      const RankPlan* other = find_plan(plans, carrier);
      relayed[other ? other - plans.data() : index].push_back(
          {index, operation, 0, 1, count_of(bytes)});
    }
  }
  source.load = [&](int index, bool with_operations) {
    trace::RankTrace trace = with_operations ? trace_of(plans[index]) : trace::RankTrace{};
    trace.devices.resize(1);
    trace.connections = {{.direction = trace::sending, .device = 0},
                         {.direction = trace::receiving, .device = 0}};
    trace.totals = relayed[index];
    for (std::int64_t id = 0; id < std::ssize(trace.operations); ++id) {
      const auto [sent, received] = plans[index].operations[id].fabric;
      if (sent.count > 0) trace.totals.push_back({index, id, 0, 1, count_of(sent)});
      if (received.count > 0) trace.totals.push_back({index, id, 1, 1, count_of(received)});
    }
    trace.attributes = {
        {"rank", std::int64_t{index}}, {"complete", std::int64_t{1}}, {"line_rate_source", "flag"}};
    if (index == 0 && !with_operations) trace.attributes["workloads"] = describe({&workload});
    if (times != PlannedTimes::measured)
      trace.attributes["planned"] = std::int64_t{times == PlannedTimes::predicted};
    if (line_rate) trace.attributes["line_rate_bits_per_s"] = line_rate->bits_per_s;
    return trace;
  };
  Report report = analyze(source);
  std::map<std::pair<std::string_view, int>, GroupShape> shapes;
  for (const RankPlan& plan : plans) {
    for (const PlannedGroup& group : plan.groups) {
      GroupShape& shape = shapes[{group.name, group.size}];
      if (group.shape.hosts >= shape.hosts) shape = group.shape;
    }
  }
  for (CollectiveRow& row : report.collectives) row.shape = shapes[{row.group, row.ranks}];
  return report;
}

Report plan_workload(const Workload& workload, const Cluster& cluster) {
  Report report = Outline{workload, cluster, {}}.report(std::nullopt);
  add_predictions(report, cluster.hardware);
  return report;
}

Report plan_job(const Job& job, std::optional<int> rank, const Slowdowns& slowdowns) {
  job.require_placement();
  Report report = Outline{*job.workloads.front(), job.cluster, slowdowns}.report(rank);
  for (const auto& workload : std::span{job.workloads}.subspan(1))
    add_to(report, Outline{*workload, job.cluster, slowdowns}.report(rank));
  report.workloads = job.describe();
  report.setup.ranks = job.cluster.ranks();
  report.setup.hosts = job.cluster.host_count();
  report.setup.nics.clear();
  report.setup.binding.clear();
  add_predictions(report, job.cluster.hardware, slowdowns);
  if (rank) {
    report.notes.push_back("The operations are rank " + std::to_string(*rank) +
                           "'s alone. All else is of the whole job.");
  }
  return report;
}

Report plan_job(const DescribedJob& described, std::optional<int> rank) {
  Report report = plan_job(*described.job, rank);
  if (described.scenario) lay_on_switches(report, described, rank);
  for (const auto& workload : described.job->workloads) {
    if (described.gpu) add_memory(report, *workload, *described.gpu);
  }
  report.notes.insert(report.notes.begin(), described.assumptions.begin(),
                      described.assumptions.end());
  return report;
}

}  // namespace fabscope
