// What the switches reported, phase by phase. Its observation point is `dut`.
#pragma once

#include <compare>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "workloads/core/units.h"

namespace fabscope {

struct Report;

/// Two jumbo frames. A queue with no more is only sending.
inline constexpr double min_backlog_bytes = 2 * 9216;

/// One counter of one port.
struct SwitchSeries {
  std::string switch_name, port;
  std::string direction;      ///< rx or tx, as the switch sees it; empty if not given.
  std::string traffic_class;  ///< As the file writes it; empty if not given.
  std::string counter;

  auto operator<=>(const SwitchSeries&) const = default;
};

/// What a counter's name says that it measures. Signs of trouble come first.
enum class SwitchQuantity { pauses, pause_time, drops, errors, ecn_marks, queue, other };

/// How much a counter rose in a phase. A sampling interval that crosses the phase's edge counts
/// towards `at_most` alone.
struct SwitchRise {
  double at_least = 0;
  /// Empty if the samples do not cover the phase, or the counter was reset in it.
  std::optional<double> at_most;
  /// With those intervals pro rata. Empty if the samples are too far apart to tell the phase from
  /// its neighbours, or there is no `at_most`.
  std::optional<double> estimate;
  int resets = 0;
};

/// A gauge's samples inside a phase. What it did between them is not known.
struct SwitchLevel {
  double mean, p99, max;
  /// Of a queue's: the share with a backlog. 0 for a watermark.
  double backlogged = 0;
};

/// One series in one phase. It has a `rise` or a `level`, or neither if no sample tells of it.
struct SwitchCounter {
  std::string phase;  ///< Empty for the whole run.
  SwitchSeries series;
  std::string peer;  ///< The host or switch at the cable's other end, if the file names it.
  SwitchQuantity quantity = SwitchQuantity::other;
  bool is_gauge = false;
  Seconds duration{0};              ///< Of the phase.
  double coverage = 0;              ///< The share of it between the first sample and the last.
  std::int64_t samples = 0;         ///< Inside it.
  std::optional<Seconds> interval;  ///< The median between the series' samples.
  std::optional<SwitchRise> rise;
  std::optional<SwitchLevel> level;
};

struct Switches {
  bool imported = false;
  std::pair<std::int64_t, std::int64_t> run_unix_ns{};  ///< Its start and end.
  /// The whole run first, and then each phase; within those, by series.
  std::vector<SwitchCounter> counters;
};

void add_switch_json(nlohmann::ordered_json& document, const Report& report);
}  // namespace fabscope
