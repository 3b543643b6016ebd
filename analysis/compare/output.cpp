#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "analysis/compare/compare.h"
#include "analysis/render/format.h"
#include "analysis/render/json_values.h"
#include "analysis/render/table.h"
#include "workloads/input/json_text.h"

namespace fabscope::compare {
namespace {

using Cells = std::vector<std::string>;

const char* name_of(Scope scope) {
  return std::array{"runs", "one side's runs", "iterations"}[static_cast<int>(scope)];
}

/// Empty without an interval.
std::string verdict_of(const Change& change) {
  if (!change.interval) return "";
  return change.interval->low > 0 ? "slower" : change.interval->high < 0 ? "faster" : "unclear";
}

Seconds mean_time(const Sample& sample) { return Seconds{mean_of(sample.runs)}; }

std::optional<double> busbw_of(const RowTimes& row) {
  if (!row.bus_bytes) return std::nullopt;
  return *row.bus_bytes / mean_time(row.seconds).count() / 1e9;
}

Json subject_json(const Subject& subject) {
  return {{"collective", json(subject.collective)},
          {"phase", json(subject.phase)},
          {"group", json(subject.group)},
          {"ranks", subject.ranks > 0 ? Json(subject.ranks) : Json{}},
          {"datatype", json(subject.datatype)},
          {"op", json(subject.reduction)},
          {"root", json(subject.root)},
          {"algorithm", json(subject.method)},
          {"size_bytes", subject.size},
          {"in_place", subject.in_place}};
}

Json row_json(const RowTimes& row) {
  Json object = subject_json(row.subject);
  object["runs"] = row.seconds.runs.size();
  object["time_s"] = json(mean_time(row.seconds));
  object["busbw_gbytes_per_s"] = json(busbw_of(row));
  return object;
}

Json job_json(const JobSample& job) {
  return {{"runs", job.seconds.runs.size()}, {"jct_s", json(mean_time(job.seconds))}};
}

Json with_change(Json object, const std::optional<Change>& change, bool has_threshold) {
  const Interval* interval = change && change->interval ? &*change->interval : nullptr;
  object["slowdown"] = change ? Json(change->slowdown) : Json{};
  object["slowdown_interval"] = interval ? Json::array({interval->low, interval->high}) : Json{};
  object["interval_from"] = interval ? Json(name_of(interval->scope)) : Json{};
  object["verdict"] = change ? json(verdict_of(*change)) : Json{};
  object["regression"] = change && has_threshold ? Json(change->is_regression()) : Json{};
  return object;
}

Json side_json(const Side& side, const std::vector<Subject>& unmatched) {
  Json rows = Json::array();
  for (const Subject& subject : unmatched) rows.push_back(subject_json(subject));
  return {{"path", side.path},
          {"runs", side.runs},
          {"complete", side.complete},
          {"failed", side.has_failed},
          {"unmatched", rows}};
}

Cells with_change(Cells cells, const std::optional<Change>& change) {
  if (!change) return cells;
  const auto& interval = change->interval;
  cells.push_back(fmt::format("{:+.1f}%", 100 * change->slowdown));
  cells.push_back(
      interval ? fmt::format("{:+.1f}% to {:+.1f}%", 100 * interval->low, 100 * interval->high)
               : absent);
  cells.emplace_back(interval ? name_of(interval->scope) : absent);
  cells.push_back(change->is_regression() ? "REGRESSION" : verdict_of(*change));
  return cells;
}

Cells with_change_titles(Cells cells) {
  cells.insert(cells.end(), {"slowdown", fmt::format("{:g}% interval", 100 * confidence), "from"});
  return cells;
}

/// One value if both sides have the same.
std::string both(const std::string& a, const std::string& b) {
  return a == b ? or_absent(a) : or_absent(a) + " / " + or_absent(b);
}

std::string heading(const RowPair& row) {
  const Subject& a = row.a.subject;
  const Subject& b = row.b.subject;
  const auto ranks = [](int count) { return count > 0 ? fmt::to_string(count) : "?"; };
  const bool names_phase =
      (a.phase != a.collective || b.phase != b.collective) && !(a.phase.empty() && b.phase.empty());
  return printable(fmt::format(
      "{}{} on {} ranks ({}){}{}", names_phase ? both(a.phase, b.phase) + ": " : "",
      a.collective.empty() ? "an unknown collective" : a.collective,
      both(ranks(a.ranks), ranks(b.ranks)), both(a.group, b.group), a.in_place ? ", in place" : "",
      a.timed_by_transfers ? ", timed by its transfers" : ""));
}

std::string describe_rows(const Comparison& comparison) {
  std::vector<std::pair<std::string, Table>> tables;
  for (const RowPair& row : comparison.rows) {
    const std::string title = heading(row);
    auto entry = std::ranges::find(tables, title, &std::pair<std::string, Table>::first);
    if (entry == tables.end()) {
      entry = tables.emplace(entry, title, Table{});
      entry->second.add_row(
          with_change_titles({"size", "type", "time A", "time B", "BusBW A", "BusBW B"}));
      entry->second.add_row({"(B)", "", "(us)", "(us)", "(GB/s)", "(GB/s)"});
    }
    const auto type = [](const Subject& subject) {
      const bool is_usual = subject.reduction.empty() || subject.reduction == "sum";
      return subject.datatype + (is_usual ? "" : " " + subject.reduction) +
             (subject.root > 0 ? fmt::format(" root {}", *subject.root) : "") +
             (subject.method.empty() ? "" : " " + subject.method);
    };
    entry->second.add_row(with_change(
        Cells{both(fmt::to_string(row.a.subject.size), fmt::to_string(row.b.subject.size)),
              both(type(row.a.subject), type(row.b.subject)),
              microseconds(mean_time(row.a.seconds)), microseconds(mean_time(row.b.seconds)),
              figure(busbw_of(row.a)), figure(busbw_of(row.b))},
        row.change));
  }
  std::string text;
  for (const auto& [title, table] : tables) text += "\n" + title + "\n" + table.render();
  return text;
}

std::string describe_jobs(const Comparison& comparison) {
  if (comparison.jobs.empty()) return "";
  Table table{1};
  table.add_row(with_change_titles({"", "JCT A (s)", "JCT B (s)"}));
  for (const JobPair& job : comparison.jobs) {
    table.add_row(with_change(
        Cells{job.a.phase.empty() ? "whole job" : job.a.phase,
              in_units(mean_time(job.a.seconds), 1), in_units(mean_time(job.b.seconds), 1)},
        job.change));
  }
  return "\n" + table.render();
}

std::string describe_settings(const Comparison& comparison) {
  if (comparison.settings.empty()) return "\nNo setting that both sides record differs.\n";
  const auto shortened = [](const std::string& value) {
    return value.size() > 48 ? fmt::format("{:.45}...", value) : or_absent(value);
  };
  Table table{3};
  table.add_row({"", "A", "B"});
  for (const SettingPair& pair : comparison.settings) {
    table.add_row({pair.name, shortened(pair.a), shortened(pair.b)});
  }
  return "\nSettings that differ\n" + table.render();
}

std::string describe_comparability(const Comparison& comparison) {
  Table table{3};
  table.add_row({"", "A", "B"});
  for (const auto& [name, a, b] : comparison.conditions)
    table.add_row({name, or_absent(a), or_absent(b)});
  return fmt::format("\nComparability, by the IETF drafts: {}\n{}",
                     !comparison.is_comparable   ? "nothing known differs; check what has a dash"
                     : *comparison.is_comparable ? "all eight parameters are equal"
                                                 : "not met",
                     table.render());
}

std::string describe_unmatched(const char* side, const std::vector<Subject>& subjects) {
  std::map<std::string, std::int64_t> counts;
  for (const Subject& subject : subjects) ++counts[subject.collective];
  std::string text;
  for (const auto& [name, count] : counts) {
    text += fmt::format("{}{} of {}", text.empty() ? "" : ", ", counted(count, "row"),
                        name.empty() ? "an unknown collective" : name);
  }
  return text.empty() ? "" : wrapped("* ", fmt::format("Only in {}: {}.", side, text));
}

const char* origin_of_times(const Comparison& comparison) {
  const bool a = comparison.a.settings.contains("simulated_fabric");
  const bool b = comparison.b.settings.contains("simulated_fabric");
  return a && b ? "simulated" : a || b ? "simulated on one side" : "observed at the endpoint";
}

}  // namespace

std::string to_text(const Comparison& comparison) {
  std::string text;
  for (const std::string& warning : comparison.warnings) text += wrapped("! ", warning);
  if (!text.empty()) text += '\n';
  for (const auto& [name, side] : {std::pair{'A', &comparison.a}, {'B', &comparison.b}}) {
    text +=
        fmt::format("{}:      {} ({})\n", name, printable(side->path), counted(side->runs, "run"));
  }
  text +=
      fmt::format("times:  {}, {}\n",
                  comparison.is_by_nccl_tests ? "nccl-tests' average" : "the slowest rank's mean",
                  origin_of_times(comparison)) +
      describe_settings(comparison) + describe_rows(comparison) + describe_jobs(comparison) +
      describe_comparability(comparison);
  if (comparison.threshold) {
    text +=
        fmt::format("\n{} past the threshold of {:g}%, in {} compared.\n",
                    counted(comparison.regressions(), "regression"), 100 * *comparison.threshold,
                    counted(std::ssize(comparison.changes()), "figure"));
  }
  std::string notes =
      describe_unmatched("A", comparison.only_in_a) + describe_unmatched("B", comparison.only_in_b);
  for (const std::string& note : comparison.notes) notes += wrapped("* ", note);
  return notes.empty() ? text : text + "\n" + notes;
}

std::string to_json(const Comparison& comparison) {
  const bool has_threshold = comparison.threshold.has_value();
  Json document{{"a", side_json(comparison.a, comparison.only_in_a)},
                {"b", side_json(comparison.b, comparison.only_in_b)},
                {"timed_by", comparison.is_by_nccl_tests ? "nccl-tests" : "slowest rank"},
                {"observation_point", "endpoint"},
                {"confidence", confidence},
                {"threshold", json(comparison.threshold)},
                {"regressions", has_threshold ? Json(comparison.regressions()) : Json{}},
                {"warnings", json(comparison.warnings)},
                {"settings", Json::array()},
                {"comparable", comparison.is_comparable ? Json(*comparison.is_comparable) : Json{}},
                {"comparability", Json::array()},
                {"collectives", Json::array()},
                {"phases", Json::array()},
                {"job", nullptr},
                {"notes", json(comparison.notes)}};
  for (const SettingPair& pair : comparison.settings) {
    document["settings"].push_back({{"name", pair.name}, {"a", json(pair.a)}, {"b", json(pair.b)}});
  }
  for (const auto& [name, a, b] : comparison.conditions)
    document["comparability"].push_back({{"name", name}, {"a", json(a)}, {"b", json(b)}});
  for (const RowPair& row : comparison.rows) {
    const Json object{{"collective", json(row.a.subject.collective)},
                      {"size_bytes", row.a.subject.size},
                      {"in_place", row.a.subject.in_place},
                      {"a", row_json(row.a)},
                      {"b", row_json(row.b)}};
    document["collectives"].push_back(with_change(object, row.change, has_threshold));
  }
  for (const JobPair& job : comparison.jobs) {
    const Json object = with_change(
        Json{{"phase", json(job.a.phase)}, {"a", job_json(job.a)}, {"b", job_json(job.b)}},
        job.change, has_threshold);
    if (job.a.phase.empty()) {
      document["job"] = object;
    } else {
      document["phases"].push_back(object);
    }
  }
  return json_document(document);
}

}  // namespace fabscope::compare
