#include "analysis/trace/run_folder.h"

#include <fmt/format.h>
#include <unistd.h>

#include "analysis/trace/rank_trace.h"
#include "analysis/trace/spool_folder.h"
#include "plugin/record/spool_format.h"
#include "workloads/input/input_error.h"

namespace fabscope::trace {
namespace {

namespace fs = std::filesystem;

bool is_running(const fs::path& spool) try {
  // One that is still empty is about to be locked.
  return SpoolLock{spool}.state() != SpoolLock::held || is_beating_elsewhere(spool) ||
         fs::is_empty(spool / spool::events_file);
} catch (const std::system_error&) {
  return false;
}

}  // namespace

void require_run(const fs::path& folder) {
  if (holds_run(folder)) return;
  const auto refusal = [&](const char* what, const char* fix = "Give the --out folder of a run") {
    return InputError{fmt::format("{} {}. {}.", folder.string(), what, fix)};
  };
  if (!fs::is_directory(folder))
    throw refusal(fs::exists(folder) ? "is not a folder" : "does not exist");
  if (fs::exists(folder / "suite.json"))
    throw refusal("holds a suite", "Give one of its runs, TEST/ROW, or use `fabscope report`");
  if (fs::exists(folder / "screen.json"))
    throw refusal("holds a screen, which keeps no traces", "Its results are in screen.json");
  throw refusal("holds no trace (rank-NNNNN.h5)");
}

bool holds_run(const fs::path& folder) {
  if (!fs::is_directory(folder)) return false;
  const fs::path spools = folder / spool::spools_folder;
  return !find_rank_files(folder).empty() || (fs::exists(spools) && !fs::is_empty(spools));
}

void require_free_folder(const fs::path& folder, bool may_join) try {
  if (folder.empty()) throw InputError{"--out is empty. Give a folder for the traces."};
  const auto is_joinable = [&] {
    const std::set<fs::path> spools = find_spools(folder);
    return find_rank_files(folder).empty() &&
           (spools.empty() || std::ranges::any_of(spools, is_running));
  };
  if (holds_run(folder) && !(may_join && is_joinable())) {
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
