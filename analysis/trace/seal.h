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

/// Seals every spool of a run, and returns a sentence for each one that stays.
std::vector<std::string> seal_all(const std::filesystem::path& folder);

/// Whether the folder has traces or spools.
bool holds_run(const std::filesystem::path& folder);

/// Throws InputError unless a new run can go into the folder, which need not exist yet.
void require_free_folder(const std::filesystem::path& folder);

}  // namespace fabscope::trace
