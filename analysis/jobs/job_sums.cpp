#include "analysis/jobs/job_sums.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace fabscope {
namespace {

std::string damaged(const nlohmann::json::exception& error) {
  return fmt::format("The trace's `workloads` is damaged: {:.200}", error.what());
}

}  // namespace

std::set<std::string> JobResults::open_loops() const {
  std::set<std::string> phases;
  for (const ServingResult& result : serving) phases.insert(result.phase);
  for (const FabricResult& result : fabric) {
    if (result.is_open_loop) phases.insert(result.phase);
  }
  return phases;
}

bool JobResults::has_timed_flows(const std::string& phase) const {
  return std::ranges::any_of(fabric, [&](const FabricResult& result) {
    return result.phase == phase && result.is_timed && !result.is_open_loop &&
           !result.flows.empty();
  });
}

void drop_limits(Report& report, const std::string& open_loop) {
  for (JobTimes& phase : report.phases) {
    if (phase.name != open_loop) continue;
    for (JobTimes* times : {&phase, &report.job})
      times->roofline = times->fabric_bound = std::nullopt;
  }
  for (CollectiveRow& row : report.collectives) {
    if (row.phase != open_loop) continue;
    row.average_time.reset();
    row.average_bandwidth.reset();
  }
}

JobSums::JobSums(const Survey& survey, const std::string& workloads) : survey_{survey} {
  if (workloads.empty()) return;
  try {
    for (const nlohmann::json& settings : nlohmann::json::parse(workloads)) {
      const std::string phase = settings.value("phase", "");
      const std::string workload = settings.value("workload", "");
      if (workload == "training") phases_.emplace_back(phase, make_training_sums(settings));
      if (workload == "moe") phases_.emplace_back(phase, make_moe_sums(settings));
      if (workload == "serving") phases_.emplace_back(phase, make_serving_sums(settings));
      if (settings.contains("tests_fabric"))
        phases_.emplace_back(phase, make_fabric_sums(settings, survey));
      if (const double scale = settings.value("scale", 1.0); scale != 1) {
        warnings_.push_back(fmt::format(
            "SCALED: {} has {:.4g} of its true bytes and compute. Its sizes and times are not "
            "those of the full job, and latency weighs more in them.",
            phase, scale));
      }
      if (settings.contains("warning")) warnings_.push_back(settings["warning"]);
    }
  } catch (const nlohmann::json::exception& error) {
    warnings_.push_back(damaged(error));
  }
}

void JobSums::add_rank(int rank, const trace::RankTrace& trace,
                       std::span<const std::int64_t> nic_stamps) {
  for (const auto& [name, sums] : phases_) {
    std::vector<std::int64_t> own;
    for (std::int64_t id = 0; id < std::ssize(trace.operations); ++id) {
      const trace::OperationRow& operation = trace.operations[id];
      if (!survey_.counts(trace, operation)) continue;
      const trace::Text phase = trace.phases[operation.phase].name;
      if (phase == name || sums->has_part(phase)) own.push_back(id);
    }
    sums->take_nic_stamps(nic_stamps);
    sums->add_rank(rank, trace, own);
  }
}

void JobSums::finish(const Sections& sections, Report& report) {
  for (const auto& [name, sums] : phases_) {
    try {
      sums->finish(sections, report);
    } catch (const nlohmann::json::exception& error) {
      warnings_.push_back(damaged(error));
    }
  }
  report.warnings.insert(report.warnings.end(), warnings_.begin(), warnings_.end());
}

}  // namespace fabscope
