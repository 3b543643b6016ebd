#include "launch/commands/suite/claim.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/file.h>

#include <thread>

#include "analysis/render/whole_file.h"
#include "launch/process/mpirun.h"
#include "workloads/input/json_text.h"
#include "workloads/input/text_file.h"

namespace fabscope::suite {

namespace fs = std::filesystem;

Claim::Claim(const fs::path& folder, const Json& settings) {
  const fs::path file = folder / "settings.json";
  if (!fs::exists(file)) {
    std::error_code error;
    fs::create_directories(folder, error);
    const auto is_left_by_a_kill = [](const fs::path& entry) {
      return entry.filename().string().starts_with(".settings.json.");
    };
    if (error || !std::ranges::all_of(fs::directory_iterator{folder}, is_left_by_a_kill)) {
      throw InputError{
          fmt::format("--out {}: {}. Give a new folder.", folder.string(),
                      error ? error.message() : "it holds something other than a suite")};
    }
    write_whole(file, json_document(Json{
                          {"started", fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)))},
                          {"settings", settings}}));
  }
  lock_ = Descriptor{::open(file.c_str(), O_RDWR | O_CLOEXEC)};
  if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError{fmt::format("--out {}: a suite is running there. Wait for it, or stop it.",
                                 folder.string())};
  }
  Json saved = Json::parse(read_text_file(file), nullptr, false);
  if (!saved.is_object() || !saved["started"].is_string() || !saved["settings"].is_object()) {
    throw InputError{fmt::format("{} is not a suite's. Give a new folder.", file.string())};
  }
  const Json own = Json::parse(json_document(settings));
  for (const auto& [key, value] : own.items()) {
    if (saved["settings"][key] == value) continue;
    throw InputError{
        fmt::format("--out {}: the suite there began with other settings ({}; see "
                    "settings.json). Give the same "
                    "to resume it, or a new folder.",
                    folder.string(), key)};
  }
  started = saved["started"];
  wait_for_orphans(folder);
}

/// Those of a suite that was killed are being stopped, and until then they write to its folder and
/// load the fabric.
void Claim::wait_for_orphans(const fs::path& folder) {
  inherited_lock_ = Descriptor{::open(folder.c_str(), O_RDONLY)};
  for (int tenths = 0; tenths < 300; ++tenths) {
    if (::flock(inherited_lock_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
    if (tenths == 0) fmt::print(stderr, "fabscope: waiting for the interrupted run to end\n");
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
  }
}

fs::path built_in(const std::string& file) {
  const fs::path path =
      sibling_program("fabscope").parent_path().parent_path() / "share/fabscope/suites" / file;
  if (fs::exists(path)) return fs::canonical(path);
  throw std::runtime_error{path.string() + " is missing. Install `share` beside `bin`."};
}

}  // namespace fabscope::suite
