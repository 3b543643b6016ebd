#include "analysis/compare/interval.h"

#include <array>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>

namespace fabscope::compare {
namespace {

/// Of the mean of two or more independent values.
Spread spread_of(std::span<const double> values) {
  const auto count = static_cast<double>(values.size());
  return {variance_of(values) / count, count - 1};
}

}  // namespace

Spread operator+(Spread a, Spread b) {
  if (a.variance == 0 || b.variance == 0) return a.variance == 0 ? b : a;
  const double sum = a.variance + b.variance;
  const double share = a.variance / sum;
  return {sum, 1 / (share * share / a.degrees_of_freedom +
                    (1 - share) * (1 - share) / b.degrees_of_freedom)};
}

std::optional<Spread> spread_by_batches(std::span<const double> values) {
  if (values.size() < batches) return std::nullopt;
  std::array<std::vector<double>, batches> parts;
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    parts[batch_of(i, std::ssize(values))].push_back(values[i]);
  }
  std::array<double, batches> means{};
  for (int batch = 0; batch < batches; ++batch) means[batch] = mean_of(parts[batch]);
  return spread_of(means);
}

double student_t(double degrees_of_freedom) {
  return quantile(boost::math::students_t{degrees_of_freedom}, (1 + confidence) / 2);
}

std::optional<Interval> ratio_interval(const Sample& a, const Sample& b) {
  const double mean_a = mean_of(a.runs);
  const double mean_b = mean_of(b.runs);
  // Relative to the means, and so of the ratio's logarithm.
  Spread spread;
  Scope scope = Scope::runs;
  if (a.runs.size() > 1 && b.runs.size() > 1) {
    spread = spread_of(a.runs).scaled(1 / mean_a) + spread_of(b.runs).scaled(1 / mean_b);
  } else if (a.runs.size() > 1 || b.runs.size() > 1) {
    const std::vector<double>& runs = a.runs.size() > 1 ? a.runs : b.runs;
    spread = spread_of(runs).scaled(std::sqrt(runs.size() + 1) / mean_of(runs));
    scope = Scope::runs_of_one_side;
  } else if (a.within && b.within) {
    spread = a.within->scaled(1 / mean_a) + b.within->scaled(1 / mean_b);
    scope = Scope::iterations;
  } else {
    return std::nullopt;
  }
  // Times that are all the same come from one run given twice, or have too few digits.
  const bool varies = spread.variance >= 1e-24 && spread.degrees_of_freedom > 0;  // And is no NaN.
  if (!varies) return std::nullopt;
  const double reach = std::exp(student_t(spread.degrees_of_freedom) * std::sqrt(spread.variance));
  return Interval{mean_b / mean_a / reach, mean_b / mean_a * reach, scope};
}

}  // namespace fabscope::compare
