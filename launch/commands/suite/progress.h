// Goes through a suite's runs, and keeps what they gave.
#pragma once

#include "analysis/suite/results.h"
#include "launch/commands/suite/launcher.h"

namespace fabscope::suite {

class Progress : public Results {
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

 private:
  using Source = std::function<std::optional<Outcome>(const Row&, const std::filesystem::path&)>;

  /// Returns false, and changes nothing, if `source` lacks a run.
  bool make_trial(TestResult& test, RowResult& row, const Source& source);
  void take(TestResult& test, RowResult& row, const std::string& run, const Outcome& outcome);

  const Launcher& launcher_;
  std::filesystem::path folder_;
};

}  // namespace fabscope::suite
