// What a report is about.
#pragma once

#include <filesystem>

#include "analysis/render/html/suite_file.h"
#include "analysis/windows/stretch.h"
#include "workloads/input/options.h"

namespace fabscope {
struct SwitchTelemetry;
}

namespace fabscope::html {

struct Subjects {
  [[nodiscard]] std::size_t count() const { return runs.size() + suites.size(); }

  std::vector<Run> runs;
  std::vector<Suite> suites;
  std::string description{};  ///< The user's, of what end hosts cannot see.
};

/// As `analyze` takes them. A suite's figures stay as they are.
struct AnalysisOptions {
  std::optional<BitRate> line_rate;
  std::string collective;
  std::optional<std::string> topology;
  Options flags;  ///< That describe the GPUs.
  const SwitchTelemetry* switch_counters = nullptr;
  Stretch stretch{};
  std::filesystem::path scratch{};  ///< An empty folder, for jobs that still run.
};

/// Each input is a run's folder, a log, a suite's folder, or a folder of runs. Throws InputError.
Subjects read_subjects(const std::vector<std::filesystem::path>& inputs,
                       const AnalysisOptions& options);

}  // namespace fabscope::html
