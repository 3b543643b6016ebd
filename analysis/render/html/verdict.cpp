// The top of the page, which sums up suites as well as runs.
#include <fmt/format.h>

#include "analysis/render/format.h"
#include "analysis/render/html/sections.h"

namespace fabscope::html {
namespace {

class SuiteJudge : public Judge {
 public:
  using Judge::Judge;

  void add_suite(const Suite& suite) {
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
    for (const FindingCard& card : cards) add_finding(card.finding);
    was_diagnosed_ |= !suite.trials.empty();
    lacks_links_ |= std::ranges::none_of(suite.trials, &Suite::Trial::judged_links);
    const std::string of = names_subjects_ ? suite.name + ": " : "";
    verdict_.figures.push_back({of + "Tests done",
                                fmt::format("{} of {}", done, suite.tests.size()),
                                fmt::format("{}{} skipped or not reached",
                                            failed > 0 ? fmt::format("{} failed, ", failed) : "",
                                            std::ssize(suite.tests) - done - failed)});
    if (marks > 0)
      verdict_.figures.push_back({of + "Pass marks met", fmt::format("{} of {}", met, marks), ""});
    verdict_.figures.push_back({of + "Findings", fmt::to_string(cards.size()),
                                "in " + counted(std::ssize(suite.trials), "run")});
    for (const std::string& warning : suite.warnings) say(suite.name, warning);
  }
};

}  // namespace

Verdict verdict_on(const Subjects& subjects) {
  SuiteJudge judge{subjects.count() > 1};
  for (const Suite& suite : subjects.suites) judge.add_suite(suite);
  for (const Run& run : subjects.runs) judge.add_run(run.name, run.report);
  return judge.finish();
}

}  // namespace fabscope::html
