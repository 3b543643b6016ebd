// Traces of a RoCE cluster that cannot be had here: a rank to a host, each with a 400G NIC.
#pragma once

#include "analysis/analyze.h"

namespace fabscope::testing {

/// An iteration is compute and then one collective, whose flows all start when the last rank has
/// come. Each flow runs at the rate that it is given, and all ranks end with the slowest.
struct SyntheticRun {
  /// A 4,096-byte packet has 82 bytes around it on the wire.
  static constexpr double headers = 82.0 / 4096;
  /// Of the busiest port's bytes in an iteration: 500 MB at 400 Gbit/s.
  static constexpr double wire_s = 0.010;

  struct Flow {
    int from, to;
    double share;                ///< Of the busiest port's bytes, and so of its rate.
    double speed = 1;            ///< 0.5 takes twice as long.
    double second_qp_speed = 1;  ///< If there are two queue pairs.
    std::int64_t return_ns = 2000;
    double cts_speed = 0;  ///< If not 0, the receiver posts buffers at this pace.
  };
  enum class Stop { none, one_rank_absent, nothing_arrives, killed };

  static SyntheticRun ring(int ranks);
  static SyntheticRun all_to_all(int ranks);
  /// Every other rank sends to rank 0.
  static SyntheticRun all_to_one(int ranks);

  Flow& flow(int from, int to);
  /// For those from `from`, or to `to`; -1 is any rank.
  SyntheticRun& slow_down(int from, int to, double speed);

  [[nodiscard]] trace::RankTrace trace_of(int rank) const;
  [[nodiscard]] Report report(const DiagnosisLimits& limits = {}) const;
  [[nodiscard]] Report report_with(const std::function<void(int rank, trace::RankTrace&)>& change,
                                   const DiagnosisLimits& limits = {}) const;

  int ranks;
  std::string kind;
  std::vector<Flow> flows{};
  int iterations = 10;
  int pieces = 8;  ///< Transfers of a flow in an iteration.
  int queue_pairs = 1;
  int depth = 0;  ///< If not 0, a flow has no more of them posted at a time.
  /// Each time of a transfer is late by a draw of its own, of up to this. It is less than a piece
  /// takes.
  std::int64_t jitter_ns = 0;
  std::int64_t compute_ns = 5'000'000;
  /// The flows have their speeds, and the ranks their delays, in these iterations.
  int first_faulty = 0, last_faulty = INT32_MAX;
  std::map<int, std::int64_t> overruns_ns{}, skews_ns{};
  /// By rank and name. They rise evenly from the start to the end.
  std::map<int, std::map<std::string, std::uint64_t>> counters{};
  bool has_line_rate = true;
  bool traced = false;  ///< Another program's, with a clock to each host.
  int capped_iterations = 0;
  /// In one more iteration, which is followed by 5 s of silence unless the job is killed.
  Stop stop = Stop::none;
  int absent_rank = -1;
};

}  // namespace fabscope::testing
