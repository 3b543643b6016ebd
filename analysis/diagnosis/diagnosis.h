// Where the time went. docs/diagnosis.md gives the method.
#pragma once

#include <array>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "workloads/core/units.h"

namespace fabscope {

struct Report;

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
  clock_skew
};

constexpr std::string_view name_of(Cause cause) {
  constexpr std::array names{"straggler", "slow_link",      "slow_receiver",    "packet_loss",
                             "incast",    "path_imbalance", "oversubscription", "pause_spreading",
                             "link_down", "hang",           "mismatch",         "clock_skew"};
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
};

struct Finding {
  Cause cause;
  std::optional<int> rank{}, peer{};
  std::string host{}, device{};
  std::optional<int> port{};
  std::string direction{};  ///< tx, rx or both, as the rank sees it.
  /// How much sooner the job would have ended without it.
  Seconds lost{0};
  std::vector<std::string> phases{};
  /// Completes "0.3 s of the gap is".
  std::string summary{};
  std::string evidence{};
  std::string observation_point = "endpoint";
  std::string next_check{};
  std::optional<Alternative> alternative{};
  std::optional<double> rate_fraction{};  ///< Of the line rate, while it was slow.
  std::optional<double> mmr{}, jfi{};
  std::optional<std::int64_t> start_unix_ns{}, end_unix_ns{};  ///< When it held.
  bool is_timed = true;                                        ///< Otherwise `lost` is not known.
  bool is_stop = false;  ///< The job stands still, or ended so.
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

struct Diagnosis {
  std::optional<StepTime> step;
  std::optional<Gap> gap;
  std::vector<Gap> phase_gaps;
  std::vector<Finding> findings;  ///< The costliest first.
  /// The shares that were looked at. Below 1, times are scaled up from them.
  double operations_examined = 0;
  double transfers_examined = 0;
  /// Whether links could be judged: against their line rate, or else against each other.
  bool judged_links = false;
};

/// Ranks stall with a CPU that a hypervisor stops. So do TCP and the lab's links, which then read
/// as slow. Notes that, and takes back the findings that it explains.
void allow_for_stolen_time(Report& report);

std::string place_of(const Finding& finding);
/// Empty if it is not known.
std::string time_of(const Finding& finding);
/// What could not be examined, in sentences that each begin with a space.
std::string limits_of(const Diagnosis& diagnosis);
nlohmann::ordered_json findings_json(const std::vector<Finding>& findings);
std::string describe_findings(const std::vector<Finding>& findings);
void add_diagnosis_json(nlohmann::ordered_json& document, const Report& report);
/// The findings, and what could not be examined.
std::string describe_diagnosis(const Report& report);
std::string describe_gap(const Report& report);

}  // namespace fabscope
