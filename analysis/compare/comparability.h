// The drafts' rule on when the results of two fabrics may be combined into one figure.
#pragma once

#include "analysis/compare/settings.h"

namespace fabscope::compare {

struct Comparison;

/// Those of the rule's parameters that a run records, by their keys.
Settings conditions_of(const Report& report, const std::filesystem::path& folder);
Settings conditions_of(const LoggedRun& run);
/// Adds the eight parameters, and a note if one differs.
void check_comparability(Comparison& comparison);

}  // namespace fabscope::compare
