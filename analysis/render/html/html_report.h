#pragma once

#include <filesystem>
#include <vector>

namespace fabscope {

/// Writes one page about runs, nccl-tests logs and suites. It replaces an earlier report, and no
/// other file. Throws InputError.
void write_report(const std::vector<std::filesystem::path>& inputs,
                  const std::filesystem::path& out);

}  // namespace fabscope
