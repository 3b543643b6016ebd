// A suite's results over its trials, as `suite.json` and as text.
#pragma once

#include "launch/suite/conditions.h"
#include "launch/suite/progress.h"

namespace fabscope::suite {

inline std::optional<double> number_in(const Json& value) {
  return value.is_number() ? std::optional{value.get<double>()} : std::nullopt;
}

/// Adds the results to `head`.
Json summarize(Json head, const Progress& progress, const std::vector<Condition>& marks);

std::string summary_text(const Json& summary);
/// What would run, and for how long.
std::string listing(const Progress& progress);

/// 1 if a run failed, else 3 if a mark was missed, else 0.
int status_of(const Json& summary);

}  // namespace fabscope::suite
