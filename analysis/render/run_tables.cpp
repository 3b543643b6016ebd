#include "analysis/render/run_tables.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>

#include "analysis/render/format.h"
#include "analysis/render/traced_tables.h"

namespace fabscope {
namespace {

using Rows = std::span<const CollectiveRow>;

std::string max_fabric_bytes(const CollectiveRow& row) {
  return row.fabric_bytes_max ? fmt::to_string(row.fabric_bytes_max->count) : absent;
}

Table planned_table(Rows rows) {
  Table table;
  table.add_row({"size", "type", "redop", "iters", "S_fabric", "S_fabric", "at line rate"});
  table.add_row({"(B)", "", "", "", "mean (B)", "max (B)", "(us)"});
  for (const CollectiveRow& row : rows) {
    table.add_row({fmt::to_string(row.size.count), row.datatype, or_absent(row.reduction),
                   fmt::to_string(row.iterations), fabric_bytes(row), max_fabric_bytes(row),
                   microseconds(row.roofline_time)});
  }
  return table;
}

std::vector<std::string> measured_cells(const CollectiveRow& row, const BandwidthUnit& unit) {
  const TimeStatistics& time = row.time.value();
  return {fmt::to_string(row.size.count),
          row.datatype,
          or_absent(row.reduction),
          fmt::to_string(row.iterations),
          microseconds(row.average_time),
          unit.cell(row.average_bandwidth, &Bandwidth::algbw_gbytes_per_s),
          unit.cell(row.average_bandwidth),
          row.wrong ? fmt::to_string(*row.wrong) : "N/A",
          microseconds(time.p50),
          microseconds(time.p95),
          microseconds(time.p99),
          unit.cell(row.bandwidth),
          percent(row.line_rate_fraction()),
          fabric_bytes(row)};
}

/// Whether the algorithm or protocol changes with the size, and so needs a column.
bool methods_differ(Rows rows) {
  return !std::ranges::all_of(
      rows, [&](const CollectiveRow& row) { return method_of(row) == method_of(rows.front()); });
}

Table measured_table(Rows rows) {
  BandwidthUnit unit;
  for (const CollectiveRow& row : rows) unit.fit(row);
  const bool has_methods = methods_differ(rows);
  Table table;
  const bool is_uneven = std::ranges::any_of(rows, [](const CollectiveRow& row) {
    return row.fabric_bytes_max &&
           static_cast<double>(row.fabric_bytes_max->count) > 1.1 * *row.fabric_bytes_mean;
  });
  const auto add = [&](std::vector<std::string> cells, const std::string& maximum,
                       const std::string& method) {
    if (is_uneven) cells.push_back(maximum);
    if (has_methods) cells.push_back(method);
    table.add_row(std::move(cells));
  };
  table.add_banner(4, 7, "as nccl-tests");
  table.add_banner(8, 12, "by the slowest rank");
  add({"size", "type", "redop", "iters", "time", "algbw", "busbw", "#wrong", "P50", "P95", "P99",
       "BusBW", "busiest NIC", "S_fabric"},
      "S_fabric", "algorithm");
  add({"(B)", "", "", "", "(us)", unit.heading(), unit.heading(), "", "(us)", "(us)", "(us)",
       unit.heading(), "of line rate", "mean (B)"},
      "max (B)", "");
  for (const CollectiveRow& row : rows) {
    add(measured_cells(row, unit), max_fabric_bytes(row), method_of(row));
  }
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

Table matrix_table(const TrafficMatrix& traffic) {
  const std::size_t ranks = traffic.sent.size();
  const auto megabytes = [](std::uint64_t bytes) {
    return figure(static_cast<double>(bytes) / 1e6);
  };
  std::vector rows(ranks + 2, std::vector<std::string>(ranks + 1, absent));
  rows.front()[0] = "MB";
  rows.back()[0] = "received";
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    rows.front()[rank + 1] = fmt::format("to {}", rank);
    rows[rank + 1][0] = fmt::format("from {}", rank);
    rows.back()[rank + 1] = megabytes(traffic.received[rank]);
  }
  for (const Flow& flow : traffic.flows) rows[flow.from + 1][flow.to + 1] = megabytes(flow.bytes);
  Table table{1};
  for (auto& row : rows) table.add_row(std::move(row));
  return table;
}

}  // namespace

Tables traffic_tables(const Report& report) {
  constexpr std::size_t max_shown_ranks = 12;
  Tables tables;
  for (const TrafficMatrix& traffic : report.traffic) {
    const auto shows_it = [&](const Section& section) {
      return section.phase == traffic.phase && section.shown_traffic == traffic.collective;
    };
    if (traffic.sent.size() > max_shown_ranks || !traffic.has_flows ||
        std::ranges::none_of(report.sections, shows_it))
      continue;
    tables.push_back({fmt::format("{}: {}, in all iterations", traffic.phase, traffic.collective),
                      matrix_table(traffic)});
  }
  return tables;
}

Tables collective_tables(const Report& report) {
  if (report.traced) return traced_tables(report);
  const auto workloads = nlohmann::json::parse(report.workloads, nullptr, false);
  Tables tables;
  std::vector<CollectiveRow> all = in_tables(report.collectives);
  std::erase_if(all, [&](const CollectiveRow& row) { return report.is_trial(row); });
  for (Rows rest = all; !rest.empty();) {
    const CollectiveRow& first = rest.front();
    const auto end = std::ranges::find_if(rest, [&](const CollectiveRow& row) {
      return row.phase != first.phase || row.collective != first.collective ||
             row.group != first.group;
    });
    const Rows rows{rest.begin(), end};
    const bool opens_phase = rest.size() == all.size() || (&first - 1)->phase != first.phase;
    tables.push_back({title_of(rows), report.planned ? planned_table(rows) : measured_table(rows),
                      2, opens_phase ? summary_of(first.phase, workloads) : ""});
    rest = rest.subspan(rows.size());
  }
  return tables;
}

Tables job_tables(const Report& report) {
  if (report.phases.empty()) return {};
  Table table{1};
  const auto add_cells = [&](std::vector<std::string> cells) {
    if (report.setup.ranks_share_hosts()) std::swap_ranges(&cells[2], &cells[4], &cells[4]);
    table.add_row(std::move(cells));
  };
  add_cells({"", "JCT (s)", "Roofline JCT (s)", "JCT ratio", "fabric bound (s)", "JCT / bound",
             "compute (s)"});
  const auto add = [&](const std::string& name, const JobTimes& times) {
    add_cells({name, in_units(times.jct, 1), in_units(times.roofline, 1), figure(times.ratio()),
               in_units(times.fabric_bound, 1), figure(times.fabric_bound_ratio()),
               in_units(times.compute, 1)});
  };
  if (report.phases.size() > 1 || report.phases.front().jct != report.job.jct) {
    for (const JobTimes& phase : report.phases) add(phase.name, phase);
  }
  add("whole job", report.job);
  return {{"", table}};
}

}  // namespace fabscope
