#pragma once

#include <filesystem>

#include "launch/lab/lab.h"

namespace fabscope::lab {

/// Writes, as CSV, each socket that sent in the sealed traces of `run`, with the spine that its
/// leaf now routes it over.
void write_paths(const Lab& lab, const std::filesystem::path& run,
                 const std::filesystem::path& file);

}  // namespace fabscope::lab
