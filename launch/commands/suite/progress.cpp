#include "launch/commands/suite/progress.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "analysis/render/table.h"
#include "analysis/suite/summary.h"

namespace fabscope::suite {
namespace {

namespace fs = std::filesystem;

/// Doublings that a search is taken to need, for the estimate.
constexpr std::int64_t usual_doublings = 6;

/// NaN if there is none.
double number_at(const Json& analysis, const std::string& path) try {
  return analysis.at(Json::json_pointer{"/" + path}).get<double>();
} catch (const Json::exception&) {
  return NAN;
}

/// A fabric workload names its figures itself, and its last word on one holds.
Figures figures_of(TestResult& result, const Json& analysis) {
  Figures figures;
  for (Metric& metric : result.test.metrics) {
    double value = metric.at.empty() ? NAN : number_at(analysis, metric.at);
    if (!metric.per.empty()) value /= number_at(analysis, metric.per);
    for (const Json& trial : analysis.value("fabric", Json::array())) {
      for (const Json& figure : trial.at("figures")) {
        const std::string key = figure.at("key");
        if (metric.at.starts_with("fabric/") && metric.at.ends_with("/" + key))
          result.observation_points[metric.key] = figure.at("observation_point");
        if (!metric.at.empty() || key != metric.key) continue;
        metric.label = figure.at("label");
        metric.unit = figure.at("unit");
        result.observation_points[metric.key] = figure.at("observation_point");
        value = number_at(figure, "value");
      }
    }
    if (std::isfinite(value)) figures[metric.key] = value;
  }
  return figures;
}

/// Of each metric that is a percentile of samples whose histogram the run has.
void pool_samples(const Test& test, const Json& analysis, RowResult& row) {
  const Json trials = analysis.value("fabric", Json::array());
  for (const Metric& metric : test.metrics) {
    const bool is_of_first = metric.at.starts_with("fabric/0/");
    const std::string key = is_of_first ? metric.at.substr(metric.at.rfind('/') + 1) : metric.key;
    const Json* histogram = nullptr;
    for (const Json& trial : trials) {
      for (const Json& figure : is_of_first&& histogram ? Json::array() : trial.at("figures")) {
        if (figure.at("key") != key) continue;
        const std::string label = figure.at("label");
        for (const Json& series : trial.at("series")) {
          if (series.at("label") == label.substr(0, label.rfind(", P")) + ", histogram")
            histogram = &series;
        }
      }
    }
    for (std::size_t i = 0; histogram && i < histogram->at("x").size(); ++i)
      row.pooled[metric.key][histogram->at("x")[i]] += histogram->at("y")[i].get<double>();
  }
}

/// Named for what it holds, so that a changed list cannot pass one row's run for another's.
std::string folder_name(const Row& row) {
  std::string name;
  for (const char letter : row.name()) {
    const bool is_plain = std::isalnum(static_cast<unsigned char>(letter)) || letter == '-' ||
                          letter == '=' || letter == '.';
    name += is_plain        ? std::string{letter}
            : letter == ' ' ? ","
                            : fmt::format("_{:02x}", static_cast<unsigned char>(letter));
  }
  return name.empty() ? "" : name + ",";
}

/// Makes a run in a folder with that suffix. Empty unless it went well.
using Attempt = std::function<std::optional<Figures>(const Row&, const std::string& suffix)>;

/// The figures of the highest value that held; none if no value did.
std::optional<Figures> search(const Test& test, Row row, const Attempt& attempt) {
  const Search& search = *test.search;
  Figures best;
  double held = 0, broke = INFINITY;
  for (std::int64_t halvings = 0; held < search.maximum;) {
    if (std::isfinite(broke) && (held == 0 || halvings++ == search.halvings)) break;
    double value = std::isfinite(broke) ? (held + broke) / 2
                                        : std::clamp(2 * held, search.from, search.maximum);
    if (search.is_whole) value = std::floor(value);
    if (value == held) break;
    row.options[search.option] = fmt::to_string(value);
    const auto seen = attempt(row, fmt::format(",{}={}", search.option, value));
    if (!seen) return std::nullopt;
    const bool holds = std::ranges::all_of(search.conditions, [&](const std::string& text) {
      const Condition condition = Condition::parse(text, row.options);
      return seen->contains(condition.metric) && condition.admits(seen->at(condition.metric));
    });
    (holds ? held : broke) = value;
    if (holds) (best = *seen)[test.metrics.front().key] = value;
  }
  return best;
}

void leave_out_what_cannot_run(TestResult& result, const Launcher& launcher) {
  Test& test = result.test;
  std::vector<std::pair<std::string, std::vector<std::string>>> left_out;
  for (const Row& row : test.rows) {
    try {
      const Seconds estimate = launcher.estimate(test, row);
      if (test.longest && estimate > *test.longest) {
        throw InputError{
            fmt::format("a run would take over this profile's {}.", roughly(*test.longest))};
      }
      result.rows.push_back(
          {row, estimate * (test.search ? usual_doublings + test.search->halvings : 1)});
    } catch (const InputError& error) {
      // Reasons that differ only in their numbers are told once.
      const auto gist = [](std::string text) {
        std::erase_if(text, [](unsigned char letter) { return std::isdigit(letter); });
        return text;
      };
      const auto same = std::ranges::find(left_out, gist(error.what()),
                                          [&](const auto& entry) { return gist(entry.first); });
      (same == left_out.end() ? left_out.emplace_back(error.what(), Command{}) : *same)
          .second.push_back(row.name());
    }
  }
  if (result.rows.empty()) result.skipped = left_out.front().first;
  for (const auto& [reason, names] : result.rows.empty() ? decltype(left_out){} : left_out) {
    test.notes.push_back(
        fmt::format("Not run: {}{}: {}", names.front(),
                    names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : "", reason));
  }
}

/// Keeps the costliest of each cause and rank, and counts the `runs` that had one.
void add_finding(Json& kept, Json finding) {
  finding["runs"] = 1;
  for (Json& other : kept) {
    if (other["cause"] != finding["cause"] || other["rank"] != finding["rank"]) continue;
    const int runs = other["runs"].get<int>() + 1;
    if (finding["lost_s"] > other["lost_s"]) other = finding;
    other["runs"] = runs;
    return;
  }
  kept.push_back(finding);
}

}  // namespace

Progress::Progress(Suite definition, const Launcher& launcher, const std::vector<std::string>& only,
                   fs::path folder)
    : Results{std::move(definition)}, launcher_{launcher}, folder_{std::move(folder)} {
  for (const Test& test : suite.tests) {
    TestResult& result = tests.emplace_back(TestResult{test});
    const bool is_named = std::ranges::count(only, test.id) > 0;
    if (!is_named && !only.empty()) {
      result.skipped = "not named by --only.";
    } else if (!is_named && !test.lab_faults.empty() && !launcher.in_lab()) {
      result.skipped =
          fmt::format("someone must fail a link while it runs. Give --only {}.", test.id);
    }
    // What it has given before stays in the results.
    if (result.skipped.empty() || fs::exists(folder_ / test.id))
      leave_out_what_cannot_run(result, launcher);
  }
}

void Progress::take(TestResult& test, RowResult& row, const std::string& run,
                    const Outcome& outcome) {
  row.runs.push_back(run);
  time_spent += outcome.time;
  if (outcome.status == Outcome::Status::failed && row.failure.empty())
    row.failure = run + ": " + outcome.reason;
  if (outcome.status == Outcome::Status::skipped) row.refusal = outcome.reason;
  if (outcome.status == Outcome::Status::done) {
    pool_samples(test.test, outcome.analysis, row);
  } else {
    row.excluded.push_back({{"run", run}, {"reason", outcome.reason}});
  }
  if (outcome.analysis.is_null()) return;
  // A test on some of the ranks has seen only some of the NICs.
  const Json& own = outcome.analysis.at("setup");
  const auto size_of = [](const Json& any) {
    return any.is_null() ? 0 : any.at("nics").size() + any.value("ranks", 0U);
  };
  if (size_of(own) > size_of(setup)) setup = own;
  std::vector<std::string>& notes = test.test.notes;
  const auto note = [&](const std::string& text) {
    const auto begins_alike = [&](const std::string& other) {
      return other.substr(0, 40) == text.substr(0, 40);
    };
    if (std::ranges::none_of(notes, begins_alike)) notes.push_back(text);
  };
  for (const Json& finding : outcome.analysis.at("findings")) {
    if (std::ranges::count(test.test.provokes, finding.at("cause").get<std::string>()) > 0) {
      note("As intended, the diagnosis found " + finding.at("summary").get<std::string>() + ".");
    } else {
      add_finding(row.findings, finding);
    }
  }
  for (const Json& warning : outcome.analysis.at("warnings")) note(warning);
  for (const Json& trial : outcome.analysis.value("fabric", Json::array())) {
    for (const Json& text : trial.at("notes")) note(text.get<std::string>() + " (" + run + ")");
  }
}

bool Progress::make_trial(TestResult& test, RowResult& row, const Source& source) {
  const std::string name =
      fmt::format("{}/{}trial={}", test.test.id, folder_name(row.row), row.ended + 1);
  std::vector<std::pair<std::string, Outcome>> runs;
  bool lacks_a_run = false;
  const Attempt attempt = [&](const Row& own, const std::string& suffix) -> std::optional<Figures> {
    auto outcome = source(own, folder_ / (name + suffix));
    lacks_a_run = !outcome;
    if (lacks_a_run) return std::nullopt;
    const Outcome& made = runs.emplace_back(name + suffix, std::move(*outcome)).second;
    return made.status == Outcome::Status::done ? std::optional{figures_of(test, made.analysis)}
                                                : std::nullopt;
  };
  const auto figures =
      test.test.search ? search(test.test, row.row, attempt) : attempt(row.row, "");
  if (lacks_a_run) return false;
  for (const auto& [run, outcome] : runs) take(test, row, run, outcome);
  if (figures) row.trials.push_back(*figures);
  if (const auto& wanted = test.test.search; wanted && figures && figures->empty()) {
    test.test.notes.push_back(fmt::format("{}: not even at {} {} does this hold: {}.", name,
                                          wanted->option, wanted->from,
                                          fmt::join(wanted->conditions, " and ")));
  }
  // What was refused once would be again.
  row.ended = row.refusal.empty() ? row.ended + 1 : test.test.trials;
  return true;
}

void Progress::recall() {
  const Source saved = [](const Row&, const fs::path& folder) { return Outcome::recall(folder); };
  for (TestResult& test : tests) {
    for (RowResult& row : test.rows) {
      while (row.ended < test.test.trials && make_trial(test, row, saved)) continue;
    }
  }
}

void Progress::run(const std::function<void()>& save) {
  const std::int64_t total = trials_left();
  for (TestResult& test : tests) {
    if (!test.skipped.empty()) continue;
    const Source source = [&](const Row& row, const fs::path& folder) {
      const auto saved = Outcome::recall(folder);
      return saved ? *saved : launcher_.run(test.test, row, folder);
    };
    // A row's trials lie apart, so that their variation is not that of one moment.
    for (std::int64_t trial = 0; trial < test.test.trials; ++trial) {
      for (RowResult& row : test.rows) {
        if (row.ended != trial) continue;
        fmt::print(stderr, "[{}/{}] {}{}{}, trial {} of {}; about {} left\n",
                   total - trials_left() + 1, total, test.test.id,
                   row.row.parameters.empty() ? "" : " ", printable(row.row.name()), trial + 1,
                   test.test.trials, roughly(time_left()));
        if (!test.test.lab_faults.empty() && !launcher_.in_lab() &&
            row.row.options.contains("fail-at")) {
          fmt::print(stderr,
                     "  Fail the link a little over {} from now, and restore it when this run has "
                     "ended.\n",
                     row.row.options.at("fail-at"));
        }
        const bool had_failed = !row.failure.empty();
        make_trial(test, row, source);
        if (!had_failed && !row.failure.empty())
          fmt::print(stderr, "  FAILED: {}\n", printable(row.failure));
        save();
      }
    }
  }
}

Seconds Progress::time_left() const {
  Seconds left{0};
  for (const TestResult& test : tests) {
    for (const RowResult& row : test.rows)
      left += test.skipped.empty() * (test.test.trials - row.ended) * row.estimate;
  }
  return left;
}

std::int64_t Progress::trials_left() const {
  std::int64_t left = 0;
  for (const TestResult& test : tests) {
    for (const RowResult& row : test.rows)
      left += test.skipped.empty() * (test.test.trials - row.ended);
  }
  return left;
}

}  // namespace fabscope::suite
