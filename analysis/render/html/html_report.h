#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <vector>

namespace fabscope {

/// Writes one page about runs, nccl-tests logs and suites. It replaces an earlier report, and no
/// other file. Throws InputError.
void write_report(const std::vector<std::filesystem::path>& inputs,
                  const std::filesystem::path& out);

/// The same for accept.json, with the folder of its suite if that ran.
void write_acceptance_report(const nlohmann::ordered_json& result,
                             const std::optional<std::filesystem::path>& suite,
                             const std::string& description, const std::filesystem::path& out);

}  // namespace fabscope
