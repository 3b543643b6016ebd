// Writes synthetic runs through the plugin's recorder, as a real process would.
#pragma once

#include "tests/diagnosis/synthetic_run.h"

namespace fabscope::testing {

/// A ring or an AllToAll with NCCL's eight transfers in flight, and 2 us of jitter in every time.
/// The link of `slow_rank` runs at half its rate, both ways.
SyntheticRun lifelike_run(bool all_to_all, int ranks, int iterations, int pieces,
                          std::optional<int> slow_rank);

/// Records one rank of a run that ends and has one queue pair, on a clock of the rank's own.
/// Returns its spool, which is yet to be sealed.
std::filesystem::path record_rank(const SyntheticRun& run, int rank, const std::string& name,
                                  const std::filesystem::path& folder);

}  // namespace fabscope::testing
