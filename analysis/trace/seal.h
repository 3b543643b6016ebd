// Sealing turns a spool into rank-NNNNN.h5. The file gets its name only when it is whole, and the
// spool goes only after that, so a kill at any moment loses nothing.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace fabscope::trace {

/// Seals DIR/spool/NAME into DIR. Returns false, and touches nothing, if its process still runs.
/// Throws std::runtime_error and keeps the spool if it cannot be sealed.
bool seal(const std::filesystem::path& spool);

enum class Spools {
  that_have_ended,  ///< As far as can be told from here.
  of_this_host,     ///< Those of them that were written here.
  of_an_ended_job,  ///< Only a lock then keeps one from being sealed.
};

/// What is not sealed by then stays as it is, and is no problem.
using Deadline = std::optional<std::chrono::steady_clock::time_point>;

/// Seals a run's spools in forks, and returns a sentence for each one that stays. With `snapshots`,
/// one that is still being written is left as it is, and what it holds so far is written to that
/// folder. So is all of one whose own disk is full, or may only be read.
std::vector<std::string> seal_all(const std::filesystem::path& folder,
                                  Spools which = Spools::that_have_ended,
                                  const std::filesystem::path& snapshots = {},
                                  Deadline deadline = {});
/// The same, again for two seconds while any stays. A launcher can return while ranks that it has
/// killed still hold their spools.
std::vector<std::string> seal_when_released(const std::filesystem::path& folder, Spools which,
                                            Deadline deadline = {});

/// By rank, with those in `snapshots` unless that is empty.
std::map<int, std::filesystem::path> files_of_run(const std::filesystem::path& folder,
                                                  const std::filesystem::path& snapshots);

}  // namespace fabscope::trace
