// Sealing turns a spool into rank-NNNNN.h5. The file gets its name only when it is whole, and the
// spool goes only after that, so a kill at any moment loses nothing.
#pragma once

#include <filesystem>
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

/// Seals a run's spools, and returns a sentence for each one that stays. With `snapshots`, one that
/// is still being written is left as it is, and what it holds so far is written to that folder.
/// So is all of one whose own disk is full, or may only be read.
std::vector<std::string> seal_all(const std::filesystem::path& folder,
                                  Spools which = Spools::that_have_ended,
                                  const std::filesystem::path& snapshots = {});
/// The same, again for two seconds while any stays. A launcher can return while ranks that it has
/// killed still hold their spools.
std::vector<std::string> seal_when_released(const std::filesystem::path& folder, Spools which);

}  // namespace fabscope::trace
