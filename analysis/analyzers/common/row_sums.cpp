#include "analysis/analyzers/common/row_sums.h"

#include <algorithm>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/analyzers/common/pipeline.h"
#include "workloads/core/collective.h"
#include "workloads/replay/recorded_job.h"

namespace fabscope {

std::optional<Bandwidth> bandwidth(const CollectiveRow& row, Seconds time) {
  if (time <= Seconds{0}) return std::nullopt;
  return Bandwidth{algbw_gbytes_per_s(row.size, time),
                   busbw_gbytes_per_s(row.size, row.algo_factor, time)};
}

void set_fabric_bytes(CollectiveRow& row, const Payload& sum, std::uint64_t maximum,
                      std::int64_t count, std::uint64_t offered) {
  row.fabric_bytes_mean = sum.total() / static_cast<double>(count);
  row.fabric_bytes_max = Bytes{maximum};
  row.has_padding = sum.is_padded();
  // A broadcast's algo_factor is 1, but the last rank of its chain sends nothing.
  const bool is_chain = row.collective == "broadcast" || row.collective == "reduce";
  const double share = is_chain ? 1 - 1.0 / row.ranks : row.algo_factor;
  row.bypasses_fabric = sum.total() < 0.99 * share * static_cast<double>(offered);
}

bool RowSums::is_point_to_point(const trace::OperationRow& operation) {
  return !find_collective(operation.kind);
}

RowSums::RowSums(const trace::OperationRow& first, trace::Text phase)
    : row_{.collective = std::string{first.kind},
           .phase = std::string{phase},
           .group = std::string{first.group},
           .datatype = std::string{first.datatype},
           .reduction = std::string{first.reduction},
           .algorithm = std::string{first.algorithm},
           .protocol = std::string{first.protocol},
           .ranks = first.ranks},
      point_to_point_{is_point_to_point(first)},
      is_pipeline_{is_pipeline_message(first)} {
  if (first.peer != trace::unknown) row_.root = first.peer;
  if (!point_to_point_) row_.algo_factor = algo_factor(*find_collective(first.kind), first.ranks);
}

void RowSums::add(const trace::OperationRow& operation, std::int64_t iteration,
                  std::span<const PortBytes> parts, std::int64_t compute_before_ns) {
  if (own_.empty()) first_compute_ns_ = compute_before_ns;
  last_compute_ns_ = compute_before_ns;
  const std::uint64_t link = is_pipeline_ ? operation.communicator : 0;
  const SampleKey key{
      iteration,
      is_uneven() && operation.kind != replayed_messages ? 0 : own_counts_[{iteration, link}]++,
      link};
  OwnSample& sample =
      own_.try_emplace(key, OwnSample{operation.start_ns, operation.end_ns}).first->second;
  sample.start_ns = std::min(sample.start_ns, operation.start_ns);
  sample.end_ns = std::max(sample.end_ns, operation.end_ns);
  sample.sent +=
      static_cast<std::uint64_t>(point_to_point_ ? operation.sent_bytes : operation.size_bytes);
  sample.received += static_cast<std::uint64_t>(point_to_point_ ? operation.received_bytes : 0);
  sample.fabric_bytes += Payload::sent(operation, parts);
  nic_bytes_.add(parts);
}

void RowSums::add_split(const trace::OperationRow& operation,
                        std::optional<std::int64_t> intra_node_ns) {
  if (!intra_node_ns) split_.reset();
  if (!split_) return;
  split_->intra_node += from_ns(*intra_node_ns);
  split_->fabric += from_ns(operation.end_ns - operation.start_ns - *intra_node_ns);
}

void RowSums::end_rank() {
  if (own_.empty()) return;
  std::int64_t sends = 0;
  for (const auto& [key, own] : own_) {
    Sample& sample = samples_[key];
    sample.last_start_ns = std::max(sample.last_start_ns, own.start_ns);
    sample.last_end_ns = std::max(sample.last_end_ns, own.end_ns);
    // A stage posts its receive long before the message is due.
    sample.slowest_ns = is_pipeline_ ? sample.last_end_ns - sample.last_start_ns
                                     : std::max(sample.slowest_ns, own.end_ns - own.start_ns);
    sends += own.sent > 0;
    sample.size = std::max({sample.size, own.sent, own.received});
    offered_bytes_ += own.sent;
    fabric_bytes_ += own.fabric_bytes;
    max_fabric_bytes_ = std::max(max_fabric_bytes_, own.fabric_bytes.nearest());
  }
  const std::int64_t span_ns = own_.rbegin()->second.end_ns - own_.begin()->second.start_ns;
  sum_of_averages_ += from_ns(span_ns - (last_compute_ns_ - first_compute_ns_)) / own_.size();
  ++ranks_seen_;
  parts_ += is_pipeline_ ? sends : std::ssize(own_);
  max_sends_ = std::max(max_sends_, sends);
  own_.clear();
  own_counts_.clear();
}

CollectiveRow RowSums::finish(const Conditions& conditions) const {
  CollectiveRow row = row_;
  row.iterations = is_pipeline_ ? max_sends_ : std::ssize(samples_);
  std::vector<Seconds> times;
  std::uint64_t bytes = 0;
  for (const auto& [key, sample] : samples_) {
    times.push_back(from_ns(sample.slowest_ns));
    bytes += sample.size;
  }
  row.size = {bytes / samples_.size()};
  if (const auto rates = conditions.network.line_rates())
    row.roofline_time = roofline_jct(Seconds{0}, row.size, row.algo_factor, rates->first);
  const bool bytes_known =
      conditions.bytes_known &&
      (conditions.messages_known || !(point_to_point_ || row.collective == "alltoall"));
  if (bytes_known) {
    set_fabric_bytes(row, fabric_bytes_, max_fabric_bytes_, std::max<std::int64_t>(parts_, 1),
                     offered_bytes_);
    if (const auto time = nic_bytes_.busiest_time(conditions.network); time && row.iterations > 0)
      row.busiest_nic_time = *time / row.iterations;
  }
  if (!conditions.timed) return row;

  row.time = time_statistics(std::move(times));
  row.bandwidth = bandwidth(row, row.time->mean);
  if (split_ && bytes_known && !is_pipeline_) {
    row.split = {split_->intra_node / parts_, split_->fabric / parts_};
  }
  if (conditions.alone_in_section) {
    row.average_time = sum_of_averages_ / ranks_seen_;
    row.average_bandwidth = bandwidth(row, *row.average_time);
  }
  return row;
}

}  // namespace fabscope
