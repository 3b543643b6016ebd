#include "analysis/render/html/subjects.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/analyze.h"
#include "analysis/importers/logs/log.h"
#include "analysis/predictions/predictions.h"
#include "analysis/render/html/trace_charts.h"
#include "analysis/trace/run_folder.h"
#include "analysis/trace/seal.h"
#include "workloads/input/input_error.h"
#include "workloads/input/text.h"

namespace fabscope::html {
namespace {

namespace fs = std::filesystem;

/// These keep a page of many runs small.
constexpr std::size_t max_drawn_runs = 6;
constexpr std::size_t max_closer_looks = 3;

bool is_suite(const fs::path& path) { return fs::exists(path / suite_file_name); }

/// With the runs in place of a folder of them, and each once.
std::vector<fs::path> expanded(const std::vector<fs::path>& inputs) {
  std::vector<fs::path> paths;
  for (const fs::path& input : inputs) {
    std::set<fs::path> inside;
    if (fs::is_directory(input) && !is_suite(input) && !trace::holds_run(input)) {
      for (const fs::path& entry : fs::directory_iterator{input}) {
        if (fs::is_directory(entry) && (is_suite(entry) || trace::holds_run(entry)))
          inside.insert(entry);
      }
    }
    if (inside.empty()) inside.insert(input);
    paths.insert(paths.end(), inside.begin(), inside.end());
  }
  std::set<fs::path> seen;
  std::erase_if(paths, [&](const fs::path& path) {
    const bool is_stored = fs::is_directory(path) || fs::is_regular_file(path);  // No pipe.
    return is_stored && !seen.insert(fs::canonical(path)).second;
  });
  return paths;
}

/// The page goes to others, so it has no more of a path than it takes to tell the inputs apart.
std::string name_among(const fs::path& path, const std::vector<fs::path>& all) {
  const auto ending = [](const fs::path& each, std::size_t parts) {
    const std::vector<std::string> names =
        split(fs::absolute(each).lexically_normal().string(), '/');
    return fmt::format("{}", fmt::join(std::span{names}.last(std::min(parts, names.size())), "/"));
  };
  for (std::size_t parts = 1;; ++parts) {
    const std::string own = ending(path, parts);
    const auto is_alike = [&](const fs::path& other) { return ending(other, parts) == own; };
    if (std::ranges::count_if(all, is_alike) == 1 || own == ending(path, parts + 1)) return own;
  }
}

void draw_traces(Run& run, const fs::path& folder, const fs::path& snapshots = {}) {
  const auto files = trace::files_of_run(folder, snapshots);
  run.charts = chart_traces(run.report, run.report.analyzed_ranks,
                            [&](int rank) { return examined_trace(run.report, files.at(rank)); });
}

Run read_run(const fs::path& path, const std::string& name, const AnalysisOptions& options,
             const fs::path& snapshots) {
  const bool is_log = fs::exists(path) && !fs::is_directory(path);
  Run run{name, is_log ? analyze_log(path, options.line_rate, options.collective)
                       : analyze_folder(path, options.line_rate, snapshots,
                                        {options.switch_counters, options.topology}, nullptr,
                                        options.stretch)};
  add_predictions(run.report, hardware_of(run.report.setup, options.flags));
  if (options.topology && !is_log) add_what_if(run.report, *options.topology);
  return run;
}

/// The run that lost most, and then each test's last, the primary tests first.
void look_closer(Suite& suite, const fs::path& folder, const AnalysisOptions& options) {
  std::vector<Suite::Trial> trials{suite.trials.rbegin(), suite.trials.rend()};
  std::ranges::stable_sort(trials, {}, [&](const Suite::Trial& trial) {
    return std::tuple{suite.tests[trial.test].tier != "primary", !trial.has_gap, trial.test};
  });
  const auto worst = std::ranges::max_element(trials, {}, &Suite::Trial::lost);
  if (worst != trials.end()) std::rotate(trials.begin(), worst, worst + 1);
  std::set<std::size_t> tests;
  for (const Suite::Trial& trial : trials) {
    if (suite.closer_looks.size() == max_closer_looks) return;
    if (!trace::holds_run(folder / trial.folder) || !tests.insert(trial.test).second) continue;
    Run run{trial.name};
    try {
      run.report = analyze_folder(folder / trial.folder, {}, {},
                                  {options.switch_counters, options.topology});
    } catch (const InputError& error) {
      suite.warnings.emplace_back(error.what());
      continue;
    }
    if (options.topology) add_what_if(run.report, *options.topology);
    draw_traces(run, folder / trial.folder);
    suite.closer_looks.push_back(std::move(run));
  }
}

void refuse_unused(const AnalysisOptions& options, const Subjects& subjects) {
  const auto logs =
      std::ranges::count_if(subjects.runs, [](const Run& run) { return run.report.run.is_log(); });
  const bool has_traces = logs < std::ssize(subjects.runs);
  const auto refuse = [](bool is_unused, const char* flag, const char* use) {
    if (is_unused) throw InputError{fmt::format("{}: it is for {}. Leave it out.", flag, use)};
  };
  refuse(options.line_rate && subjects.runs.empty(), "--line-rate", "a run or a log, not a suite");
  refuse(!options.stretch.is_all() && (logs > 0 || !subjects.suites.empty()),
         "--last, --from or --until", "runs, not logs or suites");
  refuse(!options.collective.empty() && logs == 0, "--collective", "an nccl-tests log");
  refuse(options.switch_counters && !has_traces && subjects.suites.empty(), "--switch-counters",
         "a run or a suite, not a log");
  refuse(options.topology && !has_traces && subjects.suites.empty(), "--topology",
         "a run or a suite, not a log");
}

}  // namespace

Subjects read_subjects(const std::vector<fs::path>& inputs, const AnalysisOptions& options) {
  Subjects subjects;
  const std::vector<fs::path> paths = expanded(inputs);
  std::vector<std::size_t> with_traces;
  std::vector<fs::path> folders, snapshots;
  for (const fs::path& path : paths) {
    if (is_suite(path)) {
      Suite& suite = subjects.suites.emplace_back(read_suite(path));
      suite.name = name_among(path, paths);
      look_closer(suite, path, options);
      continue;
    }
    if (fs::is_directory(path)) with_traces.push_back(subjects.runs.size());
    snapshots.push_back(
        options.scratch.empty() ? "" : options.scratch / std::to_string(snapshots.size()));
    if (!options.scratch.empty()) fs::create_directory(snapshots.back());
    subjects.runs.push_back(read_run(path, name_among(path, paths), options, snapshots.back()));
    folders.push_back(path);
  }
  refuse_unused(options, subjects);
  std::ranges::stable_partition(with_traces, [&](std::size_t index) {
    return !subjects.runs[index].report.diagnosis.findings.empty();
  });
  with_traces.resize(std::min(with_traces.size(), max_drawn_runs));
  for (const std::size_t index : with_traces)
    draw_traces(subjects.runs[index], folders[index], snapshots[index]);
  return subjects;
}

}  // namespace fabscope::html
