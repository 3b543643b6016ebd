#include "launch/suite/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "analysis/compare/interval.h"
#include "analysis/output/format.h"
#include "analysis/output/table.h"

namespace fabscope::suite {
namespace {

/// The drafts recommend less.
constexpr double most_variation = 0.05;

Json or_null(const std::string& text) { return text.empty() ? Json{} : Json(text); }

std::optional<double> number_in(const Json& value) {
  return value.is_number() ? std::optional{value.get<double>()} : std::nullopt;
}

/// Null unless every trial has it: a mean of those that converged would hide those that did not.
Json statistics(const RowResult& row, const std::string& key) {
  std::vector<double> values;
  for (const Figures& trial : row.trials) {
    if (trial.contains(key)) values.push_back(trial.at(key));
  }
  if (values.empty() || values.size() < row.trials.size()) return {};
  const double mean = mean_of(values);
  const auto count = static_cast<double>(values.size());
  Json all{{"mean", mean},
           {"cv", nullptr},
           {"ci95", nullptr},
           {"min", std::ranges::min(values)},
           {"max", std::ranges::max(values)},
           {"trials", values.size()}};
  if (values.size() == 1) return all;
  const double deviation = std::sqrt(variance_of(values));
  if (mean != 0) all["cv"] = deviation / std::abs(mean);
  all["ci95"] = compare::student_t(count - 1) * deviation / std::sqrt(count);
  return all;
}

Json position_of(const Row& row, const std::string& key) try {
  const auto found =
      std::ranges::find(row.parameters, key, [](const auto& entry) { return entry.first; });
  if (found == row.parameters.end()) return {};
  const std::string& text = found->second;
  if (text.ends_with('s')) return parse_time(text).count();
  if (std::isalpha(static_cast<unsigned char>(text.empty() ? ' ' : text.back())))
    return parse_size(text).count;
  return parse_real(text, 0, 1e18);
} catch (const InputError&) {
  return {};
}

Json row_json(const TestResult& result, const RowResult& row) {
  const Test& test = result.test;
  Json all{{"parameters", Json::object()}, {"x", position_of(row.row, test.plot_x)}};
  for (const auto& [key, value] : row.row.parameters) all["parameters"][key] = value;
  all["status"] = !row.failure.empty()      ? "failed"
                  : !row.refusal.empty()    ? "skipped"
                  : row.ended < test.trials ? "pending"
                                            : "done";
  all["reason"] = or_null(row.failure.empty() ? row.refusal : row.failure);
  all["ranks"] = row.row.ranks;
  all["options"] = row.row.options;
  all["runs"] = row.runs;
  for (const Metric& metric : test.metrics)
    all["metrics"][metric.key] = statistics(row, metric.key);
  all["findings"] = row.findings;
  return all;
}

Json test_json(const TestResult& result) {
  const Test& test = result.test;
  Json all{{"id", test.id},
           {"section", or_null(test.section)},
           {"title", test.title},
           {"tier", test.tier},
           {"workload", test.workload},
           {"status", nullptr},
           {"reason", nullptr},
           {"notes", test.notes},
           {"parameters", Json::array()}};
  for (const auto& [key, value] : test.rows.front().parameters) all["parameters"].push_back(key);
  for (const Metric& metric : test.metrics) {
    const auto point = result.observation_points.find(metric.key);
    all["metrics"].push_back(
        {{"key", metric.key},
         {"label", metric.label.empty() ? metric.key : metric.label},
         {"unit", metric.unit},
         {"observation_point",
          point == result.observation_points.end() ? "endpoint" : point->second}});
  }
  const bool has_plot =
      !test.plot.empty() && std::ranges::count(all["parameters"], Json(test.plot_x)) > 0;
  all["plot"] = has_plot ? Json{{"kind", test.plot},
                                {"x", test.plot_x},
                                {"y", test.plot_y},
                                {"line_rate", test.plots_line_rate}}
                         : Json{};
  Json rows = Json::array();
  for (const RowResult& row : result.rows) rows.push_back(row_json(result, row));
  all["status"] = "skipped";
  all["reason"] = or_null(result.skipped);
  for (const char* status : {"skipped", "done", "pending", "failed"}) {
    const auto row =
        std::ranges::find_if(rows, [&](const Json& any) { return any["status"] == status; });
    if (row == rows.end()) continue;
    all["status"] = status;
    all["reason"] = (*row)["reason"];
  }
  all["rows"] = std::move(rows);
  return all;
}

/// By each row's mean. A row without the figure misses the mark, and so does having no row.
Json judge(const Condition& mark, const Progress& progress) {
  Json verdict{{"text", mark.text},
               {"met", false},
               {"worst", nullptr},
               {"unit", ""},
               {"where", "no row has run"}};
  double least_margin = INFINITY;
  for (const TestResult& test : progress.tests) {
    for (const RowResult& row : test.rows) {
      if (!mark.covers(test.test, row.row) || !row.refusal.empty()) continue;
      const auto value =
          row.failure.empty() ? number_in(statistics(row, mark.metric)["mean"]) : std::nullopt;
      const double margin = value ? mark.margin(*value) : -INFINITY;
      if (margin >= least_margin) continue;
      least_margin = margin;
      verdict["met"] = mark.admits(value);
      verdict["worst"] = value ? Json(*value) : Json{};
      verdict["unit"] = std::ranges::find(test.test.metrics, mark.metric, &Metric::key)->unit;
      verdict["where"] = test.test.id + (row.row.parameters.empty() ? "" : " ") + row.row.name();
    }
  }
  return verdict;
}

std::string test_text(const Json& test) {
  std::string text =
      "\n" +
      printable(fmt::format(
          "{}{} ({})", test["section"].is_null() ? "" : test["section"].get<std::string>() + " ",
          test["title"].get<std::string>(), test["id"].get<std::string>())) +
      "\n";
  std::vector<Json> metrics;
  for (const Json& metric : test["metrics"]) {
    const auto has_it = [&](const Json& row) {
      return !row["metrics"][metric["key"].get<std::string>()].is_null();
    };
    if (metrics.empty() || std::ranges::any_of(test["rows"], has_it)) metrics.push_back(metric);
  }
  Table table{test["parameters"].size()};
  Command head = test["parameters"];
  for (const Json& metric : metrics) {
    head.push_back(metric["key"]);
    if (&metric == metrics.data()) head.emplace_back("CV");
  }
  table.add_row(head);
  std::string remarks;
  for (const Json& row : test["rows"]) {
    Command cells;
    for (const Json& value : row["parameters"]) cells.push_back(value);
    const std::string where = fmt::format("{}{}", fmt::join(cells, " "), cells.empty() ? "" : ": ");
    for (const Json& metric : metrics) {
      Json values = row["metrics"][metric["key"].get<std::string>()];
      cells.push_back(quantity(number_in(values["mean"]), metric["unit"].get<std::string>()));
      if (&metric == metrics.data()) cells.push_back(percent(number_in(values["cv"])));
    }
    table.add_row(cells);
    if (row["reason"].is_string())
      remarks += wrapped("! ", where + row["reason"].get<std::string>());
  }
  for (const Json& note : test["notes"]) remarks += wrapped("* ", note);
  return text + table.render() + remarks;
}

/// The costliest of each cause and rank, with the tests that showed it.
std::string findings_text(const Json& summary) {
  struct Found {
    Json costliest;
    Command tests{};
    int runs = 0;
  };
  std::map<std::string, Found> found;
  std::int64_t all_runs = 0;
  for (const Json& test : summary["tests"]) {
    const std::string id = test["id"];
    for (const Json& row : test["rows"]) {
      all_runs += std::ssize(row["runs"]);
      for (const Json& finding : row["findings"]) {
        const std::string key = finding["cause"].dump() + finding["rank"].dump();
        Found& same = found.try_emplace(key, Found{finding}).first->second;
        if (finding["lost_s"] > same.costliest["lost_s"]) same.costliest = finding;
        if (same.tests.empty() || same.tests.back() != id) same.tests.push_back(id);
        same.runs += finding["runs"].get<int>();
      }
    }
  }
  std::string text;
  for (const auto& [key, each] : found) {
    text +=
        wrapped("Finding: ",
                fmt::format("{} (in {} of {}: {}).", each.costliest["summary"].get<std::string>(),
                            each.runs, counted(all_runs, "run"), fmt::join(each.tests, ", ")));
  }
  return text;
}

}  // namespace

Json summarize(Json head, const Progress& progress, const std::vector<Condition>& marks) {
  head["complete"] = true;
  head["duration_s"] = progress.time_spent.count();
  head["setup"] = progress.setup;
  Command varying;
  for (const TestResult& test : progress.tests) {
    const Json own = test_json(test);
    head["tests"].push_back(own);
    bool varies = false;
    for (const Json& row : own["rows"]) {
      if (row["status"] == "pending") head["complete"] = false;
      Json primary = row["metrics"][test.test.metrics.front().key];
      varies |= number_in(primary["cv"]) > most_variation;
    }
    if (varies) varying.push_back(test.test.id);
  }
  if (head["complete"] == false)
    head["warnings"].push_back(
        "INCOMPLETE: some trials have not run. The same command resumes the suite.");
  if (!varying.empty()) {
    head["warnings"].push_back(fmt::format(
        "Trials vary by over the 5% that the drafts recommend in: {}.", fmt::join(varying, ", ")));
  }
  head["expectations"] = head["coverage"] = Json::array();
  for (const Condition& mark : marks) head["expectations"].push_back(judge(mark, progress));
  for (const auto& [section, title, status, reason] : progress.suite.coverage) {
    head["coverage"].push_back(
        {{"section", section}, {"title", title}, {"status", status}, {"reason", reason}});
  }
  return head;
}

std::string summary_text(const Json& summary) {
  std::string text = printable(summary["title"].get<std::string>()) + "\n";
  if (const Json& setup = summary["setup"]; !setup.is_null()) {
    text += printable(fmt::format("{} ranks, backend {}, transport {}, line rate {}. Each figure "
                                  "is the mean of its trials.",
                                  summary["ranks"].dump(), setup["backend"].dump(),
                                  setup["transport"].dump(),
                                  quantity(number_in(setup["line_rate_bits_per_s"]), "bit/s"))) +
            "\n";
    std::erase(text, '"');
  }
  std::map<std::string, Command> not_run;
  for (const Json& test : summary["tests"]) {
    if (test["rows"].empty()) {
      not_run[test["reason"]].push_back(test["id"]);
    } else {
      text += test_text(test);
    }
  }
  text += "\n";
  for (const auto& [reason, ids] : not_run)
    text += wrapped("Not run: ", fmt::format("{}: {}", fmt::join(ids, ", "), reason));
  text += findings_text(summary);
  for (const Json& warning : summary["warnings"]) text += wrapped("! ", warning);
  for (const Json& mark : summary["expectations"]) {
    text += wrapped(mark["met"] == true ? "Met:    " : "MISSED: ",
                    fmt::format("{} (worst: {}, {})", mark["text"].get<std::string>(),
                                mark["worst"].is_null() ? "not known"
                                                        : quantity(mark["worst"].get<double>(),
                                                                   mark["unit"].get<std::string>()),
                                mark["where"].get<std::string>()));
  }
  return text;
}

std::string listing(const Progress& progress) {
  std::string text;
  for (const TestResult& result : progress.tests) {
    const Test& test = result.test;
    Command metrics, rows;
    Seconds time{0};
    for (const Metric& metric : test.metrics) metrics.push_back(metric.key);
    for (const RowResult& row : result.rows) {
      rows.push_back(row.row.name());
      time += row.estimate * test.trials;
    }
    text += "\n" + printable(test.id + ": " + test.title) + "\n";
    if (!result.skipped.empty()) {
      text += wrapped("  ", "Not run: " + result.skipped);
      continue;
    }
    text += fmt::format("  {} of {}, about {}\n", counted(test.trials, "trial"),
                        counted(std::ssize(rows), "row"), roughly(time));
    if (!rows.front().empty())
      text += wrapped("  rows:    ", fmt::to_string(fmt::join(rows, "; ")));
    text += wrapped("  metrics: ", fmt::to_string(fmt::join(metrics, ", ")));
    for (const std::string& note : test.notes) text += wrapped("  * ", note);
  }
  return text;
}

int status_of(const Json& summary) {
  if (std::ranges::any_of(summary["tests"],
                          [](const Json& test) { return test["status"] == "failed"; }))
    return 1;
  return std::ranges::any_of(summary["expectations"],
                             [](const Json& mark) { return mark["met"] == false; })
             ? 3
             : 0;
}

}  // namespace fabscope::suite
