#include "analysis/fabric/output.h"

#include <fmt/format.h>

#include <cmath>

#include "analysis/output/format.h"
#include "analysis/output/json_values.h"
#include "analysis/output/table.h"

namespace fabscope {
namespace {

using Figure = FabricResult::Figure;

bool have_one_table(const FabricResult& a, const FabricResult& b) {
  return a.phase == b.phase &&
         std::ranges::equal(a.figures, b.figures, {}, &Figure::key, &Figure::key);
}

/// A column for each trial.
std::string table_of(std::span<const FabricResult* const> trials) {
  Table table{1};
  const auto add = [&](const std::string& label, const auto& cell_of) {
    std::vector<std::string> cells{label};
    for (const FabricResult* trial : trials) cells.push_back(cell_of(*trial));
    if (std::ranges::count(cells, absent) < std::ssize(trials)) table.add_row(std::move(cells));
  };
  add("Size", [](const FabricResult& trial) {
    return trial.size.count > 0 ? to_text(trial.size) : absent;
  });
  for (std::size_t row = 0; row < trials.front()->figures.size(); ++row) {
    const Figure& first = trials.front()->figures[row];
    add(first.label +
            (first.observation_point == "endpoint" ? "" : " (" + first.observation_point + ")"),
        [&](const FabricResult& trial) { return quantity(trial.figures[row].value, first.unit); });
  }
  return table.render();
}

Json figure_value(const Figure& figure) {
  return figure.value && figure.unit == "bool" ? Json(*figure.value != 0) : json(figure.value);
}

}  // namespace

std::string describe_fabric_results(const std::vector<FabricResult>& results) {
  constexpr std::size_t columns = 5;
  std::vector<std::vector<const FabricResult*>> tables;
  for (const FabricResult& result : results) {
    const auto fits = [&](const auto& table) { return have_one_table(*table.front(), result); };
    const auto table = std::ranges::find_if(tables, fits);
    (table == tables.end() ? tables.emplace_back() : *table).push_back(&result);
  }
  std::string text;
  for (const auto& table : tables) {
    const FabricResult& first = *table.front();
    text +=
        "\n" +
        printable(first.phase.starts_with(first.workload) ? first.phase
                                                          : first.phase + ": " + first.workload) +
        "\n";
    for (std::size_t from = 0; from < table.size(); from += columns) {
      text += (from > 0 ? "\n" : "") +
              table_of(std::span{table}.subspan(from, std::min(columns, table.size() - from)));
    }
    std::set<std::string> said;
    for (const FabricResult* result : table) {
      for (const std::string& note : result->notes)
        text += said.insert(note).second ? wrapped("  ", note) : "";
    }
  }
  return text;
}

Json fabric_results_json(const std::vector<FabricResult>& results) {
  Json all = Json::array();
  for (const FabricResult& result : results) {
    Json entry{{"phase", result.phase}, {"workload", result.workload}};
    entry["size_bytes"] = result.size.count > 0 ? json(result.size) : Json{};
    for (const Figure& figure : result.figures) entry[figure.key] = figure_value(figure);
    for (const char* list : {"figures", "flows", "series"}) entry[list] = Json::array();
    for (const Figure& figure : result.figures) {
      entry["figures"].push_back({{"key", figure.key},
                                  {"label", figure.label},
                                  {"unit", figure.unit},
                                  {"value", json(figure.value)},
                                  {"observation_point", figure.observation_point}});
    }
    for (const FabricResult::Flow& flow : result.flows) {
      entry["flows"].push_back({{"from", flow.from},
                                {"to", flow.to},
                                {"bytes", flow.bytes.count},
                                {"goodput_bits_per_s", json(flow.goodput)}});
    }
    for (const FabricResult::Series& series : result.series) {
      entry["series"].push_back({{"label", series.label},
                                 {"x_label", series.x_label},
                                 {"x_unit", series.x_unit},
                                 {"y_unit", series.y_unit},
                                 {"x", series.x},
                                 {"y", series.y}});
    }
    entry["notes"] = result.notes;
    all.push_back(std::move(entry));
  }
  return all;
}

}  // namespace fabscope
