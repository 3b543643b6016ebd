#pragma once

#include <toml++/toml.h>

#include <filesystem>

namespace fabscope {

/// Throws InputError with the line that is wrong.
toml::table read_toml(const std::filesystem::path& path);

/// A string, or a number as text. Empty for anything else.
std::optional<std::string> plain_text(const toml::node& node);

/// Like "job.toml, line 3: size".
std::string origin_of(const std::filesystem::path& path, const toml::node& node,
                      std::string_view key);

}  // namespace fabscope
