#pragma once

#include <deque>
#include <span>

#include "analysis/analyzers/common/operation_bytes.h"
#include "analysis/analyzers/common/pipeline.h"
#include "analysis/analyzers/common/row_sums.h"

namespace fabscope {

/// Measures a run a rank at a time. A section is what lies between two barriers.
class PhaseTimes {
 public:
  explicit PhaseTimes(const Survey& survey) : survey_{survey} {}

  void add_rank(int rank, const trace::RankTrace& trace);

  struct Conditions {
    bool timed;        ///< Not a plan.
    bool all_ranks;    ///< No trace is missing.
    bool bytes_known;  ///< No transfer is lost or without its operation.
  };
  /// Fills the report's rows, phases and job.
  void finish(const Conditions& conditions, Report& report) const;

  /// Of those that every rank finished, from the first rank's start to the last one's end.
  [[nodiscard]] std::map<std::int32_t, Seconds> durations() const;

  /// Empty for a phase without a pipeline.
  [[nodiscard]] std::optional<double> bubble(const std::string& phase) const;

  /// Whether some rank computed in a section in which it used several streams.
  [[nodiscard]] bool has_overlap() const { return has_overlap_; }

 private:
  /// Phase, kind, group, group size, datatype, reduction, and a collective's size.
  using RowKey = std::tuple<std::string, std::string, std::string, int, std::string, std::string,
                            std::int64_t>;

  struct Section {
    std::string name;
    std::int64_t start_ns = std::numeric_limits<std::int64_t>::max();
    std::int64_t end_ns = std::numeric_limits<std::int64_t>::min();
    Seconds compute{0};       ///< Configured, on the rank that has most.
    Seconds longest_path{0};  ///< Through any rank's operations, each at line rate.
    Seconds serial{
        0};  ///< The most that a rank's compute and even traffic take, one after the other.
    bool is_serial = true;
    Pipeline pipeline;
    std::ptrdiff_t steps = PTRDIFF_MAX;  ///< Of the pipeline.
    NicBytes nic_bytes;
    std::deque<RowSums> rows;
    std::map<RowKey, RowSums*> rows_by_key;
  };

  class RankPass;

  [[nodiscard]] JobTimes times_of(const Section& section,
                                  std::span<const CollectiveRow> rows) const;

  const Survey& survey_;
  std::map<std::int32_t, Section> sections_;
  bool has_overlap_ = false;
};

}  // namespace fabscope
