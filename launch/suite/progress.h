// Goes through a suite's runs, and keeps what they gave.
#pragma once

#include "launch/suite/launcher.h"

namespace fabscope::suite {

using Figures = std::map<std::string, double>;

struct RowResult {
  Row row;
  Seconds estimate;  ///< Of one trial.
  std::vector<Figures> trials{};
  std::vector<std::string> runs{};
  std::int64_t ended = 0;  ///< Trials, with those that gave no figures.
  std::string failure{}, refusal{};
  Json findings = Json::array();
};

struct TestResult {
  Test test;
  std::vector<RowResult> rows{};
  std::string skipped{};  ///< Why, if it is.
  std::map<std::string, std::string> observation_points{};
};

class Progress {
 public:
  /// Leaves out the rows that cannot run, with a note. `only` names the tests to run; empty for
  /// all.
  Progress(Suite definition, const Launcher& launcher, const std::vector<std::string>& only,
           std::filesystem::path folder);

  /// Takes up the runs that have ended before.
  void recall();
  /// Makes the others, and calls `save` after each trial. Throws Interrupted.
  void run(const std::function<void()>& save);

  [[nodiscard]] Seconds time_left() const;
  [[nodiscard]] std::int64_t trials_left() const;

  Suite suite;
  std::vector<TestResult> tests;
  Json setup;
  Seconds time_spent{0};

 private:
  using Source = std::function<std::optional<Outcome>(const Row&, const std::filesystem::path&)>;

  /// Returns false, and changes nothing, if `source` lacks a run.
  bool make_trial(TestResult& test, RowResult& row, const Source& source);
  void take(TestResult& test, RowResult& row, const std::string& run, const Outcome& outcome);

  const Launcher& launcher_;
  std::filesystem::path folder_;
};

/// Like "2 h 5 min".
std::string roughly(Seconds time);

}  // namespace fabscope::suite
