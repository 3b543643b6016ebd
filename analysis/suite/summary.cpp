#include "analysis/suite/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "analysis/compare/interval.h"

namespace fabscope::suite {
namespace {

/// By nearest rank. `key` is like round_trip_p999_s.
void add_pooled(Json& all, const std::string& key, const std::map<double, double>& counts) {
  const std::size_t first = key.rfind("_p") + 2;
  const double share = std::stod("0." + key.substr(first, key.rfind('_') - first));
  double samples = 0, below = 0;
  for (const auto& entry : counts) samples += entry.second;
  all["samples"] = std::llround(samples);
  all["pooled"] = std::ranges::find_if(counts, [&](const auto& entry) {
                    return (below += entry.second) >= share * samples - 1e-6;
                  })->first;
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
  if (row.pooled.contains(key) && key.find("_p") != std::string::npos)
    add_pooled(all, key, row.pooled.at(key));
  if (values.size() == 1) return all;
  const double deviation = std::sqrt(variance_of(values));
  all["cv"] = json(variation_of(values));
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
  all["reason"] = json(row.failure.empty() ? row.refusal : row.failure);
  all["ranks"] = row.row.ranks;
  all["options"] = row.row.options;
  all["runs"] = row.runs;
  all["trials_attempted"] = row.refusal.empty() ? row.ended : std::ssize(row.runs);
  all["trials_included"] = row.trials.size();
  all["excluded"] = row.excluded;
  for (const Metric& metric : test.metrics)
    all["metrics"][metric.key] = statistics(row, metric.key);
  all["findings"] = row.findings;
  return all;
}

Json test_json(const TestResult& result) {
  const Test& test = result.test;
  Json all{{"id", test.id},     {"section", json(test.section)}, {"title", test.title},
           {"tier", test.tier}, {"workload", test.workload},     {"status", nullptr},
           {"reason", nullptr}, {"notes", test.notes},           {"parameters", Json::array()}};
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
  all["reason"] = json(result.skipped);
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
Json judge(const Condition& mark, const Results& results) {
  Json verdict{{"text", mark.text},
               {"met", false},
               {"worst", nullptr},
               {"unit", ""},
               {"where", "no row has run"}};
  double min_margin = INFINITY;
  for (const TestResult& test : results.tests) {
    for (const RowResult& row : test.rows) {
      if (!mark.covers(test.test, row.row) || !row.refusal.empty()) continue;
      const auto value =
          row.failure.empty() ? number_in(statistics(row, mark.metric)["mean"]) : std::nullopt;
      const double margin = value ? mark.margin(*value) : -INFINITY;
      if (margin >= min_margin) continue;
      min_margin = margin;
      verdict["met"] = mark.admits(value);
      verdict["worst"] = value ? Json(*value) : Json{};
      verdict["unit"] = std::ranges::find(test.test.metrics, mark.metric, &Metric::key)->unit;
      verdict["where"] = test.test.id + (row.row.parameters.empty() ? "" : " ") + row.row.name();
    }
  }
  return verdict;
}

}  // namespace

Json summarize(Json head, const Results& results, const std::vector<Condition>& marks) {
  head["complete"] = true;
  head["duration_s"] = results.time_spent.count();
  head["setup"] = results.setup;
  std::vector<std::string> varying;
  for (const TestResult& test : results.tests) {
    const Json own = test_json(test);
    head["tests"].push_back(own);
    bool varies = false;
    for (const Json& row : own["rows"]) {
      if (row["status"] == "pending") head["complete"] = false;
      Json primary = row["metrics"][test.test.metrics.front().key];
      varies |= number_in(primary["cv"]) >= typical_variation;
    }
    if (varies) varying.push_back(test.test.id);
  }
  if (head["complete"] == false)
    head["warnings"].push_back(
        "INCOMPLETE: some trials have not run. The same command resumes the suite.");
  if (!varying.empty()) {
    head["warnings"].push_back(
        fmt::format("Trials vary by 5% or more, which the drafts give as typical, in: {}.",
                    fmt::join(varying, ", ")));
  }
  head["expectations"] = head["coverage"] = Json::array();
  for (const Condition& mark : marks) head["expectations"].push_back(judge(mark, results));
  for (const auto& [section, title, status, reason] : results.suite.coverage) {
    head["coverage"].push_back(
        {{"section", section}, {"title", title}, {"status", status}, {"reason", reason}});
  }
  return head;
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
