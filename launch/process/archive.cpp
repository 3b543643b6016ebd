#include "launch/process/archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

#include "analysis/trace/rank_trace.h"

namespace fabscope::gather {
namespace {

namespace fs = std::filesystem;

// A zip archive follows, whose entries are named by their rank.
constexpr std::string_view first_line = "fabscope-traces 2";

using Archive = std::unique_ptr<archive, decltype(&::archive_free)>;
using Block = std::array<char, 1 << 16>;

std::runtime_error damaged_archive() {
  return std::runtime_error{
      "its traces did not arrive whole. Leave out mpirun's options that tag or redirect output, "
      "use one version of fabscope on all hosts, and gather again."};
}

bool are_equal(const fs::path& one, const fs::path& other) {
  std::ifstream first{one}, second{other};
  return std::equal(std::istreambuf_iterator{first}, {}, std::istreambuf_iterator{second}, {});
}

void unpack_trace(archive* from, const fs::path& path) {
  const fs::path partial = path.string() + ".part";
  std::ofstream file{partial};
  Block block;
  la_ssize_t size = 0;
  while ((size = ::archive_read_data(from, block.data(), block.size())) > 0)
    file.write(block.data(), size);
  file.close();
  if (size == 0 && file && !fs::exists(path)) return fs::rename(partial, path);
  const bool is_known = are_equal(partial, path);
  fs::remove(partial);
  if (!file)
    throw std::runtime_error{fmt::format("cannot write {}. Is the disk full?", path.string())};
  if (size != 0) throw damaged_archive();
  if (is_known) return;
  throw std::runtime_error{
      fmt::format("{} is already there and is another trace, so it was kept. Choose another --out.",
                  path.string())};
}

}  // namespace

void write_archive(const std::map<int, fs::path>& traces, std::ostream& stream) {
  stream << '\n' << first_line << '\n';
  const Archive zip{::archive_write_new(), ::archive_free};
  ::archive_write_set_format_zip(zip.get());
  ::archive_write_zip_set_compression_store(zip.get());  // HDF5 has compressed them.
  ::archive_write_set_bytes_in_last_block(zip.get(), 1);
  const auto write = [](archive* /*zip*/, void* to, const void* data, std::size_t size) {
    return static_cast<std::ostream*>(to)->rdbuf()->sputn(static_cast<const char*>(data),
                                                          static_cast<std::streamsize>(size));
  };
  ::archive_write_open(zip.get(), &stream, nullptr, write, nullptr);
  for (const auto& [rank, path] : traces) {
    const std::unique_ptr<archive_entry, decltype(&::archive_entry_free)> entry{
        ::archive_entry_new(), ::archive_entry_free};
    ::archive_entry_set_pathname(entry.get(), fmt::to_string(rank).c_str());
    ::archive_entry_set_filetype(entry.get(), AE_IFREG);
    ::archive_entry_set_size(entry.get(), static_cast<la_int64_t>(fs::file_size(path)));
    ::archive_write_header(zip.get(), entry.get());
    std::ifstream file{path};
    for (Block block; file.read(block.data(), block.size()).gcount() > 0;)
      ::archive_write_data(zip.get(), block.data(), file.gcount());
    if (!file.eof()) throw std::runtime_error{fmt::format("cannot read {}.", path.string())};
  }
  if (::archive_write_close(zip.get()) != ARCHIVE_OK || !stream.flush()) throw damaged_archive();
}

int unpack_archive(std::istream& stream, const fs::path& folder) {
  for (std::string line; std::getline(stream, line) && line != first_line;) continue;
  std::pair<std::istream&, Block> source{stream, {}};
  const auto read = [](archive* /*zip*/, void* from, const void** data) {
    auto& [bytes, block] = *static_cast<decltype(source)*>(from);
    *data = block.data();
    return bytes.read(block.data(), block.size()).gcount();
  };
  const Archive zip{::archive_read_new(), ::archive_free};
  ::archive_read_support_format_zip_streamable(zip.get());
  if (::archive_read_open(zip.get(), &source, nullptr, read, nullptr) != ARCHIVE_OK)
    throw damaged_archive();
  for (int traces = 0;; ++traces) {
    archive_entry* entry = nullptr;
    const int status = ::archive_read_next_header(zip.get(), &entry);
    if (status == ARCHIVE_EOF) return traces;
    const char* name = status == ARCHIVE_OK ? ::archive_entry_pathname(entry) : nullptr;
    int rank = -1;
    if (!name || !(std::istringstream{name} >> rank) || rank < 0) throw damaged_archive();
    unpack_trace(zip.get(), folder / trace::rank_file_name(rank));
  }
}

}  // namespace fabscope::gather
