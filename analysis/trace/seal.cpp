#include "analysis/trace/seal.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <cerrno>

#include "analysis/trace/trace_writer.h"
#include "plugin/descriptor.h"
#include "workloads/input_error.h"

namespace fabscope::trace {
namespace {

namespace fs = std::filesystem;

/// A process that no launcher gave a rank takes the lowest free one. A rank's file may be replaced
/// only by its own spool, after a sealing that was cut short.
int choose_rank(const RankTrace& trace, const fs::path& folder) {
  const auto is_free = [&](int rank) {
    const fs::path file = folder / rank_file_name(rank);
    if (!fs::exists(file)) return true;
    const RankTrace other = read_rank_trace(file, false);
    return other.text("host") == trace.text("host") &&
           other.integer("pid") == trace.integer("pid") &&
           other.integer("started_unix_ns") == trace.integer("started_unix_ns");
  };
  int rank = static_cast<int>(trace.integer("rank"));
  if (rank >= 0 && !is_free(rank)) {
    throw std::runtime_error{fmt::format(
        "{} is another process's trace. Give each run a folder of its own", rank_file_name(rank))};
  }
  for (rank = std::max(rank, 0); !is_free(rank);) ++rank;
  return rank;
}

/// Also removes the rings that lie on local storage, and the spools' folder once it is empty.
void remove_spool(const fs::path& spool) {
  std::error_code ignored;
  fs::remove(spool / spool::events_file);  // First, so that a part is never sealed as the whole.
  for (const auto& entry : fs::directory_iterator{spool}) {
    const fs::path target = fs::read_symlink(entry.path(), ignored);
    if (target.filename() != entry.path().filename() ||
        !target.parent_path().filename().string().starts_with("fabscope-")) {
      continue;
    }
    fs::remove(target, ignored);
    fs::remove(target.parent_path(), ignored);
  }
  fs::remove_all(spool, ignored);
  fs::remove(spool.parent_path(), ignored);
}

}  // namespace

bool seal(const fs::path& spool) try {
  const Descriptor lock{::open((spool / spool::events_file).c_str(), O_RDWR | O_CLOEXEC)};
  if (!lock) throw std::system_error{errno, std::generic_category()};
  const bool locked = ::flock(lock.get(), LOCK_EX | LOCK_NB) == 0;
  if (!locked && errno == EWOULDBLOCK) return false;

  SpoolReader reader{spool};
  const fs::path folder = spool.parent_path().parent_path();
  const int rank = choose_rank(reader.trace, folder);
  // Where the file system has no locks, a spool that was not closed may still be growing.
  const bool has_ended = locked || reader.trace.integer("complete");
  const fs::path partial = spool / "sealing.h5";
  write_trace(reader, rank, partial);
  if (const Descriptor file{::open(partial.c_str(), O_RDONLY | O_CLOEXEC)}; ::fsync(file.get())) {
    throw std::system_error{errno, std::generic_category()};
  }
  fs::rename(partial, folder / rank_file_name(rank));
  if (has_ended) remove_spool(spool);
  return true;
} catch (const std::exception& error) {
  throw std::runtime_error{fmt::format("cannot seal {}: {}.", spool.string(), error.what())};
}

std::vector<std::string> seal_all(const fs::path& folder) {
  std::error_code absent;
  std::set<fs::path> spools;
  for (const auto& entry : fs::directory_iterator{folder / spool::spools_folder, absent}) {
    if (fs::exists(entry.path() / spool::events_file, absent)) spools.insert(entry.path());
  }
  std::vector<std::string> problems;
  for (const fs::path& spool : spools) {
    try {
      if (!seal(spool)) problems.push_back(spool.string() + " is still being written.");
    } catch (const std::runtime_error& error) {
      problems.emplace_back(error.what());
    }
  }
  return problems;
}

bool holds_run(const fs::path& folder) {
  if (!fs::is_directory(folder)) return false;
  const fs::path spools = folder / spool::spools_folder;
  return !find_rank_files(folder).empty() || (fs::exists(spools) && !fs::is_empty(spools));
}

void require_free_folder(const fs::path& folder) try {
  if (folder.empty()) throw InputError{"--out is empty. Give a folder for the traces."};
  if (holds_run(folder)) {
    throw InputError{fmt::format(
        "{} already holds a run. Choose another --out, or remove that folder.", folder.string())};
  }
  fs::path existing = fs::absolute(folder);
  while (!fs::exists(existing)) existing = existing.parent_path();
  if (!fs::is_directory(existing) || ::access(existing.c_str(), W_OK) != 0) {
    throw InputError{fmt::format("{} is not a folder that you can write to. Choose another --out.",
                                 existing.string())};
  }
} catch (const fs::filesystem_error& error) {
  throw InputError{fmt::format("cannot use {}: {}. Choose another --out.", folder.string(),
                               error.code().message())};
}

}  // namespace fabscope::trace
