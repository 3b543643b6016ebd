// Two sides, A and B, set against each other.
#pragma once

#include "analysis/compare/side.h"

namespace fabscope::compare {

/// How much longer B takes than A for the same work: 0.1 is 10% longer.
struct Change {
  double slowdown = 0;
  std::optional<Interval> interval;  ///< Of the slowdown.
  bool is_past_threshold = false;

  /// Without an interval, the threshold alone decides.
  [[nodiscard]] bool is_regression() const {
    return is_past_threshold && (!interval || interval->low > 0);
  }
};

struct RowPair {
  RowTimes a, b;
  Change change;
};

struct JobPair {
  JobSample a, b;
  std::optional<Change> change;  ///< Empty if they did different work.
};

struct SettingPair {
  std::string name;
  std::string a, b;  ///< Empty if that side does not have it.
};

struct Comparison {
  Side a, b;
  std::optional<double> threshold;
  bool is_by_nccl_tests = false;        ///< Or by the slowest rank.
  std::vector<SettingPair> settings;    ///< Those that differ.
  std::vector<SettingPair> conditions;  ///< The drafts' eight parameters of comparability.
  std::optional<bool> is_comparable;    ///< Empty if none differs, and some are not known.
  std::vector<RowPair> rows;
  std::vector<JobPair> jobs;
  std::vector<Subject> only_in_a, only_in_b;
  std::vector<std::string> warnings, notes;

  [[nodiscard]] std::vector<Change> changes() const;
  [[nodiscard]] std::int64_t regressions() const;
};

/// Throws InputError if they have measured nothing in common.
Comparison compare(Side a, Side b, std::optional<double> threshold);

/// A share from a percentage such as 5%. Throws InputError.
double parse_threshold(std::string_view text);

std::string to_text(const Comparison& comparison);
std::string to_json(const Comparison& comparison);

}  // namespace fabscope::compare
