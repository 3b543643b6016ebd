#include <fmt/format.h>

#include <algorithm>

#include "analysis/render/format.h"
#include "analysis/render/report_tables.h"

namespace fabscope {
namespace {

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

Tables job_tables(const Report& report) {
  if (report.phases.empty()) return {};
  Table table{1};
  const bool is_measured = report.run.is_measured();
  const bool is_predicted = std::ranges::any_of(
      report.phases, [](const JobTimes& each) { return each.predicted.has_value(); });
  const auto add = [&](const std::string& name, const JobTimes& times) {
    std::vector<std::string> headings{""}, cells{name};
    const auto column = [&](bool is_shown, const char* heading, std::string cell) {
      if (!is_shown) return;
      headings.emplace_back(heading);
      cells.push_back(std::move(cell));
    };
    column(is_measured, "JCT (s)", in_units(times.jct, 1));
    column(is_predicted, "predicted (s)", in_units(times.predicted, 1));
    // Where ranks share hosts, the bound says more than the Roofline.
    for (const bool is_first : {true, false}) {
      const bool is_bound = is_first == report.setup.ranks_share_hosts();
      column(true, is_bound ? "fabric bound (s)" : "Roofline JCT (s)",
             in_units(is_bound ? times.fabric_bound : times.roofline, 1));
      column(is_measured, is_bound ? "JCT / bound" : "JCT ratio",
             figure(is_bound ? times.fabric_bound_ratio() : times.ratio()));
    }
    column(true, "compute (s)", in_units(times.compute, 1));
    if (table.rows() == 0) table.add_row(std::move(headings));
    table.add_row(std::move(cells));
  };
  if (report.phases.size() > 1 || report.phases.front().jct != report.job.jct) {
    for (const JobTimes& phase : report.phases) add(phase.name, phase);
  }
  add("whole job", report.job);
  return {{"", table}};
}

}  // namespace fabscope
