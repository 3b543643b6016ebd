// A suite's results over its trials, as `suite.json` and as text.
#pragma once

#include "analysis/render/json_values.h"
#include "analysis/suite/conditions.h"
#include "analysis/suite/results.h"

namespace fabscope::suite {

/// Adds the results to `head`.
Json summarize(Json head, const Results& results, const std::vector<Condition>& marks);

std::string summary_text(const Json& summary);
/// Like "2 h 5 min".
std::string roughly(Seconds time);
/// What would run, and for how long.
std::string listing(const Results& results);

/// 1 if a run failed, else 3 if a mark was missed, else 0.
int status_of(const Json& summary);

}  // namespace fabscope::suite
