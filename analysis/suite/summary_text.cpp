#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analysis/render/format.h"
#include "analysis/render/table.h"
#include "analysis/suite/summary.h"

namespace fabscope::suite {
namespace {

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
  std::vector<std::string> head = test["parameters"];
  for (const Json& metric : metrics) {
    head.push_back(metric["label"]);
    if (&metric == metrics.data()) head.emplace_back("CV");
  }
  table.add_row(head);
  std::string remarks;
  for (const Json& row : test["rows"]) {
    std::vector<std::string> cells;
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
    std::vector<std::string> tests{};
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
  std::map<std::string, std::vector<std::string>> not_run;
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

std::string roughly(Seconds time) {
  const auto seconds = std::llround(time.count());
  if (seconds < 100) return fmt::format("{} s", seconds);
  const auto minutes = (seconds + 30) / 60;
  if (minutes < 100) return fmt::format("{} min", minutes);
  if (minutes < 72LL * 60) return fmt::format("{} h {} min", minutes / 60, minutes % 60);
  return fmt::format("{:.1f} days", static_cast<double>(minutes) / (24 * 60));
}

std::string listing(const Results& results) {
  std::string text;
  for (const TestResult& result : results.tests) {
    const Test& test = result.test;
    std::vector<std::string> metrics, rows;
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

}  // namespace fabscope::suite
