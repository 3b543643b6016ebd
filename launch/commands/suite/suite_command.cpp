// `fabscope suite`: a series of runs from a data file, in a folder that it can resume.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analysis/render/format.h"
#include "analysis/render/html/html_report.h"
#include "analysis/render/whole_file.h"
#include "analysis/suite/summary.h"
#include "launch/commands/commands.h"
#include "launch/commands/suite/claim.h"
#include "launch/commands/suite/progress.h"
#include "launch/process/scratch_folder.h"
#include "workloads/input/json_text.h"
#include "workloads/input/text.h"

namespace fabscope {
namespace suite {
namespace {

namespace fs = std::filesystem;

/// `name` is a built-in suite's, or a file's.
fs::path find_suite(const std::string& name) {
  if (name == "training" || name == "inference") return built_in(name + ".toml");
  if (fs::is_regular_file(name)) return fs::absolute(name);
  throw InputError{
      fmt::format("'{}' is no suite. Use training, inference, screen, or a TOML file.", name)};
}

std::vector<std::string> read_only(const Options& own, const Suite& suite) {
  const auto read = [&](const std::string& list) {
    Command ids;
    for (const Test& test : suite.tests) ids.push_back(test.id);
    const Command chosen = split(list);
    for (const std::string& id : chosen.empty() ? Command{""} : chosen) {
      if (std::ranges::count(ids, id) == 0)
        throw InputError{fmt::format("'{}' is not one of: {}.", id, fmt::join(ids, ", "))};
    }
    return chosen;
  };
  return own.get("only", read).value_or(Command{});
}

/// What the results depend on. The words round them may change between two sittings.
Json settings_of(const Suite& suite, const std::string& profile, const Launcher& launcher) {
  Json settings = launcher.settings();
  settings["profile"] = profile;
  for (const Test& test : suite.tests) {
    Json& own = settings["tests"][test.id];
    own = {{"workload", test.workload},
           {"requests_for_s", json(test.requests_for)},
           {"lab_faults", test.lab_faults}};
    for (const Row& row : test.rows)
      own["rows"].push_back({{"name", row.name()}, {"ranks", row.ranks}, {"options", row.options}});
  }
  return settings;
}

void announce(const Progress& progress, const Launcher& launcher) {
  fmt::print(stderr, "{}: {}{}, about {} if the fabric keeps its line rate.\n", progress.suite.name,
             progress.time_spent > Seconds{0} ? "resuming with " : "",
             counted(progress.trials_left(), "trial"), roughly(progress.time_left()));
  Command congesting;
  for (const TestResult& test : progress.tests) {
    if (test.test.congests && test.skipped.empty()) congesting.push_back(test.test.id);
  }
  if (congesting.empty()) return;
  fmt::print(
      stderr, "{}",
      wrapped("! ", fmt::format(
                        "Congestion tests need a fabric of their own: {}. They fill the switches' "
                        "queues, and can pause or drop other jobs' traffic.{}",
                        fmt::join(congesting, ", "),
                        launcher.in_lab() ? " The lab is one." : " --only chooses the tests.")));
}

Json head_of(const Arguments& arguments, const Suite& suite, const std::string& profile) {
  const auto uet = arguments.job.text("uet-service");
  Json head{{"format_version", 1},
            {"suite", suite.name},
            {"title", suite.title},
            {"draft", suite.draft},
            {"profile", profile},
            {"ranks", *arguments.own.integer("np", 2, INT32_MAX)},
            {"uet_service", uet ? Json(*uet) : Json{}},
            {"warnings", Json::array()}};
  if (suite.draft.empty()) return head;
  if (profile == "quick") {
    head["warnings"].push_back(
        "SHORTENED: the quick profile has fewer and shorter trials than the draft asks for.");
  }
  if (suite.is_changed || (profile == "full" && arguments.own.has("trials"))) {
    head["warnings"].push_back(
        "CHANGED: flags have replaced some of the draft's values. Each row lists its options.");
  }
  return head;
}

int run_suite(const Arguments& arguments) {
  const Options& own = arguments.own;
  const fs::path file = find_suite(arguments.subjects[0]);
  if (!own.has("np")) own.reject("np", "give the number of ranks.");
  for (const Flag& flag : screen_flags()) {
    if (own.has(flag.name)) own.reject(flag.name, "this is for `suite screen`. Leave it out.");
  }
  const std::string profile = own.choice("profile", {"quick", "full"}).value_or("quick");
  Launcher launcher{arguments};
  const auto ranks = static_cast<int>(*own.integer("np", 2, INT32_MAX));
  Suite suite = read_suite(file, profile, ranks);
  launcher.apply_flags(suite);
  for (Test& test : suite.tests)
    test.trials = own.integer("trials", 1, 10'000).value_or(test.trials);
  const std::vector<Condition> marks = read_marks(arguments.list("expect"), suite);
  const std::vector<std::string> only = read_only(own, suite);
  Json head = head_of(arguments, suite, profile);

  std::optional<ScratchFolder> scratch;
  if (!own.has("list") && own.text("out").value_or("").empty())
    own.reject("out", "give a folder for the results.");
  const fs::path out = own.has("list") ? scratch.emplace().path() : fs::absolute(*own.text("out"));
  const Claim claim{out, settings_of(suite, profile, launcher)};
  head["started"] = claim.started;
  own.has("list") ? launcher.suppose_fabric(ranks)
                  : launcher.meet_fabric(ranks, out / "first-contact");
  Progress progress{std::move(suite), launcher, only, out};
  progress.recall();
  announce(progress, launcher);
  if (own.has("list")) {
    fmt::print(
        "{}", arguments.json ? json_document(summarize(head, progress, marks)) : listing(progress));
    return 0;
  }
  if (std::ranges::all_of(progress.tests,
                          [](const TestResult& test) { return test.rows.empty(); })) {
    const auto is_chosen = [&](const TestResult& test) {
      return only.empty() || test.test.id == only.front();
    };
    const TestResult& first = *std::ranges::find_if(progress.tests, is_chosen);
    throw InputError{fmt::format("no test can run. {}: {}", first.test.id, first.skipped)};
  }

  const auto save = [&] {
    write_whole(out / "suite.json", json_document(summarize(head, progress, marks)));
  };
  save();
  progress.run(save);
  write_report({out}, out / "report.html");
  const Json summary = summarize(head, progress, marks);
  fmt::print(stderr, "\n");
  fmt::print("{}", arguments.json ? json_document(summary)
                                  : summary_text(summary) + "\nThe report is " +
                                        (out / "report.html").string() + "\n");
  return status_of(summary);
}

int run_or_screen(const Arguments& arguments) try {
  if (arguments.subjects[0] != "screen") return run_suite(arguments);
  for (const char* key : {"only", "trials", "list", "discard-traces", "idle-hosts"}) {
    if (arguments.own.has(key))
      arguments.own.reject(key, "`suite screen` does not take this. Leave it out.");
  }
  if (!arguments.own.has("out")) arguments.own.reject("out", "give a folder for the results.");
  return screen_command(arguments);
} catch (const Interrupted& stop) {
  fmt::print(stderr, "fabscope: interrupted. The same command resumes the suite.\n");
  return 128 + stop.signal;
}

}  // namespace
}  // namespace suite

CommandSpec suite_command() {
  return {.name = "suite",
          .help = "Run the BMWG drafts' benchmarks and write a report, or screen hosts",
          .body = suite::run_or_screen,
          .subjects = {{"NAME", "training, inference, screen, or a suite's TOML file"}},
          .flags = {{{"np", "N", "How many ranks"},
                     {"out", "DIR", "A new folder, or that of a suite to resume"},
                     {"profile", "NAME", "quick, or full for the drafts' durations", "quick"},
                     {"expect", "MARK",
                      "A pass mark such as 'jct.fabric_bound_ratio<=1.1', or a file of them",
                      Given::repeatedly},
                     {"only", "LIST", "The tests to run, such as allreduce,jct", "all"},
                     {"trials", "N", "How often to repeat each row", "the profile's"},
                     {"list", "",
                      "Show the tests, their metrics and their time, in place of running them"},
                     {"discard-traces", "",
                      "Delete the traces of runs that went well and have no finding"}},
                    host_flags(),
                    lab_flags(),
                    {idle_hosts_flag},
                    screen_flags()},
          .takes_job_flags = true,
          .after_dashes = mpirun_follows};
}

}  // namespace fabscope
