#include <fmt/format.h>

#include <algorithm>

#include "analysis/render/export/csv_text.h"
#include "analysis/render/export/export.h"
#include "analysis/render/json.h"
#include "analysis/render/json_values.h"
#include "analysis/render/whole_file.h"
#include "workloads/input/input_error.h"

namespace fabscope::exports {
namespace {

/// `span` is on the trace's clock.
template <typename Row>
bool is_within(const Row& row, TimeSpan span, std::int64_t unix_offset_ns) {
  if constexpr (requires { row.start_unix_ns; } && !std::is_same_v<Row, trace::DetailRow>)
    return touches(span, row.start_unix_ns - unix_offset_ns, row.end_unix_ns - 1 - unix_offset_ns);
  else if constexpr (requires { row.enqueued_ns; })
    return touches(span, row.start_ns == trace::unknown ? row.enqueued_ns : row.start_ns,
                   row.end_ns);
  else if constexpr (requires { row.start_ns; })
    return touches(span, row.start_ns, row.end_ns == trace::unknown ? open_end_ns : row.end_ns);
  else if constexpr (requires { row.ready_ns; })
    return touches(span, row.ready_ns, row.completed_ns);
  else if constexpr (requires { row.completed_ns; })
    return touches(span, row.completed_ns, row.completed_ns);
  else if constexpr (requires { row.last_completed_ns; })
    return touches(span, row.first_posted_ns, row.last_completed_ns);
  else if constexpr (requires { row.time_ns; })
    return touches(span, row.time_ns, row.time_ns);
  else
    return true;
}

/// One table of all ranks.
template <typename Row>
class TableFile {
 public:
  explicit TableFile(const std::filesystem::path& folder)
      : file_{folder / fmt::format("{}.csv", Row::table), "rank,"} {
    std::string names = "rank,row";
    Row::columns([&](const char* column, auto) { names += fmt::format(",{}", column); });
    file_.write(names + "\n");
  }

  void add(int rank, const trace::Hdf5File& trace, TimeSpan span, std::int64_t unix_offset_ns) {
    std::string line;
    std::int64_t number = 0;
    trace.visit<Row>([&](const Row& row) {
      if (!is_within(row, span, unix_offset_ns)) return void(++number);
      line.clear();
      fmt::format_to(std::back_inserter(line), "{},{}", rank, number++);
      Row::columns([&]<typename T>(std::string_view column, T Row::*member) {
        line += ',';
        if constexpr (std::is_same_v<T, trace::Text>) {
          append_text(line, row.*member);
        } else if (row.*member != static_cast<T>(trace::unknown) || column == "offset_ns") {
          line += fmt::format_int{row.*member}.c_str();
        }
      });
      file_.write(line += '\n');
    });
  }

  void finish() { file_.finish(); }

 private:
  WholeFile file_;
};

template <typename... Rows>
struct TableFiles : TableFile<Rows>... {
  explicit TableFiles(const std::filesystem::path& folder) : TableFile<Rows>{folder}... {}

  void add(const auto&... source) { (TableFile<Rows>::add(source...), ...); }
  void finish() { (TableFile<Rows>::finish(), ...); }
};

using FlatRow = std::vector<std::pair<std::string, Json>>;

/// An object's members get columns like "time_s.p99". A list stays JSON.
void flatten(FlatRow& row, const std::string& prefix, const Json& object) {
  for (const auto& [key, value] : object.items()) {
    if (value.is_object()) {
      flatten(row, prefix + key + ".", value);
    } else {
      row.emplace_back(prefix + key, value);
    }
  }
}

void write_results(const std::filesystem::path& path, const Json& objects, const Json& backend) {
  std::vector<std::string> columns;
  std::vector<FlatRow> rows;
  for (const Json& object : objects) {
    FlatRow& row = rows.emplace_back(FlatRow{{"backend", backend}});
    flatten(row, "", object);
    for (const auto& cell : row) {
      if (std::ranges::count(columns, cell.first) == 0) columns.push_back(cell.first);
    }
  }
  WholeFile file{path, "\"backend\","};
  std::string line;
  for (const std::string& column : columns) append_text(line += line.empty() ? "" : ",", column);
  file.write(line + "\n");
  for (const FlatRow& row : rows) {
    line.clear();
    for (const std::string& column : columns) {
      const auto cell = std::ranges::find(row, column, &FlatRow::value_type::first);
      const Json value = cell == row.end() ? Json{} : cell->second;
      if (value.is_string() || value.is_array()) {
        append_text(line, value.is_string() ? value.get<std::string>() : value.dump());
      } else if (!value.is_null()) {
        line += value.dump();
      }
      line += &column == &columns.back() ? '\n' : ',';
    }
    file.write(line);
  }
  file.finish();
}

}  // namespace

void write_csv(Traces& traces, const std::function<Report()>& analyze,
               const std::filesystem::path& out) {
  if (std::filesystem::exists(out) && !(is_directory(out) && is_empty(out))) {
    throw InputError{fmt::format("{} is there already. Give --out a new folder.", out.string())};
  }
  const Json report = Json::parse(to_json(analyze()));
  std::error_code error;
  if (std::filesystem::create_directories(out, error); error) {
    throw InputError{fmt::format("cannot create {}: {}. Give --out another folder.", out.string(),
                                 error.message())};
  }
  using namespace trace;
  std::optional<
      TableFiles<PhaseRow, OperationRow, MarkRow, TransferRow, ShareRow, TotalRow, HistogramRow,
                 ConnectionRow, QueuePairRow, DeviceRow, CounterRow, CounterDeltaRow, ClockRow>>
      files;
  std::optional<TableFiles<OperationWindowRow, ConnectionWindowRow, CounterWindowRow, CallCountRow,
                           DetailRow>>
      windows;
  traces.visit([&](int rank, const RankTrace& trace, const Hdf5File& file, TimeSpan span) {
    if (!files) files.emplace(out);
    files->add(rank, file, span, trace.unix_offset_ns());
    if (trace.integer("windows") <= 0) return;
    if (!windows) windows.emplace(out);
    windows->add(rank, file, span, trace.unix_offset_ns());
  });
  if (files) files->finish();
  if (windows) windows->finish();
  for (const auto& [key, value] : report.items()) {
    const Json objects = key == "job" ? Json::array({value}) : value;
    if (objects.is_array() && !objects.empty() && objects.front().is_object())
      write_results(out / ("result-" + key + ".csv"), objects, report["setup"]["backend"]);
  }
}

}  // namespace fabscope::exports
