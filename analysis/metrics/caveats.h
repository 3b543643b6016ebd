#pragma once

#include "analysis/metrics/setup.h"
#include "analysis/metrics/survey.h"

namespace fabscope {

struct Circumstances {
  const Survey& survey;
  const SetupSums& setup;
  const trace::RankTrace& first_rank;
  bool has_overlap;
};

/// Adds the warnings and notes without which the report's figures could be misread.
void add_caveats(Report& report, const Circumstances& circumstances);

}  // namespace fabscope
