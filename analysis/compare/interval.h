// Confidence intervals for the ratio of two mean times.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "analysis/analyzers/common/formulas.h"

namespace fabscope::compare {

inline constexpr double confidence = 0.95;

/// Successive iterations are correlated, so they are averaged in a few long batches, whose means
/// nearly are not.
inline constexpr int batches = 5;

constexpr int batch_of(std::int64_t index, std::int64_t count) {
  return static_cast<int>(index * batches / count);
}

/// The estimated variance of a mean.
struct Spread {
  double variance = 0;
  double degrees_of_freedom = 1;

  [[nodiscard]] Spread scaled(double factor) const {
    return {variance * factor * factor, degrees_of_freedom};
  }
};

/// Of the sum of two independent estimates, by Welch and Satterthwaite.
Spread operator+(Spread a, Spread b);

/// Of values in the order that they were measured. Empty for fewer than there are batches.
std::optional<Spread> spread_by_batches(std::span<const double> values);

/// What Student's t lies within, on either side of 0, with the probability `confidence`.
double student_t(double degrees_of_freedom);

/// One side's measurements of one thing.
struct Sample {
  std::vector<double> runs;      ///< Each run's mean.
  std::optional<Spread> within;  ///< Of the first run's mean, from its iterations.
};

enum class Scope {
  runs,
  runs_of_one_side,  ///< The other's single run is taken to vary as much.
  iterations,        ///< It leaves out what changes from one run to the next.
};

struct Interval {
  double low, high;
  Scope scope;
};

/// Of b's mean over a's. Empty if the samples do not show how much they vary.
std::optional<Interval> ratio_interval(const Sample& a, const Sample& b);

}  // namespace fabscope::compare
