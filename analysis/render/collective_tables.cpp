#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>

#include "analysis/render/format.h"
#include "analysis/render/report_tables.h"

namespace fabscope {
namespace {

using Rows = std::span<const CollectiveRow>;

/// Whether the algorithm or protocol changes with the size, and so needs a column.
bool methods_differ(Rows rows) {
  return !std::ranges::all_of(
      rows, [&](const CollectiveRow& row) { return method_of(row) == method_of(rows.front()); });
}

Table table_of(Rows rows, RunInfo run, bool is_from_windows) {
  BandwidthUnit unit;
  for (const CollectiveRow& row : rows) unit.fit(row);
  const bool is_uneven = std::ranges::any_of(rows, [](const CollectiveRow& row) {
    return row.fabric_bytes_max &&
           static_cast<double>(row.fabric_bytes_max->count) > 1.1 * *row.fabric_bytes_mean;
  });
  const bool traced = run.is_traced(), timed = run.is_measured(), emulated = timed && !traced;
  const bool has_samples = timed && !is_from_windows;
  const bool has_methods = (traced && has_samples) || methods_differ(rows);
  const bool is_predicted =
      std::ranges::any_of(rows, [](const CollectiveRow& row) { return row.predicted.has_value(); });
  const bool has_choice = is_predicted && rows.front().collective == "allreduce";
  std::vector<std::vector<std::string>> lines(2);
  for (const CollectiveRow& row : rows) {
    std::vector<std::string> cells;
    const auto column = [&](bool is_shown, const char* heading, const char* below,
                            std::string cell) {
      if (!is_shown) return;
      cells.push_back(std::move(cell));
      if (lines.size() > 2) return;
      lines[0].emplace_back(heading);
      lines[1].emplace_back(below);
    };
    const auto percentile = [&](Seconds TimeStatistics::*which) {
      return row.time ? microseconds(*row.time.*which) : absent;
    };
    column(traced, "phase", "", or_absent(row.phase));
    column(traced, "collective", "", row.collective);
    column(true, "size", "(B)", fmt::to_string(row.size.count));
    column(true, "type", "", or_absent(row.datatype));
    column(!traced, "redop", "", or_absent(row.reduction));
    column(true, traced ? "count" : "iters", "", fmt::to_string(row.iterations));
    column(emulated, "time", "(us)", microseconds(row.average_time));
    column(emulated, "algbw", unit.heading(),
           unit.cell(row.average_bandwidth, &Bandwidth::algbw_gbytes_per_s));
    column(emulated, "busbw", unit.heading(), unit.cell(row.average_bandwidth));
    column(emulated, "#wrong", "", row.wrong ? fmt::to_string(*row.wrong) : "N/A");
    column(has_samples, "P50", "(us)", percentile(&TimeStatistics::p50));
    column(emulated, "P95", "(us)", percentile(&TimeStatistics::p95));
    column(has_samples, "P99", "(us)", percentile(&TimeStatistics::p99));
    column(has_samples, "BusBW", unit.heading(), unit.cell(row.bandwidth));
    column(has_samples, "busiest NIC", "of line rate", percent(row.line_rate_fraction()));
    column(is_from_windows, "time", "(us)", microseconds(row.average_time));
    column(traced, "average", unit.heading(), unit.cell(row.average_bandwidth));
    column(traced, "fastest", unit.heading(), unit.cell(row.fastest_bandwidth));
    column(timed && is_predicted, "predicted", unit.heading(), unit.predicted(row));
    column(!is_from_windows, "S_fabric", "mean (B)", fabric_bytes(row));
    column(!timed || is_uneven, "S_fabric", "max (B)",
           row.fabric_bytes_max ? fmt::to_string(row.fabric_bytes_max->count) : absent);
    column(!timed && is_predicted, "predicted", "(us)",
           row.predicted ? microseconds(row.predicted->time) : absent);
    column(!timed && is_predicted, "BusBW", unit.heading(), unit.predicted(row));
    column(!timed && has_choice, "algorithm", "",
           row.predicted ? row.predicted->algorithm : absent);
    column(has_methods, "algorithm", "", or_absent(method_of(row)));
    column(traced, "timed by", "", or_absent(row.timed_by));
    lines.push_back(std::move(cells));
  }
  Table table{traced ? 2U : 0U};
  if (emulated) table.add_banner(4, 7, "as nccl-tests");
  if (is_from_windows) table.add_banner(5, 6, "by the mean member");
  if (has_samples) table.add_banner(traced ? 5 : 8, traced ? 8 : 12, "by the slowest rank");
  for (auto& line : lines) table.add_row(std::move(line));
  return table;
}

std::string title_of(Rows rows) {
  const CollectiveRow& row = rows.front();
  return fmt::format("{}{} on {} ({}){}, algo_factor {:.4g}{}",
                     row.phase == row.collective ? "" : row.phase + ": ", row.collective,
                     counted(row.ranks, "rank"), row.group,
                     row.root ? fmt::format(", root {}", *row.root) : "", row.algo_factor,
                     methods_differ(rows) || method_of(row).empty() ? "" : ", " + method_of(row));
}

std::string summary_of(const std::string& phase, const nlohmann::json& workloads) {
  for (const auto& workload : workloads) {
    if (workload.contains("summary") && workload.value("phase", "") == phase)
      return workload.value("summary", "");
  }
  return "";
}

/// With the rows of each phase, collective and group together, where the first of them stood.
std::vector<CollectiveRow> in_tables(std::vector<CollectiveRow> rows) {
  std::map<std::tuple<std::string, std::string, std::string>, std::size_t> tables;
  const auto table_of = [&](const CollectiveRow& row) {
    return tables.try_emplace({row.phase, row.collective, row.group}, tables.size()).first->second;
  };
  std::ranges::for_each(rows, table_of);
  std::ranges::stable_sort(rows, {}, table_of);
  return rows;
}

/// Those that took most time, in the report's order.
std::vector<CollectiveRow> longest(const std::vector<CollectiveRow>& all) {
  constexpr std::size_t max_rows = 60;
  std::multimap<Seconds, std::size_t, std::greater<>> by_time;
  for (const CollectiveRow& row : all)
    by_time.emplace(
        (row.time ? row.time->mean : row.average_time.value_or(Seconds{0})) * row.iterations,
        by_time.size());
  std::set<std::size_t> chosen;
  for (const auto& entry : by_time) {
    if (chosen.size() < max_rows) chosen.insert(entry.second);
  }
  std::vector<CollectiveRow> rows;
  for (const std::size_t index : chosen) rows.insert(rows.end(), all[index]);
  return rows;
}

}  // namespace

Tables collective_tables(const Report& report) {
  if (report.run.is_log()) return log_tables(report);
  const bool traced = report.run.is_traced();
  const auto workloads = nlohmann::json::parse(report.workloads, nullptr, false);
  std::vector<CollectiveRow> all =
      traced ? longest(report.collectives) : in_tables(report.collectives);
  std::erase_if(all, [&](const CollectiveRow& row) { return report.is_trial(row); });
  Tables tables;
  for (Rows rest = all; !rest.empty();) {
    const CollectiveRow& first = rest.front();
    const auto end = std::ranges::find_if(rest, [&](const CollectiveRow& row) {
      return traced ? row.communicator != first.communicator
                    : row.phase != first.phase || row.collective != first.collective ||
                          row.group != first.group;
    });
    const Rows rows{rest.begin(), end};
    const bool opens_phase = rest.size() == all.size() || (&first - 1)->phase != first.phase;
    tables.push_back(
        {traced ? fmt::format("communicator {}, {}", first.group, counted(first.ranks, "rank"))
                : title_of(rows),
         table_of(rows, report.run, report.coverage.is_from_windows), 2,
         opens_phase ? summary_of(first.phase, workloads) : ""});
    rest = rest.subspan(rows.size());
  }
  if (traced && all.size() < report.collectives.size()) {
    tables.push_back({fmt::format("These {} rows took most time. --json has all {}.", all.size(),
                                  report.collectives.size())});
  }
  return tables;
}

}  // namespace fabscope
