#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace fabscope {

/// A user's file as UTF-8 with LF line ends, whether it was saved with a byte-order mark, as
/// UTF-16 or Windows-1252, with CRLF, or by gzip. Throws InputError if it cannot be read or holds
/// over `most_mib`.
std::string read_text_file(const std::filesystem::path& path, std::size_t most_mib = 16);

/// The line, from 1, that holds the byte at `offset`.
std::size_t line_at(std::string_view text, std::size_t offset);

}  // namespace fabscope
