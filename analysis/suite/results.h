// What a suite's runs have given so far.
#pragma once

#include "analysis/render/json_values.h"
#include "analysis/suite/definition.h"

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
  Json excluded = Json::array();  ///< The runs that gave no figures, each with its reason.
  /// By a percentile's key: the samples of all trials, counted by their value.
  std::map<std::string, std::map<double, double>> pooled{};
};

struct TestResult {
  Test test;
  std::vector<RowResult> rows{};
  std::string skipped{};  ///< Why, if it is.
  std::map<std::string, std::string> observation_points{};
};

struct Results {
  Suite suite;
  std::vector<TestResult> tests{};
  Json setup{};
  Seconds time_spent{0};
};

}  // namespace fabscope::suite
