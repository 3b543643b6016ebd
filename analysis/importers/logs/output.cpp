#include <fmt/format.h>

#include <array>

#include "analysis/render/format.h"
#include "analysis/render/json_values.h"
#include "analysis/render/report_tables.h"

namespace fabscope {
namespace {

const char* name_of(Outcome outcome) {
  return std::array{"ok", "wrong values", "failed", "cut short"}[static_cast<int>(outcome)];
}

Json known(std::int64_t count) { return count > 0 ? Json(count) : Json{}; }

std::string heading(const LoggedRun& run, std::size_t number) {
  std::string text = fmt::format("run {}: {}", number,
                                 run.collective.empty() ? "an unknown collective" : run.collective);
  if (!run.collective.empty() && run.named_by != "log") text += " (by the " + run.named_by + ")";
  if (run.ranks) text += " on " + counted(*run.ranks, "rank");
  if (run.groups > 1) text += fmt::format(" in each of {} groups", run.groups);
  if (run.hosts > 0) text += ", " + counted(run.hosts, "host");
  if (run.algo_factor) text += fmt::format(", algo_factor {:.4g}", *run.algo_factor);
  const auto version = run.settings.find("library_version");
  text += fmt::format(", {} {}", run.settings.at("library"),
                      version == run.settings.end() ? "of unknown version" : version->second);
  return text + ": " + name_of(run.outcome);
}

Table table_of(const Report& report, std::size_t run) {
  const bool has_rate = report.setup.line_rate.has_value();
  const std::size_t width = has_rate ? 5 : 4;
  const auto append = [&](std::vector<std::string>& cells, std::vector<std::string> half) {
    if (!has_rate) half.erase(half.begin() + 3);
    cells.insert(cells.end(), half.begin(), half.end());
  };
  std::vector<std::vector<std::string>> lines{{"size", "type", "redop"}, {"(B)", "", ""}};
  std::vector<std::string> predicted{"predicted", "(GB/s)"};
  Table table;
  for (const std::size_t half : {0, 1}) {
    append(lines[0], {"time", "algbw", "busbw", "of line", "#wrong"});
    append(lines[1], {"(us)", "(GB/s)", "(GB/s)", "rate", ""});
    table.add_banner(3 + half * width, 2 + (half + 1) * width, half ? "in place" : "out of place");
  }
  for (const CollectiveRow& row : report.collectives) {
    if (row.logged_run != run) continue;
    const std::string size = fmt::to_string(row.size.count);
    if (!*row.in_place || lines.back().size() > 3 + width || lines.back()[0] != size) {
      lines.push_back({size, row.datatype, or_absent(row.reduction)});
      predicted.push_back(row.predicted ? figure(row.predicted->bandwidth.busbw_gbytes_per_s)
                                        : absent);
    }
    if (*row.in_place) lines.back().resize(3 + width, absent);
    append(lines.back(),
           {microseconds(row.average_time), figure(row.bandwidth->algbw_gbytes_per_s),
            figure(row.bandwidth->busbw_gbytes_per_s), percent(row.line_rate_fraction()),
            row.wrong ? fmt::to_string(*row.wrong) : "N/A"});
  }
  const bool has_predictions = std::ranges::count(predicted, absent) + 2 < std::ssize(predicted);
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (has_predictions) {
      lines[i].resize(3 + 2 * width, absent);
      lines[i].push_back(predicted[i]);
    }
    table.add_row(std::move(lines[i]));
  }
  return table;
}

}  // namespace

void add_log_json(Json& document, const Report& report) {
  if (!report.run.is_log()) return;
  for (std::size_t i = 0; i < report.collectives.size(); ++i) {
    const CollectiveRow& row = report.collectives[i];
    const LoggedRun& run = report.logged_runs[row.logged_run];
    Json& object = document["collectives"][i];
    object["collective"] = json(row.collective);
    object["ranks"] = json(run.ranks);
    object["algo_factor"] = json(run.algo_factor);
    object["iterations"] = known(row.iterations);
    object["observation_point"] = "endpoint";
    object["time_s"] = {{"mean", json(row.average_time)},
                        {"p50", nullptr},
                        {"p95", nullptr},
                        {"p99", nullptr},
                        {"max", nullptr}};
    object["in_place"] = *row.in_place;
    object["run"] = row.logged_run + 1;
  }
  document["setup"]["ranks"] = known(report.setup.ranks);
  document["setup"]["hosts"] = known(report.setup.hosts);
  document["setup"]["socket_timestamps"] = nullptr;
  document["job"]["compute_s"] = nullptr;
  Json& runs = document["runs"];
  for (const LoggedRun& run : report.logged_runs) {
    runs.push_back({{"run", runs.size() + 1},
                    {"collective", json(run.collective)},
                    {"named_by", json(run.named_by)},
                    {"outcome", name_of(run.outcome)},
                    {"failure", json(run.failure)},
                    {"ranks", json(run.ranks)},
                    {"groups", run.groups},
                    {"hosts", known(run.hosts)},
                    {"sizes", run.sizes},
                    {"average_busbw_gbytes_per_s", json(run.average_busbw_gbytes_per_s)},
                    {"settings", run.settings}});
  }
}

Tables log_tables(const Report& report) {
  Tables tables;
  for (std::size_t index = 0; const LoggedRun& run : report.logged_runs) {
    tables.push_back(
        {heading(run, index + 1), run.sizes > 0 ? table_of(report, index) : Table{}, 2});
    ++index;
  }
  return tables;
}

}  // namespace fabscope
