#include "analysis/trace/seal.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <sys/file.h>
#include <sys/time.h>

#include <cerrno>
#include <csignal>
#include <thread>

#include "analysis/trace/spool_folder.h"
#include "analysis/trace/spool_reader.h"
#include "analysis/trace/workers.h"
#include "plugin/os/clock.h"
#include "plugin/os/descriptor.h"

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

void name_peers(SpoolReader& reader, Rolls& rolls) {
  for (const auto& [connection, entry] : reader.unnamed_peers) {
    reader.trace.connections[connection].peer = rolls.rank_of(entry);
  }
}

/// Several processes may write there.
fs::path partial_in(const fs::path& folder) {
  return folder / fmt::format("sealing-{}.h5", ::getpid());
}

/// Leaves no part of a file behind.
void write_whole(SpoolReader& reader, int rank, const fs::path& partial,
                 const fs::path& folder) try {
  write_trace(reader, rank, partial);
  if (const Descriptor file{::open(partial.c_str(), O_RDONLY | O_CLOEXEC)}; ::fsync(file.get())) {
    throw std::system_error{errno, std::generic_category()};
  }
  fs::rename(partial, folder / rank_file_name(rank));
} catch (...) {
  std::error_code ignored;
  fs::remove(partial, ignored);
  throw;
}

/// For a spool whose own disk is full, or may only be read. Returns whether it worked.
bool seal_a_copy(const fs::path& spool, Rolls& rolls, int rank, const fs::path& folder) try {
  SpoolReader reader{spool};
  name_peers(reader, rolls);
  if (reader.trace.integer("rank") < 0) return false;
  write_whole(reader, rank, partial_in(folder), folder);
  return true;
} catch (const std::runtime_error&) {
  return false;
}

bool seal(const fs::path& spool, Rolls& rolls, bool job_has_ended, const fs::path& spare = {}) try {
  const SpoolLock lock{spool};
  if (lock.state() == SpoolLock::busy) return false;

  SpoolReader reader{spool};
  const bool was_closed = reader.trace.integer("complete");
  if (!was_closed && !job_has_ended && is_beating_elsewhere(spool)) return false;
  const fs::path folder = spool.parent_path().parent_path();
  const Descriptor roll{::open(spool.parent_path().c_str(), O_RDONLY | O_CLOEXEC)};
  if (reader.trace.integer("rank") < 0) ::flock(roll.get(), LOCK_EX);  // Until it has taken one.
  const int rank = choose_rank(reader.trace, folder);
  name_peers(reader, rolls);
  try {
    write_whole(reader, rank, spool / "sealing.h5", folder);
  } catch (const std::runtime_error& error) {
    const bool is_copied = !spare.empty() && seal_a_copy(spool, rolls, rank, spare);
    if (is_copied && ::access(spool.c_str(), W_OK) != 0) return true;
    throw std::runtime_error{
        fmt::format("{}. {}", error.what(),
                    is_copied ? "Its records are all in this analysis, and the spool is kept"
                              : "The spool is kept, and `fabscope analyze` tries again")};
  }
  // Where the file system has no locks, a spool that was not closed may still be growing.
  if (lock.state() == SpoolLock::held || was_closed) remove_spool(spool);
  return true;
} catch (const std::exception& error) {
  throw std::runtime_error{fmt::format("cannot seal {}: {}.", spool.string(), error.what())};
}

void take_snapshot(const fs::path& spool, Rolls& rolls, std::int64_t as_of_unix_ns,
                   const fs::path& folder, int tries = 4) try {
  SpoolReader reader{spool, true};
  const auto rank = static_cast<int>(reader.trace.integer("rank"));
  if (rank < 0) throw std::runtime_error{"its process has not used NCCL yet"};
  reader.trace.attributes["as_of_ns"] = as_of_unix_ns - reader.trace.integer("clock_zero_unix_ns");
  name_peers(reader, rolls);
  write_whole(reader, rank, partial_in(folder), folder);
} catch (const std::exception& error) {
  if (tries > 1 && dynamic_cast<const Overtaken*>(&error))
    return take_snapshot(spool, rolls, as_of_unix_ns, folder, tries - 1);
  throw std::runtime_error{fmt::format("cannot read {}: {}.", spool.string(), error.what())};
}

/// Returns false if that has passed.
bool end_process_at(std::chrono::steady_clock::time_point deadline) {
  const auto left =
      std::chrono::ceil<std::chrono::microseconds>(deadline - std::chrono::steady_clock::now())
          .count();
  const itimerval timer{.it_value = {left / 1'000'000, left % 1'000'000}};
  sigset_t alarm;
  sigemptyset(&alarm);
  sigaddset(&alarm, SIGALRM);
  ::sigprocmask(SIG_UNBLOCK, &alarm, nullptr);
  std::signal(SIGALRM, SIG_DFL);
  return left > 0 && ::setitimer(ITIMER_REAL, &timer, nullptr) == 0;
}

}  // namespace

bool seal(const fs::path& spool) {
  Rolls rolls{spool.parent_path().parent_path()};
  return seal(spool, rolls, true);
}

std::vector<std::string> seal_all(const fs::path& folder, Spools which, const fs::path& snapshots,
                                  Deadline deadline) {
  // All that happened before this has been drained, on every rank.
  const std::int64_t as_of_unix_ns = unix_ns() - 200'000'000;
  Rolls rolls{folder};
  std::vector<fs::path> spools;
  std::ranges::copy_if(find_spools(folder), std::back_inserter(spools), [&](const fs::path& spool) {
    return which != Spools::of_this_host || spool::is_from_this_host(spool);
  });
  reading::LocalWorkers workers{[&](std::string_view spool) -> std::string {
    if (deadline && !end_process_at(*deadline)) return "";
    try {
      if (seal(spool, rolls, which == Spools::of_an_ended_job, snapshots)) return "";
      if (snapshots.empty()) return fmt::format("{} is still being written.", spool);
      take_snapshot(spool, rolls, as_of_unix_ns, snapshots);
      return "";
    } catch (const std::runtime_error& error) {
      return error.what();
    }
  }};
  std::vector<std::string> problems;
  workers.spread(
      spools.size(), [&](std::size_t i) { return spools[i].string(); },
      [&](std::size_t i, const std::optional<std::string>& answer) {
        // Another sealer may just have finished it.
        if (answer == "" || !fs::exists(spools[i] / spool::events_file)) return;
        if (answer) return problems.push_back(*answer);
        if (deadline && std::chrono::steady_clock::now() >= *deadline) return;
        problems.push_back(fmt::format(
            "cannot seal {}: the process that read it died, so it is damaged, or memory ran out.",
            spools[i].string()));
      });
  return problems;
}

std::vector<std::string> seal_when_released(const fs::path& folder, Spools which,
                                            Deadline deadline) {
  for (int attempt = 0;; ++attempt) {
    std::vector<std::string> problems = seal_all(folder, which, {}, deadline);
    if (problems.empty() || attempt == 20) return problems;
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
  }
}

std::map<int, fs::path> files_of_run(const fs::path& folder, const fs::path& snapshots) {
  std::map<int, fs::path> files = find_rank_files(folder);
  if (!snapshots.empty()) files.merge(find_rank_files(snapshots));
  return files;
}

}  // namespace fabscope::trace
