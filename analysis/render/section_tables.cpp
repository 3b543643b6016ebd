#include "analysis/render/section_tables.h"

#include "analysis/render/format.h"

namespace fabscope {
namespace {

using Trials = std::span<const Section* const>;

bool is_shown(const Figure& figure, Shown shown) {
  return shown == Shown::all || figure.is_detail == (shown == Shown::details);
}

std::string label_with_point(const Figure& figure) {
  const std::string& point = figure.observation_point;
  return point == "endpoint" ? figure.label : figure.label + " (" + point + ")";
}

std::string cell_of(const Figure& figure) { return quantity(figure.value.number(), figure.unit); }

TitledTable table_of_times(const Section& section, Shown shown) {
  Table table{1};
  for (const Figure& figure : all_figures(section)) {
    const TimeStatistics* times = figure.value.times();
    if (!times || !is_shown(figure, shown)) continue;
    if (table.rows() == 0) table.add_row({"", "mean", "P50", "P95", "P99", "max"});
    table.add_row({label_with_point(figure), to_text(times->mean), to_text(times->p50),
                   to_text(times->p95), to_text(times->p99), to_text(times->max)});
  }
  return {"", table};
}

TitledTable table_of_trials(Trials trials, Shown shown) {
  Table table{1};
  const auto add = [&](const std::string& label, const auto& cell) {
    std::vector<std::string> cells{label};
    for (const Section* trial : trials) cells.push_back(cell(*trial));
    if (std::ranges::count(cells, absent) < std::ssize(trials)) table.add_row(std::move(cells));
  };
  if (shown != Shown::details) {
    add("Size",
        [](const Section& trial) { return trial.size.count > 0 ? to_text(trial.size) : absent; });
  }
  for (std::size_t row = 0; row < trials.front()->figures.size(); ++row) {
    const Figure& first = trials.front()->figures[row];
    if (!is_shown(first, shown)) continue;
    add(label_with_point(first), [&](const Section& trial) { return cell_of(trial.figures[row]); });
  }
  return {"", table, 0};
}

TitledTable table_of_rows(const std::vector<Section::Table::Row>& rows, Shown shown) {
  std::vector<std::vector<std::string>> lines(rows.size() + 1, {""});
  for (std::size_t column = 0; !rows.empty() && column < rows[0].figures.size(); ++column) {
    const auto has_number = [&](const auto& row) {
      return row.figures[column].value.number().has_value();
    };
    if (!is_shown(rows[0].figures[column], shown) || std::ranges::none_of(rows, has_number))
      continue;
    lines[0].push_back(label_with_point(rows[0].figures[column]));
    for (std::size_t i = 0; i < rows.size(); ++i) {
      lines[i + 1][0] = rows[i].label;
      lines[i + 1].push_back(cell_of(rows[i].figures[column]));
    }
  }
  Table table{1};
  for (auto& line : lines) {
    if (line.size() > 1) table.add_row(std::move(line));
  }
  return {"", table};
}

Tables tables_of(Trials trials, Shown shown) {
  constexpr std::size_t columns = 5;
  const Section& first = *trials.front();
  Tables tables;
  for (const Section* trial : trials) tables.push_back(table_of_times(*trial, shown));
  for (std::size_t from = 0; from < trials.size(); from += columns)
    tables.push_back(
        table_of_trials(trials.subspan(from, std::min(columns, trials.size() - from)), shown));
  for (const Section* trial : trials) {
    for (const Section::Table& table : trial->tables)
      tables.push_back(table_of_rows(table.rows, shown));
  }
  std::erase_if(tables, [](const TitledTable& each) { return each.table.rows() == 0; });
  if (tables.empty()) return tables;
  tables.front().title = first.phase +
                         (first.phase.starts_with(first.workload) ? "" : ": " + first.workload) +
                         (first.is_measured    ? " (endpoint)"
                          : first.is_predicted ? " (predicted)"
                                               : "");
  std::string& notes = tables.back().footnote;
  for (const Section* trial : trials) {
    for (const std::string& note : trial->notes) {
      if (shown != Shown::details && notes.find(note) == notes.npos)
        notes += (notes.empty() ? "" : " ") + note;
    }
  }
  return tables;
}

}  // namespace

Tables section_tables(std::span<const Section> sections, Shown shown) {
  std::vector<std::vector<const Section*>> groups;
  for (const Section& section : sections) {
    const auto group = std::ranges::find_if(groups, [&](const auto& others) {
      return others.front()->phase == section.phase &&
             std::ranges::equal(others.front()->figures, section.figures, {}, &Figure::key,
                                &Figure::key);
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(&section);
  }
  Tables all;
  for (const auto& group : groups)
    std::ranges::move(tables_of(group, shown), std::back_inserter(all));
  return all;
}

Figures all_figures(const Section& section) {
  Figures figures = section.figures;
  for (const Section::Table& table : section.tables) {
    for (const Section::Table::Row& row : table.rows) {
      for (const Figure& figure : row.figures)
        figures.emplace_back(figure).label = row.label + ": " + figure.label;
    }
  }
  return figures;
}

Figures headline_figures(const Section& section) {
  Figures figures;
  for (const std::string& key : section.headline) {
    const auto found = std::ranges::find(section.figures, key, &Figure::key);
    if (found == section.figures.end()) continue;
    if (found->value.number()) figures.push_back(*found);
    if (const TimeStatistics* times = found->value.times())
      figures.push_back(
          {key, found->label + " P99", found->unit, times->p99, found->observation_point});
  }
  return figures;
}

}  // namespace fabscope
