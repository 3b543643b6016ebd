// A suite, section by section.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analysis/render/format.h"
#include "analysis/render/html/scale.h"
#include "analysis/render/html/sections.h"
#include "analysis/render/report_tables.h"

namespace fabscope::html {
namespace {

constexpr std::size_t max_anomalies = 60;

std::string title_of(const Suite::Test& test) {
  return test.section.empty() ? test.title : fmt::format("Test {}: {}", test.section, test.title);
}

std::string status_of(const std::string& status, const std::string& reason) {
  return (status == "pending" ? "not reached" : status) + (reason.empty() ? "" : ": " + reason);
}

std::string cell_of(const std::optional<Suite::Summary>& summary, const Suite::Metric& metric) {
  if (!summary) return absent;
  if (summary->pooled && summary->trials > 1)
    return quantity(summary->pooled, metric.unit) + " pooled";
  const bool has_interval =
      summary->half_interval > 0 && metric.unit != "bool" && summary->mean != 0;
  return quantity(summary->mean, metric.unit) +
         (has_interval
              ? fmt::format(" ±{:.1f}%", 100 * *summary->half_interval / std::abs(summary->mean))
              : "");
}

TitledTable results_of(const Suite::Test& test) {
  Table table{test.parameters.size()};
  std::vector<std::string> titles = test.parameters;
  std::vector<std::string> points(titles.size());
  for (const Suite::Metric& metric : test.metrics) {
    titles.push_back(metric.label);
    points.push_back(metric.observation_point.empty() ? "" : "(" + metric.observation_point + ")");
  }
  titles.emplace_back("trials");
  table.add_row(titles);
  table.add_row(points);
  bool has_intervals = false;
  for (const Suite::Case& each : test.cases) {
    std::vector<std::string> cells = each.values;
    std::int64_t trials = 0;
    for (std::size_t i = 0; i < test.metrics.size(); ++i) {
      cells.push_back(cell_of(each.metrics[i], test.metrics[i]));
      has_intervals |= cells.back().find("±") != std::string::npos;
      if (each.metrics[i]) trials = std::max(trials, each.metrics[i]->trials);
    }
    const std::string of =
        each.attempted > trials ? fmt::format("{} of {}, ", trials, *each.attempted) : "";
    cells.push_back(each.status == "done" ? fmt::to_string(trials)
                                          : of + status_of(each.status, ""));
    table.add_row(std::move(cells));
  }
  return {.title = "Results",
          .table = table,
          .heading_rows = 2,
          .footnote =
              has_intervals ? "Means, ± the 95% confidence interval as a share of the mean." : ""};
}

void add_test(Document& document, const Suite::Test& test, const Setup& setup) {
  const Part part = test.tier == "primary"  ? Part::primary
                    : test.tier == "health" ? Part::health
                                            : Part::secondary;
  document.add(part, Heading{title_of(test),
                             fmt::format("{}; backend: {}", test.id, or_absent(setup.backend))});
  if (test.status != "done")
    document.add(part, Paragraph{"This test: " + status_of(test.status, test.reason)});
  document.add_all(part, test_charts(test, setup));
  if (!test.cases.empty()) document.add(part, results_of(test));
  document.add(part, Bullets{test.notes});
}

void add_expectations(Document& document, const Suite& suite) {
  Table table{3};
  table.add_row({"pass mark", "", "worst at", "worst value"});
  for (const Suite::Expectation& each : suite.expectations)
    table.add_row({each.text, each.is_met ? "met" : "MISSED", or_absent(each.where),
                   quantity(each.worst, each.unit)});
  if (table.rows() > 1)
    document.add(Part::findings, TitledTable{"The operator's pass marks", table});
}

void add_suite_configuration(Document& document, const Suite& suite) {
  Facts facts{{"method", suite.draft},
              {"profile", suite.profile},
              {"started", suite.started},
              {"duration", suite.duration_s ? quantity(suite.duration_s, "s") : ""}};
  if (!suite.uet_service.empty())
    facts.emplace_back("UET service", suite.uet_service + " (as stated by the operator)");
  if (!suite.trials.empty()) {
    for (auto& fact : setup_facts(Report{.setup = suite.setup})) facts.push_back(std::move(fact));
  }
  document.add(Part::configuration, FactList{facts});
}

void add_suite_anomalies(Document& document, const Suite& suite) {
  std::vector<std::string> items = suite.warnings;
  std::map<std::string, std::vector<std::string>> skipped;
  for (const Suite::Test& test : suite.tests) {
    if (test.status == "skipped") skipped[status_of(test.status, test.reason)].push_back(test.id);
    if (test.status != "done" && test.status != "skipped")
      items.push_back(fmt::format("{}: {}", title_of(test), status_of(test.status, test.reason)));
    std::map<std::string, std::vector<std::string>> cases;
    for (const Suite::Case& each : test.cases) {
      if (each.status != "done" &&
          (each.status != test.status || (!each.reason.empty() && each.reason != test.reason)))
        cases[status_of(each.status, each.reason)].push_back("(" + test.name_of(each) + ")");
    }
    for (const auto& [status, names] : cases)
      items.push_back(fmt::format("{}, at {}: {}", title_of(test), some_of(names, 3), status));
  }
  for (const auto& [status, ids] : skipped)
    items.push_back(fmt::format("{}: {}", fmt::join(ids, ", "), status));
  for (const auto& [warning, runs] : suite.run_warnings)
    items.push_back(fmt::format("{}: {}", some_of(runs, 2), warning));
  if (const std::size_t all = items.size(); all > max_anomalies) {
    items.resize(max_anomalies);
    items.push_back(
        fmt::format("suite.json and the runs' analysis.json have {} more.", all - max_anomalies));
  }
  document.add(Part::anomalies, Bullets{items});
  Table table{4};
  table.add_row({"section", "test", "", "why"});
  for (const Suite::Coverage& each : suite.coverage)
    table.add_row({each.section, each.title, each.status, each.reason});
  if (table.rows() > 1)
    document.add(Part::anomalies, TitledTable{"What the suite covers of the draft", table});
}

void add_trial_accounting(Document& document, const Suite& suite) {
  std::int64_t attempted = 0;
  std::vector<std::string> excluded;
  for (const Suite::Test& test : suite.tests) {
    for (const Suite::Case& each : test.cases) {
      attempted += each.attempted.value_or(0);
      excluded.insert(excluded.end(), each.excluded.begin(), each.excluded.end());
    }
  }
  if (attempted == 0) return;
  document.add(
      Part::repeatability,
      Paragraph{fmt::format("Of {} attempted, the results include {}.", counted(attempted, "trial"),
                            excluded.empty() ? "all" : "all but these")});
  document.add(Part::repeatability, Bullets{excluded});
}

void add_suite_repeatability(Document& document, const Suite& suite) {
  Table table{3};
  table.add_row({"test", "primary metric", "highest CV at", "cases", "trials of each", "highest CV",
                 "5% or more"});
  std::int64_t all_repeated = 0, all_varying = 0;
  for (const Suite::Test& test : suite.tests) {
    std::set<std::int64_t> trials;
    std::optional<double> highest;
    std::string where;
    std::int64_t cases = 0, varying = 0;
    for (const Suite::Case& each : test.cases) {
      if (each.metrics.empty() || !each.metrics[0]) continue;
      const std::optional<double> variation = each.metrics[0]->variation;
      trials.insert(each.metrics[0]->trials);
      ++cases;
      all_repeated += variation.has_value();
      varying += variation >= typical_variation;
      if (variation > highest) std::tie(highest, where) = std::pair{variation, test.name_of(each)};
    }
    if (cases == 0) continue;
    all_varying += varying;
    table.add_row({title_of(test), test.metrics[0].label, or_absent(where), fmt::to_string(cases),
                   fmt::to_string(fmt::join(trials, ", ")), percent(highest),
                   highest ? counted(varying, "case") : absent});
  }
  add_trial_accounting(document, suite);
  if (table.rows() == 1) return;
  document.add(Part::repeatability, Paragraph{variation_statement(all_varying, all_repeated)});
  document.add(Part::repeatability, TitledTable{"Each test's primary metric", table});
}

}  // namespace

std::vector<FindingCard> finding_cards(const Suite& suite) {
  std::map<std::tuple<Cause, std::optional<int>, std::string>, FindingCard> places;
  for (const Suite::Test& test : suite.tests) {
    for (const Suite::Case& each : test.cases) {
      std::set<const FindingCard*> counted_here;
      for (const Finding& finding : each.findings) {
        const std::string name = test.name_of(each);
        const FindingCard card{finding, title_of(test) + (name.empty() ? "" : " (" + name + ")"),
                               0};
        FindingCard& kept =
            places.try_emplace({finding.cause, finding.rank, finding.host}, card).first->second;
        if (finding.lost > kept.finding.lost) kept = {finding, card.seen_in, kept.times};
        kept.times += counted_here.insert(&kept).second;
      }
    }
  }
  std::vector<FindingCard> cards;
  cards.reserve(places.size());
  for (auto& entry : places) cards.push_back(std::move(entry.second));
  std::ranges::stable_sort(cards, std::greater{},
                           [](const FindingCard& card) { return card.finding.lost; });
  return cards;
}

void add_suite(Document& document, const Suite& suite) {
  std::vector<FindingCard> cards = finding_cards(suite);
  const std::size_t all = cards.size();
  cards.resize(std::min(all, max_findings));
  document.add_all(Part::findings, cards);
  if (all == 0 || all > max_findings) {
    document.add(
        Part::findings,
        Paragraph{all == 0 ? "None." : fmt::format("suite.json has {} more.", all - max_findings)});
  }
  add_expectations(document, suite);
  add_suite_configuration(document, suite);
  Tables ports = port_tables(suite.ports);
  if (!ports.empty()) {
    ports.front().preface =
        "By test: the highest utilization in any of its runs, and the sums of "
        "their counters, with set-up and warm-up.";
  }
  document.add_all(Part::health, ports);
  for (const Suite::Test& test : suite.tests) {
    if (test.status != "skipped") add_test(document, test, suite.setup);
  }
  add_suite_anomalies(document, suite);
  add_suite_repeatability(document, suite);
  for (const Run& run : suite.closer_looks) {
    const std::string& backend = run.report.setup.backend;
    document.turn_to(run.name, backend,
                     Heading{"A closer look at " + run.name, "backend: " + backend});
    add_closer_look(document, run);
  }
}

}  // namespace fabscope::html
