#include "analysis/render/traced_tables.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "analysis/render/format.h"

namespace fabscope {
namespace {

constexpr std::size_t max_rows = 60;

using RowPointers = std::vector<const CollectiveRow*>;

Table table_of(std::span<const CollectiveRow* const> rows) {
  BandwidthUnit unit;
  for (const CollectiveRow* row : rows) unit.fit(*row);
  Table table{2};
  table.add_banner(5, 8, "by the slowest rank");
  table.add_row({"phase", "collective", "size", "type", "count", "P50", "P99", "BusBW",
                 "busiest NIC", "average", "fastest", "S_fabric", "algorithm", "timed by"});
  table.add_row({"", "", "(B)", "", "", "(us)", "(us)", unit.heading(), "of line rate",
                 unit.heading(), unit.heading(), "mean (B)", "", ""});
  for (const CollectiveRow* row : rows) {
    table.add_row({or_absent(row->phase), row->collective, fmt::to_string(row->size.count),
                   or_absent(row->datatype), fmt::to_string(row->iterations),
                   row->time ? microseconds(row->time->p50) : absent,
                   row->time ? microseconds(row->time->p99) : absent, unit.cell(row->bandwidth),
                   percent(row->line_rate_fraction()), unit.cell(row->average_bandwidth),
                   unit.cell(row->fastest_bandwidth), fabric_bytes(*row),
                   or_absent(method_of(*row)), or_absent(row->timed_by)});
  }
  return table;
}

}  // namespace

Tables traced_tables(const Report& report) {
  RowPointers rows;
  for (const CollectiveRow& row : report.collectives) rows.push_back(&row);
  std::ranges::stable_sort(rows, std::greater{}, [](const CollectiveRow* row) {
    return row->time ? row->time->mean * row->iterations : Seconds{0};
  });
  rows.resize(std::min(rows.size(), max_rows));
  std::ranges::sort(rows);  // Back into the report's order.

  Tables tables;
  for (auto first = rows.begin(); first != rows.end();) {
    const auto end = std::find_if(first, rows.end(), [&](const CollectiveRow* row) {
      return row->communicator != (*first)->communicator;
    });
    tables.push_back(
        {fmt::format("communicator {}, {}", (*first)->group, counted((*first)->ranks, "rank")),
         table_of({first, end}), 2});
    first = end;
  }
  if (rows.size() < report.collectives.size()) {
    tables.push_back({fmt::format("These {} rows took most time. --json has all {}.", rows.size(),
                                  report.collectives.size())});
  }
  return tables;
}

}  // namespace fabscope
