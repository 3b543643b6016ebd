// Each formula of docs/metrics.md, once. algo_factor is in workloads/collective.h.
#pragma once

#include <optional>
#include <span>

#include "workloads/units.h"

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

/// Nearest rank: the smallest sample with at least `percent` of the samples at or below it.
/// `sorted` is not empty.
constexpr Seconds percentile(std::span<const Seconds> sorted, unsigned percent) {
  const std::size_t rank = (sorted.size() * percent + 99) / 100;
  return sorted[rank > 0 ? rank - 1 : 0];
}

}  // namespace fabscope
