// The result of analyzing or planning a run. Whatever is not known is empty.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "workloads/units.h"

namespace fabscope {

struct Nic {
  std::string host, name, driver, firmware;
  int port;
  int mtu;
  std::optional<BitRate> port_rate;
};

struct Setup {
  int ranks = 0;
  int hosts = 0;
  std::string backend, transport, library, library_version, timestamp_source;
  std::string tcp_congestion, gpu, gpudirect;
  /// B_acc. Where ranks differ, the lowest.
  std::optional<BitRate> line_rate;
  std::string line_rate_source;  ///< port, lab or flag.
  std::optional<Bytes> lab_burst;
  /// The most that two ranks' aligned clocks differ by.
  std::optional<Seconds> clock_error;
  std::vector<Nic> nics;
  std::vector<std::string> binding;  ///< Each rank's CPUs.
};

struct TimeStatistics {
  Seconds mean, p50, p95, p99, max;
};

struct Bandwidth {
  double algbw_gbytes_per_s;
  double busbw_gbytes_per_s;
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

  std::optional<Seconds> roofline_time;
  /// S_fabric per rank and iteration.
  std::optional<double> fabric_bytes_mean;
  std::optional<Bytes> fabric_bytes_max;
  /// Fewer bytes crossed it than the Roofline assumes.
  bool bypasses_fabric = false;

  /// BusBW as a share of the line rate.
  [[nodiscard]] std::optional<double> efficiency() const {
    if (!roofline_time || !time || time->mean <= Seconds{0}) return std::nullopt;
    return *roofline_time / time->mean;
  }
};

struct JobTimes {
  std::string name;  ///< Of the phase; empty for the whole job.
  Seconds compute{0};
  std::optional<Seconds> jct;
  std::optional<Seconds> roofline;
  std::optional<Seconds> fabric_bound;

  [[nodiscard]] std::optional<double> ratio() const {
    if (!jct || !roofline || *roofline <= Seconds{0}) return std::nullopt;
    return *jct / *roofline;
  }
};

struct Report {
  bool planned = false;
  bool complete = true;
  std::int64_t lost_records = 0;
  std::int64_t capped_transfers = 0;
  Setup setup;
  std::string workloads = "[]";  ///< JSON, as the job described itself.
  std::vector<CollectiveRow> collectives;
  std::vector<JobTimes> phases;
  JobTimes job;
  /// What a reader must know before the figures, and what helps to read them.
  std::vector<std::string> warnings;
  std::vector<std::string> notes;
  /// A trace could not be read, or belongs to another run.
  bool has_bad_files = false;

  [[nodiscard]] std::int64_t wrong() const {
    std::int64_t sum = 0;
    for (const CollectiveRow& row : collectives) sum += row.wrong.value_or(0);
    return sum;
  }
};

}  // namespace fabscope
