#pragma once

#include <filesystem>

#include "analysis/report.h"

namespace fabscope {

/// Reads what nccl-tests printed, or wrote as JSON. `collective` is for runs that do not name
/// theirs. Throws InputError if the file holds no run.
Report analyze_log(const std::filesystem::path& path, std::optional<BitRate> line_rate = {},
                   const std::string& collective = "");

/// Like allreduce for all_reduce_perf. Throws InputError unless nccl-tests has such a program.
std::string parse_logged_collective(std::string_view text);

}  // namespace fabscope
