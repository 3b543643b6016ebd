#include "analysis/trace/rank_trace.h"

#include <fmt/format.h>

#include <charconv>

#include "analysis/trace/hdf5_file.h"

namespace fabscope::trace {
namespace {

constexpr std::string_view file_prefix = "rank-";

/// The analysis follows these indices, so a damaged file must not get past here.
void check_references(const RankTrace& trace) {
  const auto check = [](std::int64_t index, std::int64_t size, const char* column) {
    if (index >= unknown && index < size) return;
    throw std::runtime_error{fmt::format("{} holds {}, which is no row", column, index)};
  };
  for (std::int64_t row = 0; const OperationRow& operation : trace.operations) {
    check(operation.phase, std::ssize(trace.phases), "operations/phase");
    check(operation.after, row++, "operations/after");
  }
  for (const TotalRow& total : trace.totals) {
    check(total.connection, std::ssize(trace.connections), "totals/connection");
  }
  for (const ConnectionRow& connection : trace.connections) {
    check(connection.device, std::ssize(trace.devices), "connections/device");
  }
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

RankTrace read_rank_trace(const std::filesystem::path& path, bool with_operations) try {
  const Hdf5File file = Hdf5File::open(path);
  RankTrace trace;
  trace.attributes = file.read_attributes();
  const std::int64_t version = trace.integer("format_version");
  if (version < 1) throw std::runtime_error{"it is not a fabscope trace"};
  if (version > format_version) {
    throw std::runtime_error{
        fmt::format("it has format version {}, and this release reads up to {}; upgrade fabscope",
                    version, format_version)};
  }
  trace.phases = file.read<PhaseRow>(trace.pool);
  if (with_operations) trace.operations = file.read<OperationRow>(trace.pool);
  trace.totals = file.read<TotalRow>(trace.pool);
  trace.connections = file.read<ConnectionRow>(trace.pool);
  trace.devices = file.read<DeviceRow>(trace.pool);
  trace.clock = file.read<ClockRow>(trace.pool);
  check_references(trace);
  return trace;
} catch (const std::runtime_error& error) {
  throw std::runtime_error{fmt::format("cannot read {}: {}.", path.string(), error.what())};
}

std::string rank_file_name(int rank) { return fmt::format("{}{:05}.h5", file_prefix, rank); }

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
