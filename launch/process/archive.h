// Traces as a stream, which a launcher carries from a host's standard output to ours.
#pragma once

#include <filesystem>
#include <iosfwd>
#include <map>

namespace fabscope::gather {

/// `traces` are by rank.
void write_archive(const std::map<int, std::filesystem::path>& traces, std::ostream& stream);

/// Puts the traces into `folder`, each whole or not at all, and returns how many the stream has.
/// What comes before them, such as a login's greeting, is passed over. Throws std::runtime_error if
/// the stream is damaged, or if `folder` has another file by one of the names.
int unpack_archive(std::istream& stream, const std::filesystem::path& folder);

}  // namespace fabscope::gather
