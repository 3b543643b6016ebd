#pragma once

#include <map>

#include "analysis/analyzers/common/operation_bytes.h"
#include "analysis/report.h"
#include "analysis/trace/tables.h"

namespace fabscope {

/// Fills in a row's S_fabric from the sum over `count` ranks and iterations, of which `offered` is
/// S or the messages sent.
void set_fabric_bytes(CollectiveRow& row, const Payload& sum, std::uint64_t maximum,
                      std::int64_t count, std::uint64_t offered);
/// Empty for no time at all.
std::optional<Bandwidth> bandwidth(const CollectiveRow& row, Seconds time);

/// Gathers one row of the table from each rank in turn. A sample is one collective, one message
/// between pipeline stages, or all the other point-to-point messages of one iteration.
class RowSums {
 public:
  RowSums(const trace::OperationRow& first, trace::Text phase);

  static bool is_point_to_point(const trace::OperationRow& operation);
  /// Whether a sample's size is its busiest rank's.
  [[nodiscard]] bool is_uneven() const { return point_to_point_ && !is_pipeline_; }

  /// `compute_before` is the time that its stream has spent computing, up to this operation.
  void add(const trace::OperationRow& operation, std::int64_t iteration,
           std::span<const PortBytes> parts, std::int64_t compute_before_ns);
  void add_split(const trace::OperationRow& operation, std::optional<std::int64_t> intra_node_ns);
  void add_wrong(std::int64_t elements) { row_.wrong = row_.wrong.value_or(0) + elements; }
  /// Call after each rank's last operation.
  void end_rank();

  struct Conditions {
    const Network& network;
    bool timed;
    bool bytes_known;
    bool messages_known;  ///< Or the bytes of collectives alone.
    bool alone_in_section;
  };
  [[nodiscard]] CollectiveRow finish(const Conditions& conditions) const;

 private:
  struct Sample {
    std::int64_t slowest_ns = 0;
    std::uint64_t size = 0;  ///< The busiest rank's.
    std::int64_t last_start_ns = INT64_MIN;
    std::int64_t last_end_ns = INT64_MIN;
  };
  struct OwnSample {
    std::int64_t start_ns;
    std::int64_t end_ns;
    std::uint64_t sent = 0;
    std::uint64_t received = 0;
    Payload fabric_bytes{};
  };
  /// The iteration, which of its operations, and a pipeline's link.
  using SampleKey = std::tuple<std::int64_t, int, std::uint64_t>;

  CollectiveRow row_;
  bool point_to_point_;
  bool is_pipeline_;
  std::map<SampleKey, Sample> samples_;
  std::uint64_t offered_bytes_ = 0;  ///< S, or the messages sent, summed over ranks.
  Payload fabric_bytes_;
  NicBytes nic_bytes_;
  std::uint64_t max_fabric_bytes_ = 0;
  int ranks_seen_ = 0;
  std::int64_t parts_ = 0;      ///< Of ranks in samples.
  std::int64_t max_sends_ = 0;  ///< Of a pipeline stage.
  Seconds sum_of_averages_{0};
  std::optional<TimeSplit> split_ = TimeSplit{};  ///< Summed over operations and ranks.

  std::map<SampleKey, OwnSample> own_;
  std::map<std::pair<std::int64_t, std::uint64_t>, int> own_counts_;
  std::int64_t first_compute_ns_ = 0;
  std::int64_t last_compute_ns_ = 0;
};

}  // namespace fabscope
