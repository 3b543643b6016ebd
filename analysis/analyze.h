#pragma once

#include <filesystem>
#include <functional>

#include "analysis/report.h"
#include "analysis/trace/cut.h"
#include "analysis/windows/stretch.h"

namespace fabscope {

struct SwitchTelemetry;
namespace reading {
class Workers;
}

/// What a user has told of the fabric. For what is missing, a run's folder may have its own files.
struct FabricFacts {
  static constexpr const char* topology_file = "topology.toml";
  static constexpr const char* counters_file = "switch-counters.csv";

  const SwitchTelemetry* switch_counters = nullptr;
  std::optional<std::filesystem::path> topology{};
  std::filesystem::path folder{};
};

/// Seals what is unsealed in a run's folder, and analyzes it. `line_rate` overrides the traces'.
/// What cannot be read is named in the report. Throws InputError if nothing can. Given an
/// empty `scratch` folder, it also reads the processes that are still recording, and the
/// spools that there is no room to seal. The files are read in forks of this process, unless there
/// are `workers`.
Report analyze_folder(const std::filesystem::path& folder, std::optional<BitRate> line_rate,
                      const std::filesystem::path& scratch = {}, FabricFacts fabric = {},
                      reading::Workers* workers = nullptr, const Stretch& stretch = {});

/// A rank's trace with the detail that the report has examined.
trace::RankTrace examined_trace(const Report& report, const std::filesystem::path& file);

/// Where the ranks' traces come from. Each is loaded twice and dropped again, so memory does not
/// grow with their number.
struct TraceSource {
  std::vector<int> ranks;
  /// May throw std::runtime_error for a trace that is damaged.
  std::function<trace::RankTrace(int rank, bool with_operations)> load;
  /// Why some ranks' traces are not there.
  std::vector<std::string> problems;
  FabricFacts fabric{};
  DiagnosisLimits diagnosis_limits{};
};

Report analyze(const TraceSource& source);

}  // namespace fabscope
