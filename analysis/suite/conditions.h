// Conditions on a suite's figures: the user's pass marks, and what a search holds to.
#pragma once

#include "analysis/suite/definition.h"

namespace fabscope::suite {

/// `[TEST[[KEY=VALUE,...]].]METRIC OP LIMIT`, such as `allreduce[size=64M].busbw_fraction>=90%`.
struct Condition {
  /// A limit that names one of `options` takes its value. Throws InputError.
  static Condition parse(const std::string& text, const Values& options = {});

  [[nodiscard]] bool covers(const Test& candidate, const Row& row) const;
  /// How far inside the limit the value is.
  [[nodiscard]] double margin(double value) const {
    return is_ceiling ? limit - value : value - limit;
  }
  /// A value that is not known does not.
  [[nodiscard]] bool admits(std::optional<double> value) const {
    return value && (is_strict ? margin(*value) > 0 : margin(*value) >= 0);
  }

  std::string text, test, metric;
  Values filter;
  bool is_ceiling, is_strict;
  double limit;
};

/// Each of `marks` is a condition, or a file with one on each line. Throws InputError for one that
/// no row of the suite could meet.
std::vector<Condition> read_marks(const std::vector<std::string>& marks, const Suite& suite);

}  // namespace fabscope::suite
