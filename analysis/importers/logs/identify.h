// Which collective a run was of, and on how many ranks. Only recent releases say.
#pragma once

#include "analysis/importers/logs/logged_run.h"
#include "analysis/importers/logs/printed_run.h"

namespace fabscope::logs {

/// The collective that a program, a file or a word is named after; empty if none.
std::string collective_in(std::string_view name);

/// Fills `collective`, `named_by`, `ranks`, `groups` and `algo_factor`. The user's `flag` and the
/// log's `file_name` only choose among the collectives that the columns allow.
void identify(const PrintedRun& printed, std::string_view flag, std::string_view file_name,
              LoggedRun& run);

}  // namespace fabscope::logs
