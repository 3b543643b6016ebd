#include "analysis/trace/rank_trace.h"

#include <fmt/format.h>

#include <charconv>

#include "analysis/trace/hdf5_file.h"
#include "plugin/record/spool_format.h"

namespace fabscope::trace {
namespace {

constexpr std::string_view file_prefix = "rank-";
/// As many as a transfer's attribution can name.
constexpr std::int64_t max_traced_ranks = 1 << 20;

/// The analysis follows these indices, so a damaged file must not get past here.
void check_references(const RankTrace& trace) {
  const auto check = [](std::int64_t index, std::int64_t size, const char* column) {
    if (index >= unknown && index < size) return;
    throw std::runtime_error{fmt::format("{} holds {}, which is out of range", column, index)};
  };
  check(trace.integer("ranks"), max_traced_ranks + 1, "ranks");
  for (std::int64_t row = 0; const OperationRow& operation : trace.operations) {
    check(operation.phase, std::ssize(trace.phases), "operations/phase");
    check(operation.after, row++, "operations/after");
  }
  for (const MarkRow& mark : trace.marks) {
    check(mark.phase, std::ssize(trace.phases), "marks/phase");
    check(mark.operation, std::ssize(trace.operations), "marks/operation");
  }
  for (const TotalRow& total : trace.totals) {
    check(total.connection, std::ssize(trace.connections), "totals/connection");
  }
  for (const ConnectionRow& connection : trace.connections) {
    check(connection.device, std::ssize(trace.devices), "connections/device");
    check(connection.peer, max_traced_ranks, "connections/peer");
  }
  for (const CounterDeltaRow& delta : trace.counter_deltas) {
    check(delta.phase, std::ssize(trace.phases), "counter_deltas/phase");
  }
}

std::runtime_error unreadable(const std::filesystem::path& path, const std::runtime_error& error) {
  return std::runtime_error{fmt::format("cannot read {}: {}.", path.string(), error.what())};
}

}  // namespace

std::string RankTrace::text(const std::string& key) const {
  const auto found = attributes.find(key);
  const auto* text = found == attributes.end() ? nullptr : std::get_if<std::string>(&found->second);
  return text ? *text : "";
}

std::optional<double> RankTrace::number(const std::string& key) const {
  const auto found = attributes.find(key);
  if (found == attributes.end()) return std::nullopt;
  if (const auto* real = std::get_if<double>(&found->second)) return *real;
  if (const auto* whole = std::get_if<std::int64_t>(&found->second)) {
    return static_cast<double>(*whole);
  }
  return std::nullopt;
}

std::int64_t RankTrace::integer(const std::string& key, std::int64_t fallback) const {
  const auto found = attributes.find(key);
  const auto* whole =
      found == attributes.end() ? nullptr : std::get_if<std::int64_t>(&found->second);
  return whole ? *whole : fallback;
}

std::int64_t RankTrace::last_seen_ns() const {
  // Without a status file it shows only by its counters, or by still being read.
  std::int64_t seen_ns = clock.empty() ? integer("as_of_ns", unknown) : unknown;
  for (const CounterRow& row : counters) seen_ns = std::max(seen_ns, row.time_ns);
  return std::min(integer("last_seen_ns", seen_ns), integer("as_of_ns", INT64_MAX));
}

StampSources& StampSources::add(const std::vector<ConnectionRow>& connections) {
  for (const ConnectionRow& connection : connections) {
    const Text source = connection.timestamps;
    (source == "hardware" ? hardware : source == "kernel" ? kernel : polling) = true;
  }
  return *this;
}

std::string StampSources::name() const {
  if (!hardware) return "software";
  return kernel || polling ? "mixed" : "hardware";
}

RankTrace read_rank_trace(const std::filesystem::path& path, bool with_operations) {
  return read_rank_trace(path, [&](const Hdf5File& file, RankTrace& trace) {
    read_detail(file, trace, with_operations);
    if (with_operations) trace.read_transfers = single_transfers_of(path, trace);
  });
}

RankTrace read_rank_trace(const std::filesystem::path& path,
                          const std::function<void(const Hdf5File&, RankTrace&)>& read_rest) try {
  Hdf5File file = Hdf5File::open(path);
  RankTrace trace;
  trace.attributes = file.read_attributes();
  const std::int64_t version = trace.integer("format_version");
  if (version < 1) throw std::runtime_error{"it is not a fabscope trace"};
  if (version > format_version) {
    throw std::runtime_error{
        fmt::format("it has format version {}, and this release reads up to {}; upgrade fabscope",
                    version, format_version)};
  }
  if (trace.may_lack_tables()) file.allow_absences();
  trace.connections = file.read<ConnectionRow>(trace.pool);
  trace.devices = file.read<DeviceRow>(trace.pool);
  trace.clock = file.read<ClockRow>(trace.pool);
  if (trace.integer("windows") > 0) trace.detail = file.read<DetailRow>(trace.pool);
  read_rest(file, trace);
  check_references(trace);
  return trace;
} catch (const std::runtime_error& error) {
  throw unreadable(path, error);
}

void read_detail(const Hdf5File& file, RankTrace& trace, bool with_operations) {
  trace.phases = file.read<PhaseRow>(trace.pool);
  trace.totals = file.read<TotalRow>(trace.pool);
  if (!with_operations) return;
  trace.queue_pairs = file.read<QueuePairRow>(trace.pool);
  trace.operations = file.read<OperationRow>(trace.pool);
  trace.marks = file.read<MarkRow>(trace.pool);
  trace.counters = file.read<CounterRow>(trace.pool);
  trace.counter_deltas = file.read<CounterDeltaRow>(trace.pool);
}

void read_windows(const std::filesystem::path& path, RankTrace& trace) try {
  if (trace.integer("windows") <= 0) return;
  const Hdf5File file = Hdf5File::open(path);
  trace.operation_windows = file.read<OperationWindowRow>(trace.pool);
  trace.connection_windows = file.read<ConnectionWindowRow>(trace.pool);
  trace.counter_windows = file.read<CounterWindowRow>(trace.pool);
  for (const ConnectionWindowRow& row : trace.connection_windows) {
    if (row.connection < 0 || row.connection >= std::ssize(trace.connections))
      throw std::runtime_error{"connection_windows/connection is out of range"};
  }
} catch (const std::runtime_error& error) {
  throw unreadable(path, error);
}

std::vector<TimeSpan> kept_spans(const RankTrace& trace, Text of) {
  std::vector<TimeSpan> spans;
  for (const DetailRow& row : trace.detail) {
    if (row.of != of) continue;
    spans.push_back({std::max<std::int64_t>(row.start_unix_ns, 0),
                     row.end_unix_ns == unknown ? open_end_ns : row.end_unix_ns});
  }
  if (trace.integer("windows") <= 0) spans.push_back({0, open_end_ns});
  return spans;
}

ReadTransfers single_transfers_of(const std::filesystem::path& path, const RankTrace& trace,
                                  std::span<const std::string_view> skipped, TimeSpan span) {
  const bool may_lack_tables = trace.may_lack_tables();
  return [=](const auto& on_transfer, const auto& on_share) {
    try {
      Hdf5File file = Hdf5File::open(path);
      if (may_lack_tables) file.allow_absences();
      // Those in flight come last.
      const auto rows_of = [&]<typename Row>(const std::function<void(const Row&)>& /*visit*/) {
        if (span.start_ns == 0 && span.end_ns >= open_end_ns) return Hdf5File::all_rows;
        const Hdf5File::Rows rows = file.rows_within<Row>("completed_ns", span);
        return span.end_ns >= open_end_ns ? Hdf5File::Rows{rows.first, SIZE_MAX} : rows;
      };
      file.visit(on_transfer, skipped, rows_of(on_transfer));
      file.visit(on_share, {}, rows_of(on_share));
    } catch (const std::runtime_error& error) {
      throw unreadable(path, error);
    }
  };
}

std::string rank_file_name(int rank) { return fmt::format(spool::rank_file_format, rank); }

std::map<int, std::filesystem::path> find_rank_files(const std::filesystem::path& folder) {
  std::map<int, std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator{folder}) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(file_prefix)) continue;
    int rank = unknown;
    std::from_chars(name.data() + file_prefix.size(), name.data() + name.size(), rank);
    if (rank >= 0 && name == rank_file_name(rank)) files.emplace(rank, entry.path());
  }
  return files;
}

}  // namespace fabscope::trace
