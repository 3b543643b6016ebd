// Where the time went. docs/diagnosis.md gives the method.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "workloads/core/units.h"

namespace fabscope {

enum class Cause {
  straggler,
  slow_link,
  slow_receiver,
  packet_loss,
  incast,
  path_imbalance,
  oversubscription,
  pause_spreading,
  link_down,
  hang,
  mismatch,
  host_stall,
  other_traffic,
  mtu_mismatch,
  ecn_missing,
  ecn_excessive,
  clock_skew
};

constexpr std::string_view name_of(Cause cause) {
  constexpr std::array names{
      "straggler",      "slow_link",        "slow_receiver",   "packet_loss",  "incast",
      "path_imbalance", "oversubscription", "pause_spreading", "link_down",    "hang",
      "mismatch",       "host_stall",       "other_traffic",   "mtu_mismatch", "ecn_missing",
      "ecn_excessive",  "clock_skew"};
  return names.at(static_cast<std::size_t>(cause));
}

constexpr std::optional<Cause> find_cause(std::string_view name) {
  for (int cause = 0; cause <= static_cast<int>(Cause::clock_skew); ++cause) {
    if (name_of(static_cast<Cause>(cause)) == name) return static_cast<Cause>(cause);
  }
  return std::nullopt;
}

/// Another cause or place that would have left the same traces.
struct Alternative {
  Cause cause;
  std::optional<int> rank;
  std::string what;
  std::string deciding_run;
  std::string host{}, device{};
  std::vector<std::string> link{};
};

/// One measurement behind a finding. analysis/render/evidence.cpp has the keys, and their words.
struct Evidence {
  std::string_view key;
  std::variant<double, std::string> value;
};

struct Finding {
  Cause cause;
  std::optional<int> rank{}, peer{};
  std::vector<int> ranks{};  ///< If it is at many of a host's. The rest tells of one of them.
  std::string host{}, device{};
  std::optional<int> port{};
  std::vector<std::string> link{};  ///< Between switches: the names of both ends, the lower first.
  std::string direction{};          ///< tx, rx or both, as the rank or the lower switch sees it.
  /// How much sooner the job would have ended without it.
  Seconds lost{0};
  std::vector<std::string> phases{};
  /// Completes "0.3 s of the gap is".
  std::string summary{};
  std::vector<Evidence> data{};
  std::string evidence{};  ///< What is no measurement.
  std::string observation_point = "endpoint";
  std::string next_check{};
  std::vector<Alternative> alternatives{};  ///< The likeliest first.
  std::optional<double> rate_fraction{};    ///< Of the line rate, while it was slow.
  std::optional<double> mmr{}, jfi{};
  std::optional<std::int64_t> start_unix_ns{}, end_unix_ns{};  ///< When it held.
  bool is_timed = true;                                        ///< Otherwise `lost` is not known.
  bool is_certain = false;  ///< A counter or a setting shows it, whatever it cost.
  bool is_stop = false;     ///< The job stands still, or ended so.
};

/// JCT less the fabric bound, in parts that add up to it.
struct Gap {
  std::string phase;  ///< Empty for the whole job.
  Seconds total{0};
  std::optional<Seconds> header_overhead{};  ///< In the remainder, if the MTU is not known.
  Seconds compute_overrun{0}, late_arrival{0}, intra_node{0}, host_stalls{0}, latency{0},
      slow_transfer{0};

  [[nodiscard]] Seconds remainder() const {
    return total - header_overhead.value_or(Seconds{0}) - compute_overrun - late_arrival -
           intra_node - host_stalls - latency - slow_transfer;
  }
};

/// How much of a run the diagnosis holds in memory. It samples a larger one, and then
/// examines each of its slowdowns.
struct DiagnosisLimits {
  std::int64_t operations = 1 << 21;
  std::int64_t transfers = 1 << 20;  ///< A send and its receive are two.
};

struct StepTime {
  [[nodiscard]] const char* source() const { return is_marked ? "phases" : "collectives"; }

  Seconds time;
  bool is_marked;
};

/// A cable as far as it is known. Its lower end is a switch, or else a rank's port.
struct Cable {
  std::string lower, upper;
  std::optional<int> rank{};
  std::string device{};
};

/// The time that a pair's data was under way, and what its ports needed for all that they carried.
struct PairTimes {
  double busy_ns = 0, needed_ns = 0;
};

struct Diagnosis {
  std::optional<StepTime> step;
  std::optional<Gap> gap;
  std::vector<Gap> phase_gaps;
  std::vector<Finding> findings;  ///< The costliest first.
  /// Of a healthy job's time, what is lost beyond the findings. Empty if it is little, or not
  /// known.
  std::optional<double> unexplained;
  std::vector<Cable> cables;
  std::map<std::pair<int, int>, PairTimes> pairs;
  /// The shares that were looked at. Below 1, times are scaled up from them.
  double operations_examined = 0;
  double transfers_examined = 0;
  /// Whether links could be judged: against their line rate, or else against each other.
  bool judged_links = false;
};

}  // namespace fabscope
