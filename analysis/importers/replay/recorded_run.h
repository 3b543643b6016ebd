#pragma once

#include <filesystem>

namespace fabscope {

struct RecordedJob;

/// A run's folder as something for `replay` to run again. Throws InputError if the traces do not
/// hold all that it did.
RecordedJob read_recorded_run(const std::filesystem::path& folder);

}  // namespace fabscope
