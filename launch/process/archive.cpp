#include "launch/process/archive.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "analysis/trace/rank_trace.h"

namespace fabscope::gather {
namespace {

namespace fs = std::filesystem;

// The first line is followed, for each trace, by a line "RANK SIZE CRC" and its bytes.
constexpr std::string_view first_line = "fabscope-traces 1";
constexpr std::string_view last_line = "end";

/// Returns the CRC of the next `size` bytes, or of as many as there are.
std::uint64_t pass_on(std::istream& from, std::uintmax_t size, std::ostream* to) {
  std::vector<char> block(std::min<std::uintmax_t>(size, 1 << 20));
  uLong crc = 0;
  while (size > 0 && from.read(block.data(), static_cast<std::streamsize>(
                                                 std::min<std::uintmax_t>(size, block.size())))) {
    crc = ::crc32(crc, reinterpret_cast<const Bytef*>(block.data()), from.gcount());
    if (to) to->write(block.data(), from.gcount());
    size -= from.gcount();
  }
  return crc;
}

std::uint64_t crc_of(const fs::path& path, std::ostream* copy = nullptr) {
  std::ifstream file{path, std::ios::binary};
  const std::uint64_t crc = pass_on(file, fs::file_size(path), copy);
  if (!file) throw std::runtime_error{fmt::format("cannot read {}.", path.string())};
  return crc;
}

std::runtime_error damaged_archive() {
  return std::runtime_error{
      "its traces did not arrive whole. Leave out mpirun's options that tag or redirect output, "
      "use one version of fabscope on all hosts, and gather again."};
}

void unpack_trace(const std::string& heading, std::istream& stream, const fs::path& folder) {
  int rank = -1;
  std::uintmax_t size = 0;
  std::uint64_t crc = 0;
  if (!(std::istringstream{heading} >> rank >> size >> crc) || rank < 0) throw damaged_archive();
  const fs::path path = folder / trace::rank_file_name(rank);
  const fs::path partial = path.string() + ".part";
  std::ofstream file{partial, std::ios::binary};
  const bool is_whole = pass_on(stream, size, &file) == crc && stream;
  file.close();
  if (is_whole && file && !fs::exists(path)) return fs::rename(partial, path);
  fs::remove(partial);
  if (!file)
    throw std::runtime_error{fmt::format("cannot write {}. Is the disk full?", path.string())};
  if (!is_whole) throw damaged_archive();
  if (fs::file_size(path) == size && crc_of(path) == crc) return;
  throw std::runtime_error{
      fmt::format("{} is already there and is another trace, so it was kept. Choose another --out.",
                  path.string())};
}

}  // namespace

void write_archive(const std::map<int, fs::path>& traces, std::ostream& stream) {
  stream << '\n' << first_line << '\n';
  for (const auto& [rank, path] : traces) {
    stream << rank << ' ' << fs::file_size(path) << ' ' << crc_of(path) << '\n';
    crc_of(path, &stream);
  }
  stream << last_line << '\n' << std::flush;
}

int unpack_archive(std::istream& stream, const fs::path& folder) {
  std::string line;
  while (std::getline(stream, line) && line != first_line) continue;
  for (int traces = 0; std::getline(stream, line); ++traces) {
    if (line == last_line) return traces;
    unpack_trace(line, stream, folder);
  }
  throw damaged_archive();
}

}  // namespace fabscope::gather
