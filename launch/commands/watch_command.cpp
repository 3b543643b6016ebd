#include <fmt/format.h>
#include <unistd.h>

#include <thread>

#include "analysis/render/whole_file.h"
#include "analysis/trace/run_folder.h"
#include "analysis/watch/watcher.h"
#include "launch/commands/commands.h"
#include "plugin/record/attempts.h"

namespace fabscope {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr Option<Seconds> window_length{
    "interval", "The length of a window, from 0.5s", {.fallback = "1s"}};
constexpr Option<Seconds> linger{
    "linger", "How long to wait for another attempt once the job has ended", {.fallback = "0"}};

/// `trace` may be about to make it.
void require_folder(const fs::path& folder) {
  for (int tries = 0; tries < 20 && !fs::exists(folder); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
  if (!fs::is_directory(folder) || fs::exists(folder / "suite.json")) trace::require_run(folder);
}

bool is_being_traced(const fs::path& folder) {
  const Descriptor file{::open(folder.c_str(), O_RDONLY | O_CLOEXEC)};
  return ::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

int watch_job(const Arguments& arguments) {
  const Options& own = arguments.own;
  const fs::path folder = arguments.subjects[0];
  const Seconds interval = own[window_length], patience = own[linger];
  if (interval < Seconds{0.5})
    own.reject(window_length, "the ranks report twice a second. Give 0.5s or more.");
  require_folder(folder);
  const std::string run = fs::canonical(folder).filename();
  const char* const clear = !arguments.json && ::isatty(STDOUT_FILENO) ? "\033[H\033[J" : "";
  watch::Watcher watcher{folder};
  for (auto last_running = Clock::now();;) {
    const auto began = Clock::now();
    const watch::Window window = watcher.look();
    if (const auto path = own.text("prometheus")) {
      WholeFile file{*path, watch::prometheus_signature, "--prometheus"};
      file.write(to_prometheus(window, run));
      file.finish();
    }
    fmt::print("{}{}", clear, arguments.json ? to_json(window) : to_text(window));
    std::fflush(stdout);
    const bool has_begun = trace::holds_run(spool::attempt_folder(folder, window.attempt));
    if (window.is_running || is_being_traced(folder) || (!has_begun && fs::exists(folder))) {
      last_running = began;
    } else if (began - last_running >= patience) {
      return 0;
    }
    std::this_thread::sleep_until(began + interval);
  }
}

}  // namespace

CommandSpec watch_command() {
  return {.name = "watch",
          .help = "Follow a running job: step time, BusBW, NIC load and hangs",
          .body = watch_job,
          .subjects = {{"DIR", "The --out folder of `trace`"}},
          .flags = {{{"prometheus", "FILE",
                      "Keep this text file for node_exporter, such as textfiles/job.prom"},
                     Flag{window_length},
                     Flag{linger}}}};
}

}  // namespace fabscope
