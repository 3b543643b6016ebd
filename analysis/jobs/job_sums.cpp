#include "analysis/jobs/job_sums.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace fabscope {

std::set<std::string> JobResults::open_loops() const {
  std::set<std::string> phases;
  for (const ServingResult& result : serving) phases.insert(result.phase);
  for (const FabricResult& result : fabric) {
    if (result.is_open_loop) phases.insert(result.phase);
  }
  return phases;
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
      if (const double scale = settings.value("scale", 1.0); scale != 1) {
        warnings_.push_back(fmt::format(
            "SCALED: {} has {:.4g} of its true bytes and compute. Its sizes and times are not "
            "those of the full job, and latency weighs more in them.",
            phase, scale));
      }
      if (settings.contains("warning")) warnings_.push_back(settings["warning"]);
    }
  } catch (const nlohmann::json::exception& error) {
    warnings_.push_back(fmt::format("The trace's `workloads` is damaged: {:.200}", error.what()));
  }
}

void JobSums::add_rank(int rank, const trace::RankTrace& trace) {
  for (const auto& [name, sums] : phases_) {
    std::vector<std::int64_t> own;
    for (std::int64_t id = 0; id < std::ssize(trace.operations); ++id) {
      const trace::OperationRow& operation = trace.operations[id];
      if (survey_.counts(trace, operation) && trace.phases[operation.phase].name == name) {
        own.push_back(id);
      }
    }
    sums->add_rank(rank, trace, own);
  }
}

void JobSums::finish(const Sections& sections, Report& report) {
  for (const auto& phase : phases_) phase.second->finish(sections, report);
  report.warnings.insert(report.warnings.end(), warnings_.begin(), warnings_.end());
}

}  // namespace fabscope
