#include "analysis/fabric/output.h"

#include <fmt/format.h>

#include <cmath>

#include "analysis/render/format.h"
#include "analysis/render/json_values.h"

namespace fabscope {
namespace {

using Figure = FabricResult::Figure;

bool have_one_table(const FabricResult& a, const FabricResult& b) {
  return a.phase == b.phase &&
         std::ranges::equal(a.figures, b.figures, {}, &Figure::key, &Figure::key);
}

/// A column for each trial.
Table table_of(std::span<const FabricResult* const> trials) {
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
  return table;
}

Json figure_value(const Figure& figure) {
  return figure.value && figure.unit == "bool" ? Json(*figure.value != 0) : json(figure.value);
}

}  // namespace

std::vector<TrialTables> trial_tables(std::span<const FabricResult> results) {
  constexpr std::size_t columns = 5;
  std::vector<std::vector<const FabricResult*>> groups;
  for (const FabricResult& result : results) {
    const auto fits = [&](const auto& group) { return have_one_table(*group.front(), result); };
    const auto group = std::ranges::find_if(groups, fits);
    (group == groups.end() ? groups.emplace_back() : *group).push_back(&result);
  }
  std::vector<TrialTables> all;
  for (const auto& group : groups) {
    const FabricResult& first = *group.front();
    TrialTables& each = all.emplace_back();
    each.title =
        first.phase + (first.phase.starts_with(first.workload) ? "" : ": " + first.workload);
    for (std::size_t from = 0; from < group.size(); from += columns) {
      each.tables.push_back(
          table_of(std::span{group}.subspan(from, std::min(columns, group.size() - from))));
    }
    for (const FabricResult* result : group) {
      for (const std::string& note : result->notes) {
        if (std::ranges::count(each.notes, note) == 0) each.notes.push_back(note);
      }
    }
  }
  return all;
}

std::string describe_fabric_results(const std::vector<FabricResult>& results) {
  std::string text;
  for (const TrialTables& each : trial_tables(results)) {
    text += "\n" + printable(each.title);
    for (const Table& table : each.tables) text += "\n" + table.render();
    for (const std::string& note : each.notes) text += wrapped("  ", note);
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
