// The top of the page. It has no pass marks of its own.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analysis/html/quantity.h"
#include "analysis/html/result_charts.h"
#include "analysis/html/sections.h"
#include "analysis/output/format.h"

namespace fabscope::html {
namespace {

constexpr std::size_t most_sentences = 12;

/// The row that took most time: the highest BusBW may be a burst's.
const CollectiveRow* main_row(const Report& report) {
  const auto weight = [](const CollectiveRow& row) {
    if (!row.bandwidth) return -1.0;
    return row.time ? row.time->mean.count() * row.iterations : static_cast<double>(row.size.count);
  };
  const auto row = std::ranges::max_element(report.collectives, {}, weight);
  return row == report.collectives.end() || !row->bandwidth ? nullptr : &*row;
}

std::vector<Verdict::Figure> key_figures(const Report& report) {
  std::vector<Verdict::Figure> figures;
  const auto time = [](Seconds value) { return quantity(value.count(), "s"); };
  const JobTimes& job = report.job;
  if (job.ratio()) {
    figures.push_back(
        {"JCT ratio", figure(job.ratio()),
         fmt::format("JCT {} over a Roofline of {}", time(*job.jct), time(*job.roofline))});
  }
  if (const auto& gap = report.diagnosis.gap; gap && job.fabric_bound) {
    figures.push_back({"Gap to the fabric bound", time(gap->total),
                       "JCT less the bound of " + time(*job.fabric_bound)});
  }
  for (const ServingResult& result : report.results.serving) {
    const auto& measured = result.measured;
    if (!measured) continue;
    figures.push_back({"TTFT P99", time(measured->ttft.p99), result.phase});
    if (measured->itl) figures.push_back({"ITL P99", time(measured->itl->p99), result.phase});
    figures.push_back(
        {"Output tokens per second", figure(measured->output_tokens_per_s), result.phase});
    return figures;
  }
  if (!report.results.fabric.empty()) {
    const FabricResult& last = report.results.fabric.back();
    for (const FabricResult::Figure& each : headline_figures(last)) {
      if (figures.size() < 4)
        figures.push_back({each.label, quantity(each.value, each.unit), last.title()});
    }
  } else if (const CollectiveRow* row = main_row(report)) {
    const bool knows_ranks = !row->in_place || report.logged_runs[row->logged_run].algo_factor;
    figures.push_back({"BusBW", quantity(row->bandwidth->busbw_gbytes_per_s, "GB/s"),
                       fmt::format("{}, {}{}; {}", label_of(*row), to_text(row->size),
                                   knows_ranks ? fmt::format(", n={}, algo_factor {:.4g}",
                                                             row->ranks, row->algo_factor)
                                               : "",
                                   report.setup.library_and_version())});
    if (row->efficiency()) {
      figures.push_back({"That BusBW's share of line rate", percent(row->efficiency()),
                         to_text(*report.setup.line_rate) + " per rank"});
    }
  }
  return figures;
}

class Judge {
 public:
  explicit Judge(bool names_subjects) : names_subjects_{names_subjects} {}

  void add(const Run& run) {
    const Report& report = run.report;
    add_conditions(report.setup);
    if (report.wrong() > 0) problems_.insert("Wrong data");
    if (!report.complete) problems_.insert("Incomplete");
    if (report.has_bad_files) problems_.insert("Damaged files");
    if (report.misses_requirement) problems_.insert("A requirement was not met");
    for (const LoggedRun& logged : report.logged_runs) {
      if (logged.outcome == Outcome::failed) problems_.insert("A run failed");
      if (logged.outcome == Outcome::wrong_values) problems_.insert("Wrong data");
      if (logged.outcome == Outcome::cut_short) problems_.insert("Incomplete");
    }
    for (const Finding& finding : report.diagnosis.findings) add(finding);
    was_diagnosed_ |= report.diagnosis.operations_examined > 0;
    lacks_links_ |= report.logged_runs.empty() && !report.diagnosis.judged_links;
    if (names_subjects_) {
      std::vector<std::string> parts;
      for (const Verdict::Figure& each : key_figures(report))
        parts.push_back(fmt::format("{} {} ({})", each.label, each.value, each.note));
      parts.resize(std::min<std::size_t>(parts.size(), 1));
      if (report.logged_runs.empty())
        parts.push_back(counted(std::ssize(report.diagnosis.findings), "finding"));
      if (!parts.empty())
        results_.push_back(fmt::format("{}: {}.", run.name, fmt::join(parts, "; ")));
    } else {
      verdict_.figures = key_figures(report);
    }
    for (const std::string& warning : report.warnings) say(run.name, warning);
  }

  void add(const Suite& suite) {
    add_conditions(suite.setup);
    add_condition("profile: " + suite.profile);
    const auto failed = std::ranges::count_if(suite.tests, &Suite::Test::has_failed);
    const auto done = std::ranges::count_if(suite.tests, [](const Suite::Test& test) {
      return test.status == "done" && !test.has_failed();
    });
    const auto met = std::ranges::count(suite.expectations, true, &Suite::Expectation::is_met);
    const auto marks = std::ssize(suite.expectations);
    if (!suite.complete) problems_.insert("Incomplete");
    if (failed > 0) problems_.insert(counted(failed, "test") + " failed");
    if (met < marks) problems_.insert(counted(marks - met, "pass mark") + " missed");
    marks_ += marks;
    const std::vector<FindingCard> cards = finding_cards(suite);
    for (const FindingCard& card : cards) add(card.finding);
    was_diagnosed_ |= !suite.trials.empty();
    lacks_links_ |= std::ranges::none_of(suite.trials, &Suite::Trial::judged_links);
    const std::string of = names_subjects_ ? suite.name + ": " : "";
    verdict_.figures.push_back({of + "Tests done",
                                fmt::format("{} of {}", done, suite.tests.size()),
                                fmt::format("{} failed, {} skipped or not reached", failed,
                                            std::ssize(suite.tests) - done - failed)});
    if (marks > 0)
      verdict_.figures.push_back({of + "Pass marks met", fmt::format("{} of {}", met, marks), ""});
    verdict_.figures.push_back({of + "Findings", fmt::to_string(cards.size()),
                                "in " + counted(std::ssize(suite.trials), "run")});
    for (const std::string& warning : suite.warnings) say(suite.name, warning);
  }

  Verdict finish() {
    using enum Verdict::Tone;
    verdict_.tone = !problems_.empty() ? failed
                    : costliest_       ? findings
                    : marks_ > 0       ? passed
                                       : neutral;
    std::vector<std::string> parts{problems_.begin(), problems_.end()};
    if (problems_.empty() && marks_ > 0) parts.emplace_back("All pass marks are met");
    if (costliest_) {
      parts.push_back(counted(findings_, "finding") +
                      (findings_ > 1 ? ", of which the costliest is " : ": ") +
                      costliest_->summary);
    } else if (problems_.empty()) {
      parts.emplace_back(!was_diagnosed_ ? "Measured, but not diagnosed"
                         : lacks_links_  ? "No findings, but the links could not be judged"
                                         : "No findings");
    }
    verdict_.headline = fmt::to_string(fmt::join(parts, ". "));
    std::ranges::move(results_, std::back_inserter(verdict_.sentences));
    if (const std::size_t all = verdict_.sentences.size(); all > most_sentences) {
      verdict_.sentences.resize(most_sentences);
      verdict_.sentences.push_back(
          fmt::format("The sections below have {} more.", all - most_sentences));
    }
    if (marks_ == 0)
      verdict_.sentences.emplace_back("The drafts set no pass marks, and none were given.");
    return std::move(verdict_);
  }

 private:
  void add(const Finding& finding) {
    ++findings_;
    if (!costliest_ || finding.lost > costliest_->lost) costliest_ = finding;
  }

  void say(const std::string& name, const std::string& sentence) {
    verdict_.sentences.push_back(names_subjects_ ? name + ": " + sentence : sentence);
  }

  void add_condition(const std::string& text) {
    if (std::ranges::count(verdict_.conditions, text) == 0) verdict_.conditions.push_back(text);
  }

  void add_conditions(const Setup& setup) {
    if (setup.ranks > 0 && setup.hosts > 0)
      add_condition(counted(setup.ranks, "rank") + " on " + counted(setup.hosts, "host"));
    if (!setup.backend.empty()) add_condition("backend: " + setup.backend);
    if (!setup.transport.empty()) add_condition("transport: " + setup.transport);
    add_condition("line rate: " + (setup.line_rate ? to_text(*setup.line_rate) : "unknown"));
    if (setup.lab_burst) add_condition("in the lab: no real fabric");
  }

  bool names_subjects_;
  Verdict verdict_;
  std::set<std::string> problems_;
  std::vector<std::string> results_;  ///< They come after the warnings, and are cut first.
  std::optional<Finding> costliest_;
  std::int64_t findings_ = 0, marks_ = 0;
  bool was_diagnosed_ = false, lacks_links_ = false;
};

}  // namespace

Verdict verdict_on(const Subjects& subjects) {
  Judge judge{subjects.count() > 1};
  for (const Suite& suite : subjects.suites) judge.add(suite);
  for (const Run& run : subjects.runs) judge.add(run);
  return judge.finish();
}

}  // namespace fabscope::html
