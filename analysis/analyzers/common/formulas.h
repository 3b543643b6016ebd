// Each formula of docs/metrics.md, once. algo_factor is in workloads/core/collective.h.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <span>

#include "analysis/report.h"

namespace fabscope {

/// S / time, in decimal gigabytes per second.
constexpr double algbw_gbytes_per_s(Bytes size, Seconds time) {
  return static_cast<double>(size.count) / time.count() / 1e9;
}

constexpr double busbw_gbytes_per_s(Bytes size, double algo_factor, Seconds time) {
  return algo_factor * algbw_gbytes_per_s(size, time);
}

/// Compute, then the collective at line rate, with no overlap. Empty if the rate is unknown.
constexpr std::optional<Seconds> roofline_jct(Seconds compute, Bytes size, double algo_factor,
                                              std::optional<BitRate> line_rate) {
  if (!line_rate) return std::nullopt;
  return compute + algo_factor * (size / *line_rate);
}

/// Nearest rank: the smallest sample with at least `parts` in `whole` of the samples at or below
/// it. `sorted` is not empty.
template <typename T = Seconds>
constexpr T percentile(std::span<const std::type_identity_t<T>> sorted, unsigned parts,
                       unsigned whole = 100) {
  const std::size_t rank = (sorted.size() * parts + whole - 1) / whole;
  return sorted[rank > 0 ? rank - 1 : 0];
}

/// The upper one of an even number. There must be some.
template <typename T>
T median(std::vector<T> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

inline double mean_of(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

/// Of a sample of two or more.
inline double variance_of(std::span<const double> values) {
  const double mean = mean_of(values);
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return squares / (static_cast<double>(values.size()) - 1);
}

/// The coefficient of variation: the sample's standard deviation over the size of its mean. Empty
/// for one value, or a mean of 0.
inline std::optional<double> variation_of(std::span<const double> values) {
  if (values.size() < 2 || mean_of(values) == 0) return std::nullopt;
  return std::sqrt(variance_of(values)) / std::abs(mean_of(values));
}
/// Between trials, as the drafts have it.
inline constexpr double typical_variation = 0.05;

/// Jain's fairness index: 1 if all are equal, and 1/n if one has everything. Some are above 0.
inline double jain_fairness(std::span<const double> shares) {
  const double mean = mean_of(shares);
  const double squares = std::inner_product(shares.begin(), shares.end(), shares.begin(), 0.0);
  return mean * mean * static_cast<double>(shares.size()) / squares;
}

/// `times` is not empty.
inline TimeStatistics time_statistics(std::vector<Seconds> times) {
  std::ranges::sort(times);
  return {std::accumulate(times.begin(), times.end(), Seconds{0}) / times.size(),
          percentile(times, 50), percentile(times, 95), percentile(times, 99), times.back()};
}

/// Used capacity over nominal, in one direction.
constexpr double link_utilization(Bytes carried, BitRate rate, Seconds interval) {
  return (carried / rate) / interval;
}

/// The share of the RoCE packets received that had ECN's mark. Empty unless both are counted and
/// some arrived.
constexpr std::optional<double> ecn_marking_ratio(std::optional<std::uint64_t> marked,
                                                  std::optional<std::uint64_t> received) {
  if (!marked || received.value_or(0) == 0) return std::nullopt;
  return static_cast<double>(*marked) / static_cast<double>(*received);
}

}  // namespace fabscope
