#pragma once

#include "analysis/analyzers/analyzer.h"

namespace fabscope {

std::span<const AnalyzerSpec> analyzer_specs();

/// The analyzers of a run's phases.
class Analyzers {
 public:
  /// `workloads` is the trace's attribute.
  Analyzers(const Survey& survey, const std::string& workloads);

  void add_rank(int rank, const trace::RankTrace& trace, std::span<const std::int64_t> nic_stamps);
  /// Adds their sections to the report.
  void finish(const PhaseTimes& times, Report& report);

 private:
  struct Phase {
    std::string name;
    std::string_view key;
    std::unique_ptr<Analyzer> analyzer;
  };

  const Survey& survey_;
  std::vector<Phase> phases_;
  std::vector<std::string> warnings_;
};

}  // namespace fabscope
