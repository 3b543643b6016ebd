// Reads the ranks of one phase, and describes what is particular to its workload.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>

#include "analysis/analyzers/common/phase_times.h"
#include "analysis/result/section.h"

namespace fabscope {

class Analyzer {
 public:
  /// Valid only during `add_rank`.
  struct RankInput {
    int rank;
    const trace::RankTrace& trace;
    std::span<const std::int64_t> operations;  ///< The rows of those that count in the phase.
    std::span<const std::int64_t> nic_stamps;  ///< By operation.
  };

  virtual ~Analyzer() = default;

  /// Whether a phase of another name belongs to this one.
  [[nodiscard]] virtual bool has_part(std::string_view /*phase*/) const { return false; }
  virtual void add_rank(const RankInput& input) = 0;
  /// The report has its rows, phases and traffic.
  virtual std::vector<Section> finish(const PhaseTimes& times, Report& report) = 0;
};

struct AnalyzerSpec {
  std::string_view key;
  /// Takes what a phase's workload described. Null if the phase is not for it.
  std::unique_ptr<Analyzer> (*make)(const nlohmann::json& settings, const Survey& survey);
};

/// For the analyzer of one workload, which is made from that workload's description.
template <typename Own, const char* const& workload, typename Json = nlohmann::json>
AnalyzerSpec analyzer_of() {
  return {workload, [](const Json& settings, const Survey& /*survey*/) {
            return settings.value("workload", "") == workload
                       ? std::unique_ptr<Analyzer>{std::make_unique<Own>(settings)}
                       : nullptr;
          }};
}

/// A timetable sets an open loop's time, so it has no Roofline and no iterations back to back.
void drop_limits(Report& report, const std::string& open_loop);

}  // namespace fabscope
