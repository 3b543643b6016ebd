// Has workers read the files of a run.
#pragma once

#include "analysis/reading/reading.h"
#include "analysis/trace/workers.h"

namespace fabscope::reading {

/// The work of a worker, which must be a process of its own: one that hangs in a file is killed.
std::string read_as_asked(std::string_view question);

/// `workers` do `read_as_asked`. `line_rate` overrides the traces'. The first two must outlive the
/// result.
ReadRanks read_with(Workers& workers, const std::map<int, std::filesystem::path>& files,
                    std::optional<BitRate> line_rate);

}  // namespace fabscope::reading
