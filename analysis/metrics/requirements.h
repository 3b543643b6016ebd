#pragma once

#include "analysis/trace/rank_trace.h"

namespace fabscope {

/// What the run's --require asked for and a connection of this rank went without, as a sentence.
/// The plugin refuses all that it can know in advance; whether NCCL uses GPU memory shows only now.
std::optional<std::string> unmet_requirement(const trace::RankTrace& trace);

}  // namespace fabscope
