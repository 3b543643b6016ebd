#include "analysis/importers/switches/telemetry.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "analysis/render/format.h"
#include "workloads/input/csv.h"
#include "workloads/input/decimal.h"
#include "workloads/input/text.h"
#include "workloads/input/text_file.h"
#include "workloads/input/timestamps.h"

namespace fabscope {
namespace {

constexpr std::size_t max_mib = 1024;
constexpr std::size_t no_column = SIZE_MAX;

/// Without a header, they are in this order.
struct Columns {
  std::size_t time = 0, switch_name = 1, port = 2, direction = 3, traffic_class = 4, counter = 5,
              value = 6, kind = no_column, peer = no_column;
  /// Without a column of counters' names, all headings: each other column of numbers is a counter.
  std::vector<std::string> wide{};
};

/// Empty unless the row is a header.
std::optional<Columns> header_of(const CsvReader& csv) {
  std::vector<std::string_view> missing;
  const auto optional = [&](std::initializer_list<std::string_view> names) {
    return csv.find(names).value_or(no_column);
  };
  const auto required = [&](std::initializer_list<std::string_view> names) {
    if (!csv.find(names)) missing.push_back(*names.begin());
    return optional(names);
  };
  Columns columns{required({"time", "timestamp", "ts", "datetime", "time_utc", "time_s", "time_ms",
                            "time_us", "time_ns", "timestamp_s", "timestamp_ms", "timestamp_us",
                            "timestamp_ns", "unix_time", "epoch", "date"}),
                  required({"switch", "switch_name", "device", "hostname", "source", "target",
                            "node", "host", "producer"}),
                  required({"port", "interface", "interface_name", "port_name", "ifname", "intf"}),
                  optional({"direction", "dir"}),
                  optional({"class", "traffic_class", "tc", "priority", "prio", "cos", "queue",
                            "queue_id", "queue_index", "qid", "pg"}),
                  required({"counter", "counter_name", "metric", "metric_name", "field", "name"}),
                  required({"value", "counter_value", "val"}),
                  optional({"kind", "metric_type"}),
                  optional({"peer", "neighbor", "neighbour", "remote_host"})};
  // pandas leaves the heading of its index empty.
  if (columns.time == no_column && csv.cell(0).empty() && columns.port != no_column) {
    columns.time = 0;
    std::erase(missing, "time");
  }
  // InfluxDB's column `name` is its table's.
  if (columns.value == no_column && columns.counter == optional({"name"}) &&
      missing.size() == 1U + (columns.counter == no_column)) {
    columns.wide = csv.cells();
    for (const std::size_t known :
         {columns.time, columns.switch_name, columns.port, columns.direction, columns.traffic_class,
          columns.kind, columns.peer}) {
      if (known != no_column) columns.wide[known].clear();
    }
    return columns;
  }
  if (missing.empty()) return columns;
  if (missing.size() > 2) return std::nullopt;
  csv.reject(
      fmt::format("the header has no column '{}'. Name the columns time, switch, port, direction, "
                  "class, counter and value, with a row for each sample of each counter.",
                  fmt::join(missing, "' or '")));
}

bool is_blank(std::string_view cell) {
  const std::string word = folded(cell);
  return std::ranges::count(std::initializer_list<std::string_view>{"", "-", "--", "n/a", "na",
                                                                    "#n/a", "nan", "null", "none"},
                            word) > 0;
}

std::string text_of(std::string_view cell) { return std::string{is_blank(cell) ? "" : cell}; }

/// pandas writes a column of whole numbers with gaps as 3.0.
std::string class_of(std::string_view cell) {
  return text_of(cell.substr(0, cell.size() - (cell.ends_with(".0") ? 2 : 0)));
}

std::string direction_of(const CsvReader& csv, std::size_t column) {
  const std::string word = folded(csv.cell(column));
  const std::string_view direction = direction_named(word);
  if (direction.empty() && !is_blank(word) && word != "both" && word != "all") {
    csv.reject(fmt::format("the direction '{:.60}' is not rx or tx. Correct it, or leave it empty.",
                           csv.cell(column)));
  }
  return std::string{direction};
}

std::optional<CounterKind> kind_of(const CsvReader& csv, std::size_t column) {
  const std::string word = folded(csv.cell(column));
  if (word == "counter" || word == "cumulative") return CounterKind::cumulative;
  if (word == "gauge") return CounterKind::gauge;
  if (word == "delta") return CounterKind::delta;
  if (is_blank(word) || word == "untyped") return std::nullopt;
  csv.reject(fmt::format("the kind '{:.60}' is not counter, gauge or delta. Correct it.", word));
}

class Reader {
 public:
  Reader(Seconds ahead, DateOrder order) : ahead_ns_{to_ns(ahead)}, order_{order} {}

  void read(const std::string& path) {
    CsvReader csv{path, read_text_file(path, max_mib)};
    std::optional<Columns> columns;
    const std::int64_t before = samples_;
    while (csv.next()) {
      const auto time = parse_timestamp(csv.cell(columns ? columns->time : 0), order_);
      if (time && !columns && csv.cells().size() == Columns{}.value + 1) columns.emplace();
      if (time && columns) {
        add_row(csv, *columns, *time);
      } else if (const auto header = header_of(csv)) {
        columns = header;  // Joined files repeat it.
      } else if (columns && csv.cell(columns->wide.empty() ? columns->value : columns->time)
                                    .find_first_of("0123456789") != path.npos) {
        csv.reject(
            fmt::format("'{:.60}' is not a time. Write Unix time in s, ms, us or ns, or ISO 8601 "
                        "with the year first and a zone, like 2025-03-01T12:00:00.5+01:00. If its "
                        "day and month could be swapped, give --date-order.",
                        csv.cell(columns->time)));
      } else if (columns) {
        ++unusable_;
      }
    }
    if (samples_ > before) return;
    throw InputError{fmt::format(
        "{} holds no switch counters. It needs the header time,switch,port,direction,class,"
        "counter,value and a row for each sample.",
        path)};
  }

  SwitchTelemetry finish() {
    for (auto& [key, series] : telemetry_.series) put_in_order(key, series.samples);
    choose_kinds();
    auto& notes = telemetry_.notes;
    if (lacks_zone_ && ahead_ns_ == 0) {
      notes.emplace_back(
          "The switch counters' times have no zone, and were taken as UTC. If they are local, give "
          "the zone as in --switch-clock-offset=-5h.");
    }
    if (unusable_ > 0) {
      notes.push_back(fmt::format("The switch counters have {} without a value, left out here.",
                                  counted(unusable_, "row")));
    }
    return std::move(telemetry_);
  }

 private:
  void add_row(const CsvReader& csv, const Columns& columns, Timestamp time) {
    for (std::size_t column = 0; column < columns.wide.size(); ++column) {
      const std::string_view cell = csv.cell(column);
      const bool is_number = cell.find_first_of("0123456789") != cell.npos &&
                             cell.find_first_not_of("0123456789+-.,eE' ") == cell.npos;
      if (is_number && !columns.wide[column].empty())
        add(csv, columns, time, columns.wide[column], column);
    }
    if (!columns.wide.empty()) return;
    if (is_blank(csv.cell(columns.value))) {
      ++unusable_;
    } else {
      add(csv, columns, time, csv.cell(columns.counter), columns.value);
    }
  }

  void add(const CsvReader& csv, const Columns& columns, Timestamp time, std::string_view counter,
           std::size_t column) {
    SwitchSeries key{std::string{csv.cell(columns.switch_name)}, text_of(csv.cell(columns.port)),
                     direction_of(csv, columns.direction),
                     class_of(csv.cell(columns.traffic_class)), std::string{counter}};
    if (key.switch_name.empty() || key.counter.empty()) {
      csv.reject("the row names no switch or no counter. Fill that in, or remove the row.");
    }
    const CounterName& name = name_of(key.counter);
    if (key.direction.empty()) key.direction = name.direction;
    SampledSeries& series = telemetry_.series[std::move(key)];
    const bool is_count =
        name.kind == CounterKind::cumulative && name.quantity != SwitchQuantity::pause_time;
    if (name.kind != CounterKind::gauge && name.kind != CounterKind::delta &&
        is_rounded(csv.cell(column))) {
      csv.reject(
          fmt::format("a spreadsheet has rounded the count '{:.60}', so its rise is lost. Give the "
                      "switch's own "
                      "export, or format the column as a number before saving.",
                      csv.cell(column)));
    }
    series.samples.push_back({time.unix_ns - ahead_ns_, csv.real(column, "the value", is_count)});
    if (series.peer.empty()) series.peer = text_of(csv.cell(columns.peer));
    if (!series.kind) series.kind = kind_of(csv, columns.kind);
    lacks_zone_ |= time.lacks_zone;
    ++samples_;
  }

  const CounterName& name_of(const std::string& counter) {
    const auto [entry, is_new] = names_.try_emplace(counter);
    if (is_new) entry->second = interpret_counter_name(counter);
    return entry->second;
  }

  static void put_in_order(const SwitchSeries& key, std::vector<SwitchSample>& samples) {
    std::ranges::sort(samples, {}, &SwitchSample::unix_ns);
    const auto repeats = [&](const SwitchSample& a, const SwitchSample& b) {
      if (a.unix_ns != b.unix_ns || a.value == b.value) return a.unix_ns == b.unix_ns;
      throw InputError{fmt::format(
          "the switch counter {} of {} port {} has two values at Unix time {}. Export the times "
          "with all their digits, and give each direction and class its own rows.",
          key.counter, key.switch_name, key.port, from_ns(a.unix_ns).count())};
    };
    samples.erase(std::unique(samples.begin(), samples.end(), repeats), samples.end());
  }

  struct Moves {
    std::int64_t changes = 0, falls = 0, max_falls = 0;
    bool has_negative = false;
  };

  [[nodiscard]] std::map<std::string, Moves> moves_by_name() const {
    std::map<std::string, Moves> all;
    for (const auto& [key, series] : telemetry_.series) {
      Moves& moves = all[key.counter];
      const std::int64_t falls_before = moves.falls;
      long double last = series.samples.front().value;
      for (const SwitchSample& sample : series.samples) {
        moves.has_negative |= sample.value < 0;
        moves.changes += sample.value != last;
        moves.falls += sample.value < std::exchange(last, sample.value);
      }
      moves.max_falls = std::max(moves.max_falls, moves.falls - falls_before);
    }
    return all;
  }

  /// By the name, unless the values contradict it: a cumulative counter is seldom reset.
  void choose_kinds() {
    const auto moves = moves_by_name();
    std::array<std::set<std::string>, 2> guessed;
    for (auto& [key, series] : telemetry_.series) {
      const CounterName& name = name_of(key.counter);
      series.quantity = name.quantity;
      if (series.kind) continue;
      const Moves& seen = moves.at(key.counter);
      const bool is_gauge =
          seen.has_negative || (name.kind ? seen.max_falls > 2 && 5 * seen.falls > seen.changes
                                          : 10 * seen.falls >= seen.changes);
      series.kind = name.kind;
      if (name.kind && !(name.kind == CounterKind::cumulative && is_gauge)) continue;
      series.kind = is_gauge ? CounterKind::gauge : CounterKind::cumulative;
      guessed[is_gauge].insert(key.counter);
    }
    for (const bool is_gauge : {false, true}) {
      if (guessed[is_gauge].empty()) continue;
      telemetry_.notes.push_back(fmt::format(
          "From how their values move, these switch counters were taken as {}: {}. A column `kind` "
          "with counter, gauge or delta overrides that.",
          is_gauge ? "gauges" : "cumulative", fmt::join(guessed[is_gauge], ", ")));
    }
  }

  std::int64_t ahead_ns_;
  DateOrder order_;
  SwitchTelemetry telemetry_;
  std::map<std::string, CounterName> names_;
  std::int64_t samples_ = 0;
  std::int64_t unusable_ = 0;
  bool lacks_zone_ = false;
};

}  // namespace

Seconds parse_clock_offset(std::string_view text) {
  const bool is_negative = text.starts_with('-');
  return (is_negative ? -1 : 1) * parse_time(text.substr(is_negative || text.starts_with('+')));
}

SwitchTelemetry read_switch_telemetry(const std::vector<std::string>& paths, Seconds ahead,
                                      DateOrder order) {
  Reader reader{ahead, order};
  for (const std::string& path : paths) reader.read(path);
  return reader.finish();
}

}  // namespace fabscope
