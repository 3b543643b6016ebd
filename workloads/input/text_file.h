#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace fabscope {

/// What NUL bytes are. A log gets runs of them when it is truncated while open, or written over
/// NFS.
enum class Nuls { not_text, line_breaks };

/// A user's file, which may be gzipped, with LF line ends. It is UTF-8 unless its byte-order mark
/// says UTF-16. Throws InputError if it cannot be read or holds over `max_mib`.
std::string read_text_file(const std::filesystem::path& path, std::size_t max_mib = 16,
                           Nuls nuls = Nuls::not_text);

/// Throws InputError if JSON nests deeper than any of our inputs do. To copy or print such a value
/// would overflow the stack.
void limit_json_nesting(std::string_view text, const std::filesystem::path& path);

/// The line, from 1, that holds the byte at `offset`.
std::size_t line_at(std::string_view text, std::size_t offset);

}  // namespace fabscope
