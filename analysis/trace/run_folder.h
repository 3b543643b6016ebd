// Whether a folder holds a run, or can take one.
#pragma once

#include <filesystem>

namespace fabscope::trace {

/// Whether the folder has traces or spools.
bool holds_run(const std::filesystem::path& folder);
/// Throws InputError unless it has, with what it is instead.
void require_run(const std::filesystem::path& folder);

/// Throws InputError unless a new run can go into the folder, which need not exist yet.
void require_free_folder(const std::filesystem::path& folder);

}  // namespace fabscope::trace
