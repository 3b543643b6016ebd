#pragma once

#include "analysis/report.h"
#include "analysis/trace/rank_trace.h"

namespace fabscope {

struct SwitchTelemetry;

/// Finds when each phase ran by the wall clock, and what the switches counted then.
class SwitchLineUp {
 public:
  struct Window {
    std::int64_t start_ns, end_ns;  ///< Unix time.
  };

  /// Does nothing without `telemetry`.
  explicit SwitchLineUp(const SwitchTelemetry* telemetry) : telemetry_{telemetry} {}

  void add_rank(const trace::RankTrace& trace);
  /// Fills the report's `switches`, and adds its warnings and notes.
  void finish(Report& report) const;

 private:
  struct Phase {
    std::string name;
    std::vector<Window> windows;  ///< In order, and apart. Some rank was in the phase.
  };

  std::vector<Window>& windows_of(std::string_view name);

  const SwitchTelemetry* telemetry_;
  std::vector<Phase> phases_;
  /// The Unix time at which the clock read 0 that the ranks are aligned to.
  std::optional<std::int64_t> aligned_zero_ns_;
};

}  // namespace fabscope
