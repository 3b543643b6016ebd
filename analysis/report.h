// The result of analyzing or planning a run. Whatever is not known is empty.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analysis/diagnosis/diagnosis.h"
#include "analysis/importers/logs/logged_run.h"
#include "analysis/importers/switches/switches.h"
#include "analysis/result/section.h"
#include "analysis/trace/run_info.h"
#include "analysis/what_if/what_if.h"
#include "plugin/os/time_span.h"
#include "workloads/planning/prediction.h"

namespace fabscope {

struct Nic {
  std::string host, name, driver, firmware;
  int port;
  int mtu;
  std::optional<BitRate> port_rate;
  std::string model, link;
  int bonded_ports = 0;
  std::vector<int> ranks;  ///< Those that have connections on it.
};

struct Setup {
  [[nodiscard]] std::string library_and_version() const {
    return library + (library_version.empty() ? "" : " ") + library_version;
  }

  [[nodiscard]] bool is_simulated() const { return backend == "simulated"; }
  [[nodiscard]] bool ranks_share_hosts() const { return hosts > 0 && ranks > hosts; }

  int ranks = 0;
  int hosts = 0;
  bool is_loopback = false;  ///< The one host's traffic never left for a wire.
  std::string backend, transport, library, library_version, timestamp_source;
  std::string wrapped_plugin, tcp_congestion, gpu, gpudirect;
  std::string simulated_fabric;  ///< Its topology's keys.
  /// B_acc. Where ranks differ, the lowest.
  std::optional<BitRate> line_rate;
  std::string line_rate_source;        ///< port, lab or flag.
  std::optional<BitRate> nvlink_rate;  ///< If it was described.
  std::optional<Bytes> lab_burst;
  /// The longest in all that a hypervisor kept one of the hosts' CPUs from running.
  std::optional<Seconds> stolen;
  /// The most that two ranks' aligned clocks differ by.
  std::optional<Seconds> clock_error;
  std::string clock_source;  ///< nic, round trips or ptp; empty if the ranks have one clock.
  bool socket_timestamps = false;
  /// Among the connections that carried anything.
  std::int64_t connections = 0;
  std::int64_t gpu_memory_connections = 0;
  std::optional<int> queue_pairs;  ///< The most on one connection.
  std::set<int> sockets;           ///< Of each TCP connection.
  std::set<int> traffic_classes;
  std::vector<Nic> nics;
  std::vector<std::string> binding;  ///< Each rank's CPUs.
};

struct Bandwidth {
  double algbw_gbytes_per_s;
  double busbw_gbytes_per_s;
};

/// A rank's mean time in an iteration.
struct TimeSplit {
  Seconds intra_node{0};
  Seconds fabric{0};  ///< With the wait for peers.
};

/// What a healthy cluster gives for a row's operation, once all members have entered it.
struct PredictedRow {
  Seconds time;
  Bandwidth bandwidth;
  std::string algorithm, protocol;
};

/// A collective whose largest size is well below its prediction.
struct Shortfall {
  std::size_t row;
  std::vector<std::string> causes;  ///< Each of which would give about that figure.
  std::string summary;
};

/// One phase, collective and size.
struct CollectiveRow {
  std::string collective, phase, group, datatype, reduction, algorithm, protocol;
  int ranks = 0;
  std::optional<int> root;
  Bytes size{0};
  double algo_factor = 1;
  std::int64_t iterations = 0;
  std::optional<std::int64_t> wrong;

  /// Over iterations, each timed by its slowest rank.
  std::optional<TimeStatistics> time;
  std::optional<Bandwidth> bandwidth;
  /// As nccl-tests gives them: iterations back to back, averaged over ranks.
  std::optional<Seconds> average_time;
  std::optional<Bandwidth> average_bandwidth;

  std::optional<TimeSplit> split;

  std::optional<GroupShape> shape;
  std::optional<PredictedRow> predicted;

  std::optional<Seconds> roofline_time;
  /// What the busiest NIC's payload of an iteration, in one direction, takes at its rate.
  std::optional<Seconds> busiest_nic_time;
  /// S_fabric per rank and iteration.
  std::optional<double> fabric_bytes_mean;
  std::optional<Bytes> fabric_bytes_max;
  /// Fewer bytes crossed it than the Roofline assumes.
  bool bypasses_fabric = false;
  bool has_padding = false;  ///< Of NCCL's LL protocols, which could not be told from the payload.

  // For a traced program.
  std::optional<std::uint64_t> communicator;
  std::string timed_by;  ///< kernel or transfers; or windows, with no `time`.
  /// The rank that waited least for the others, which is the last to arrive.
  std::optional<Seconds> fastest_time;
  std::optional<Bandwidth> fastest_bandwidth;

  // For a row of an nccl-tests log, which has an `average_time` and no `time`.
  std::optional<bool> in_place;
  std::size_t logged_run = 0;

  /// BusBW over the predicted.
  [[nodiscard]] std::optional<double> share_of_predicted() const {
    if (!bandwidth || !predicted) return std::nullopt;
    return bandwidth->busbw_gbytes_per_s / predicted->bandwidth.busbw_gbytes_per_s;
  }

  /// The busiest NIC's.
  [[nodiscard]] std::optional<double> line_rate_fraction() const {
    if (!busiest_nic_time || !bandwidth || size.count == 0) return std::nullopt;
    // A log may have its bandwidth and no time.
    return time ? *busiest_nic_time / time->mean
                : *busiest_nic_time / (size / BitRate{8e9 * bandwidth->algbw_gbytes_per_s});
  }
};

struct JobTimes {
  JobTimes& operator+=(const JobTimes& part) {
    compute += part.compute;
    uses_fabric |= part.uses_fabric;
    is_serial &= part.is_serial;
    for (const auto time :
         {&JobTimes::jct, &JobTimes::roofline, &JobTimes::fabric_bound, &JobTimes::predicted}) {
      this->*time =
          this->*time && part.*time ? std::optional{*(this->*time) + *(part.*time)} : std::nullopt;
    }
    return *this;
  }

  std::string name;  ///< Of the phase; empty for the whole job.
  Seconds compute{0};
  std::optional<Seconds> jct;
  std::optional<Seconds> roofline;
  std::optional<Seconds> fabric_bound;
  std::optional<Seconds> predicted;
  bool uses_fabric = false;
  bool is_serial = true;  ///< Each rank does one thing at a time.

  [[nodiscard]] std::optional<double> ratio() const {
    if (!jct || !roofline || *roofline <= Seconds{0}) return std::nullopt;
    return *jct / *roofline;
  }
  [[nodiscard]] std::optional<double> fabric_bound_ratio() const {
    if (!jct || !uses_fabric || !(fabric_bound > Seconds{0})) return std::nullopt;
    return *jct / *fabric_bound;
  }
};

enum class StampedBy { nic, kernel, polling };

/// From a send's posting to the arrival of its last byte.
struct OneWayTimes {
  std::string phase;  ///< Empty for transfers outside any.
  StampedBy stamped_by;
  std::int64_t samples;
  TimeStatistics time;
  Seconds clock_error;  ///< The most by which the clocks can have changed any of them.
  /// From the arrival until the receiver's polling found it.
  std::optional<TimeStatistics> noticed_after{};
};

/// Over receiving queue pairs, each between the first and last arrival of its operations.
struct ArrivalRates {
  std::string phase;
  std::int64_t queue_pairs;
  BitRate lowest, median, highest;
};

struct Utilization {
  double mean;
  std::int64_t intervals;  ///< Between readings; the percentiles are over these.
  std::optional<double> p95{}, p99{};
};

/// What one port counted in one phase, for all of its traffic.
struct PortHealth {
  std::string phase;  ///< Empty for the whole run.
  std::string host, device;
  int port;
  int rank;  ///< The one that read it.
  Seconds duration{0};
  std::map<std::string, std::uint64_t> counters{};
  std::optional<Utilization> sent{}, received{};
  std::optional<double> ecn_ratio{};
  bool is_software = false;  ///< The kernel did the counting, as for a veth or Soft-RoCE.

  [[nodiscard]] std::optional<std::uint64_t> count(const std::string& name) const {
    const auto found = counters.find(name);
    return found == counters.end() ? std::nullopt : std::optional{found->second};
  }
};

/// Which of a run's time a report is about, in Unix time.
struct Coverage {
  TimeSpan span;    ///< Empty for all of a run that is examined as a whole.
  TimeSpan detail;  ///< The part of it whose single operations were examined.
  /// Whether its tables are sums over windows, as are these three.
  bool is_from_windows = false;
  std::int64_t operations = 0, transfers = 0, sent_bytes = 0;
  std::vector<TimeSpan> with_operations{};  ///< Of the run, on every rank.
};

struct Report {
  RunInfo run;
  bool running = false;  ///< Some of its processes still record.
  bool complete = true;
  std::int64_t sample = 1;  ///< One operation in this many was recorded.
  std::int64_t unattributed_bytes = 0;
  std::int64_t lost_records = 0;
  std::int64_t capped_transfers = 0;
  std::vector<int> analyzed_ranks;  ///< Those whose traces are readable, and of this run.
  Coverage coverage;
  Setup setup;
  std::string workloads = "[]";  ///< JSON, as the job described itself.
  std::vector<CollectiveRow> collectives;
  std::vector<JobTimes> phases;
  JobTimes job;
  std::vector<OneWayTimes> one_way;
  std::vector<ArrivalRates> arrival_rates;
  std::vector<PortHealth> ports;
  std::vector<TrafficMatrix> traffic;
  std::vector<Section> sections;  ///< What the workloads' analyzers found.
  Hardware hardware;              ///< What the predictions are for.
  std::vector<Shortfall> shortfalls;
  Diagnosis diagnosis;
  Switches switches;
  std::vector<LoggedRun> logged_runs;  ///< Empty unless it is of an nccl-tests log.
  WhatIf what_if;
  /// What a reader must know before the figures, and what helps to read them.
  std::vector<std::string> warnings;
  std::vector<std::string> notes;
  /// A trace could not be read, or belongs to another run.
  bool has_bad_files = false;
  bool misses_requirement = false;
  std::string failure;  ///< Why the job ended badly, if it was launched from here.

  [[nodiscard]] std::int64_t wrong() const {
    std::int64_t sum = 0;
    for (const CollectiveRow& row : collectives) sum += row.wrong.value_or(0);
    return sum;
  }

  [[nodiscard]] bool has_no_fabric_bytes() const {
    const auto has_none = [](const CollectiveRow& row) { return row.fabric_bytes_mean == 0.0; };
    return !collectives.empty() && std::ranges::all_of(collectives, has_none);
  }

  /// Whether it is a fabric test's.
  [[nodiscard]] bool is_trial(const std::string& phase) const {
    return std::ranges::any_of(sections, [&](const Section& section) {
      return section.phase == phase && section.is_trial;
    });
  }
  /// Whether the row stands for a fabric test's messages, which have figures of their own.
  [[nodiscard]] bool is_trial(const CollectiveRow& row) const {
    return !find_collective(row.collective) && is_trial(row.phase);
  }

  /// The phases that have no Roofline, since arrivals or a timetable set their time.
  [[nodiscard]] std::set<std::string> open_loops() const {
    std::set<std::string> names;
    for (const Section& section : sections) {
      if (section.is_open_loop) names.insert(section.phase);
    }
    return names;
  }

  /// Whether the phase's flows sent all they could for a set time.
  [[nodiscard]] bool has_timed_flows(const std::string& phase) const {
    return std::ranges::any_of(sections, [&](const Section& section) {
      return section.phase == phase && section.is_timed && !section.is_open_loop &&
             !section.flows.empty();
    });
  }

  /// A run that merely stops early has not.
  [[nodiscard]] bool has_failed() const {
    for (const LoggedRun& run : logged_runs) {
      if (run.outcome == Outcome::failed || run.outcome == Outcome::wrong_values) return true;
    }
    return wrong() > 0 || has_bad_files || misses_requirement;
  }
};

}  // namespace fabscope
