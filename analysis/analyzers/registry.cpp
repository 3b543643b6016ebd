#include "analysis/analyzers/registry.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace fabscope {
namespace {

std::string damaged(const nlohmann::json::exception& error) {
  return fmt::format("The trace's `workloads` is damaged: {:.200}", error.what());
}

}  // namespace

// Each names a function that is defined beside its analyzer.
#define FABSCOPE_ANALYZERS fabric_analyzer, training_analyzer, moe_analyzer, serving_analyzer

using Describe = AnalyzerSpec();
Describe FABSCOPE_ANALYZERS;

std::span<const AnalyzerSpec> analyzer_specs() {
  static const auto specs = [](auto... each) { return std::array{each()...}; }(FABSCOPE_ANALYZERS);
  return specs;
}

void drop_limits(Report& report, const std::string& open_loop) {
  for (JobTimes& phase : report.phases) {
    if (phase.name != open_loop) continue;
    for (JobTimes* times : {&phase, &report.job})
      times->roofline = times->fabric_bound = times->predicted = std::nullopt;
  }
  for (CollectiveRow& row : report.collectives) {
    if (row.phase != open_loop) continue;
    row.average_time.reset();
    row.average_bandwidth.reset();
  }
}

Analyzers::Analyzers(const Survey& survey, const std::string& workloads) : survey_{survey} {
  if (workloads.empty()) return;
  try {
    for (const nlohmann::json& settings : nlohmann::json::parse(workloads)) {
      const std::string phase = settings.value("phase", "");
      for (const AnalyzerSpec& spec : analyzer_specs()) {
        if (auto analyzer = spec.make(settings, survey))
          phases_.push_back({phase, spec.key, std::move(analyzer)});
      }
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

void Analyzers::add_rank(int rank, const trace::RankTrace& trace,
                         std::span<const std::int64_t> nic_stamps) {
  for (const auto& [name, key, analyzer] : phases_) {
    std::vector<std::int64_t> own;
    for (std::int64_t id = 0; id < std::ssize(trace.operations); ++id) {
      const trace::OperationRow& operation = trace.operations[id];
      if (!survey_.counts(trace, operation)) continue;
      const trace::Text phase = trace.phases[operation.phase].name;
      if (phase == name || analyzer->has_part(phase)) own.push_back(id);
    }
    analyzer->add_rank({rank, trace, own, nic_stamps});
  }
}

void Analyzers::finish(const PhaseTimes& times, Report& report) {
  for (const auto& [name, key, analyzer] : phases_) {
    try {
      for (Section& section : analyzer->finish(times, report)) {
        if (section.is_open_loop) drop_limits(report, section.phase);
        section.key = key;
        report.sections.push_back(std::move(section));
      }
    } catch (const nlohmann::json::exception& error) {
      warnings_.push_back(damaged(error));
    }
  }
  report.warnings.insert(report.warnings.end(), warnings_.begin(), warnings_.end());
}

}  // namespace fabscope
