#pragma once

#include "analysis/analyzers/common/setup.h"
#include "analysis/analyzers/common/survey.h"
#include "analysis/trace/rank_trace.h"

namespace fabscope {

struct Circumstances {
  const Survey& survey;
  const SetupSums& setup;
  const trace::RankTrace& first_rank;
  bool has_overlap;
};

/// Adds the warnings and notes without which the report's figures could be misread.
void add_caveats(Report& report, const Circumstances& circumstances);

/// What the run's --require asked for and a connection of this rank went without, as a sentence.
/// The plugin refuses all that it can know in advance; whether NCCL uses GPU memory shows only now.
std::optional<std::string> unmet_requirement(const trace::RankTrace& trace);

}  // namespace fabscope
