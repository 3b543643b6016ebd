#include "analysis/trace/seal.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <cerrno>
#include <cmath>

#include "analysis/trace/hdf5_file.h"
#include "analysis/trace/spool_reader.h"
#include "plugin/descriptor.h"
#include "workloads/input_error.h"

namespace fabscope::trace {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t batch_rows = 1 << 16;

/// Moves a time to rank 0's clock. The offset is taken to drift evenly between alignments.
class Alignment {
 public:
  explicit Alignment(std::vector<ClockRow> samples) : samples_{std::move(samples)} {}

  std::int64_t operator()(std::int64_t local_ns) const {
    if (local_ns == unknown || samples_.empty()) return local_ns;
    const auto next = std::ranges::upper_bound(samples_, local_ns, {}, &ClockRow::local_ns);
    if (next == samples_.begin()) return local_ns + next->offset_ns;
    const ClockRow& before = *std::prev(next);
    if (next == samples_.end()) return local_ns + before.offset_ns;
    const double share = static_cast<double>(local_ns - before.local_ns) /
                         static_cast<double>(next->local_ns - before.local_ns);
    return local_ns + before.offset_ns +
           std::llround(share * static_cast<double>(next->offset_ns - before.offset_ns));
  }

 private:
  std::vector<ClockRow> samples_;
};

/// The emulator enqueues far ahead, so its phases last from their first operation's start to their
/// last one's end. A phase with an operation that is unfinished, or may be lost, has no end.
void time_phases(RankTrace& trace) {
  std::vector<bool> timed(trace.phases.size());
  std::vector<bool> open(trace.phases.size());
  std::int32_t previous = unknown;
  bool after_gap = false;
  for (const OperationRow& operation : trace.operations) {
    const bool is_gap = operation.enqueued_ns == unknown;
    if (is_gap && previous != unknown) open[previous] = true;
    after_gap |= is_gap;
    if (operation.phase == unknown || operation.stream.empty()) continue;
    previous = operation.phase;
    if (std::exchange(after_gap, false) || operation.end_ns == unknown ||
        !operation.is_emulated()) {
      open[previous] = true;
      continue;
    }
    PhaseRow& phase = trace.phases[previous];
    if (phase.end_ns == unknown) open[previous] = true;
    const bool is_first = !timed[previous];
    timed[previous] = true;
    phase.start_ns = is_first ? operation.start_ns : std::min(phase.start_ns, operation.start_ns);
    phase.end_ns = is_first ? operation.end_ns : std::max(phase.end_ns, operation.end_ns);
  }
  for (std::size_t i = 0; i < open.size(); ++i) {
    if (open[i]) trace.phases[i].end_ns = unknown;
  }
}

class Sealer {
 public:
  Sealer(SpoolReader& spool, int rank, const fs::path& path)
      : spool_{spool},
        trace_{spool.trace},
        rank_{rank},
        recorded_rank_{static_cast<int>(trace_.integer("rank"))},
        align_{trace_.clock},
        file_{Hdf5File::create(path)} {}

  void write() {
    write_transfers();
    write_sums();
    time_phases(trace_);
    align(trace_.phases, &PhaseRow::start_ns, &PhaseRow::end_ns);
    align(trace_.operations, &OperationRow::enqueued_ns, &OperationRow::start_ns,
          &OperationRow::end_ns);
    align(trace_.connections, &ConnectionRow::opened_ns);
    file_.append(trace_.phases);
    file_.append(trace_.operations);
    file_.append(trace_.connections);
    file_.append(trace_.devices);
    file_.append(trace_.clock);
    file_.append(std::vector<CounterRow>{});

    auto& attributes = trace_.attributes;
    attributes["format_version"] = format_version;
    attributes["rank"] = std::int64_t{rank_};
    attributes["complete"] = std::int64_t{trace_.integer("complete") && spool_.lost_events == 0};
    attributes["lost_records"] = spool_.lost_events + spool_.lost_transfers;
    attributes["capped_transfers"] = spool_.capped_transfers;
    file_.write_attributes(attributes);
    file_.flush();
  }

 private:
  template <typename Row, typename... Members>
  void align(std::vector<Row>& rows, Members... times) const {
    for (Row& row : rows) ((row.*times = align_(row.*times)), ...);
  }

  [[nodiscard]] int origin_of(spool::Attribution whose) const {
    if (whose.operation() == unknown) return unknown;
    return whose.rank() == recorded_rank_ ? rank_ : whose.rank();
  }

  void write_transfers() {
    std::vector<TransferRow> batch;
    spool_.read_transfers([&](const spool::Transfer& transfer) {
      const spool::Attribution whose{transfer.attribution};
      const ConnectionRow& connection = trace_.connections[transfer.connection];
      const bool is_own =
          origin_of(whose) == rank_ && whose.operation() < std::ssize(trace_.operations);
      batch.push_back({.bytes = transfer.bytes,
                       .direction = connection.direction,
                       .peer = connection.peer,
                       .origin = origin_of(whose),
                       .operation = whose.operation(),
                       .phase = is_own ? trace_.operations[whose.operation()].phase : unknown,
                       .connection = static_cast<std::int32_t>(transfer.connection),
                       .device = connection.device,
                       .queue_pair = transfer.queue_pair,
                       .channel = whose.channel(),
                       .tag = transfer.tag,
                       .ready_ns = align_(transfer.ready_ns),
                       .posted_ns = align_(transfer.posted_ns),
                       .completed_ns = align_(transfer.completed_ns),
                       .nic_completed_ns = align_(transfer.nic_completed_ns)});
      if (batch.size() == batch_rows) file_.append(std::exchange(batch, {}));
    });
    file_.append(batch);
  }

  void write_sums() {
    std::vector<TotalRow> totals;
    for (const spool::Total& total : spool_.sums.totals()) {
      const spool::Attribution whose{total.attribution};
      totals.push_back(
          {origin_of(whose), whose.operation(), static_cast<std::int32_t>(total.connection),
           static_cast<std::int64_t>(total.transfers), static_cast<std::int64_t>(total.bytes),
           align_(total.first_posted_ns), align_(total.last_completed_ns)});
    }
    file_.append(totals);
    std::vector<HistogramRow> histograms;
    for (const spool::Bucket& bucket : spool_.sums.buckets()) {
      histograms.push_back({static_cast<std::int32_t>(bucket.connection),
                            std::int64_t{1} << std::min(bucket.bucket, 62U),
                            static_cast<std::int64_t>(bucket.transfers)});
    }
    file_.append(histograms);
  }

  SpoolReader& spool_;
  RankTrace& trace_;
  int rank_;
  int recorded_rank_;
  Alignment align_;
  Hdf5File file_;
};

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
  Sealer{reader, rank, partial}.write();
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
