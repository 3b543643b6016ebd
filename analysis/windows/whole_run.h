// Puts a report together from a run's windows and from the stretches that are examined in detail.
#pragma once

#include <functional>

#include "analysis/report.h"
#include "analysis/windows/overview.h"

namespace fabscope::windows {

/// Analyzes the detail of a stretch.
using Examine = std::function<Report(TimeSpan detail)>;

/// Adds what slowed the job down for a while in `span`, and what the report's own diagnosis did
/// not see, or saw only a sample of.
void add_slowdowns(Report& report, const Overview& overview, TimeSpan span, const Examine& examine);

/// For a report from windows: adds the ranks that were late all along.
void add_lasting(Report& report, const Overview& overview);

/// For a stretch at the end of a job that stands still, which its last calls may be older than.
void replace_stops(Report& report, const Report& newest);

/// For a report from windows: says which of its figures cover what.
void note_coverage(Report& report);

}  // namespace fabscope::windows
