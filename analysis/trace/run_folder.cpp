#include "analysis/trace/run_folder.h"

#include <fmt/format.h>
#include <unistd.h>

#include "analysis/trace/rank_trace.h"
#include "analysis/trace/spool_folder.h"
#include "plugin/record/spool_format.h"
#include "workloads/input/input_error.h"

namespace fabscope::trace {

namespace fs = std::filesystem;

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
  const auto is_spool = [](const fs::path& entry) {
    return entry.filename() != spool::roll_folder;
  };
  // In this order, since a spool may become a trace meanwhile.
  std::error_code absent;
  return std::ranges::any_of(fs::directory_iterator{folder / spool::spools_folder, absent},
                             is_spool) ||
         !find_rank_files(folder).empty();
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
