#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analysis/trace/alignment.h"
#include "analysis/trace/counter_series.h"
#include "analysis/trace/kept_detail.h"
#include "analysis/trace/kernel_times.h"
#include "analysis/trace/spool_reader.h"
#include "analysis/trace/trace_file.h"
#include "analysis/trace/window_writer.h"

namespace fabscope::trace {
namespace {

constexpr std::size_t batch_rows = Hdf5File::batch_rows;
/// Of a traced program, rows are written once so many are held. Those that stay may still get
/// events.
constexpr std::size_t max_held_rows = 2 * batch_rows;
constexpr std::int64_t unsettled_rows = 1 << 13;
/// A shorter run has nothing to compare them with.
constexpr std::size_t min_windows = 3;

class Writer {
 public:
  Writer(SpoolReader& spool, int rank, const std::filesystem::path& path)
      : spool_{spool},
        trace_{spool.trace},
        rank_{rank},
        recorded_rank_{static_cast<int>(trace_.integer("rank"))},
        // Only release 0.1 recorded this, and it numbered transfers without regard to their tags.
        has_sequences_{!trace_.attributes.contains("timestamp_source")},
        align_{trace_.clock},
        file_{Hdf5File::create(path)},
        kernel_times_{spool.summary.calls(), trace_.integer("profiler_abi") != 4} {}

  void write() {
    for (std::int64_t settled = 0; spool_.has_segment();) {
      const bool follows_gap = spool_.is_at_gap();
      if (follows_gap) end_stretch();
      const std::int64_t earlier = std::exchange(settled, ended_operations());
      spool_.read_events();
      spool_.device_clocks.resize(trace_.devices.size());
      phases_.add(std::exchange(spool_.events.phases_from_gap, {}));
      write_transfers(follows_gap);
      const std::size_t rows = std::max({held_.rows.size(), spool_.events.phases.rows.size(),
                                         trace_.counters.size(), spool_.sums.total_count()});
      if (rows >= max_held_rows && !trace_.attributes.contains("workloads") && spool_.has_segment())
        write_held(earlier > held_.end() ? held_.first_held()
                                         : std::max(earlier, held_.first_held()));
    }
    end_stretch();
    finish();
  }

 private:
  [[nodiscard]] int origin_of(spool::Attribution whose) const {
    if (whose.operation() == unknown) return unknown;
    return whose.rank() == recorded_rank_ ? rank_ : whose.rank();
  }

  /// Empty if its operation has no row. Another rank's keeps its number.
  [[nodiscard]] std::optional<std::int64_t> operation_of(spool::Attribution whose) const {
    if (origin_of(whose) != rank_) return whose.operation();
    if (spool_.dropped_segments > 0 && whose.operation() >= held_.end()) return std::nullopt;
    return held_.row_of(whose.operation());
  }

  [[nodiscard]] TransferRow row_of(const spool::Transfer& transfer, std::int64_t operation) const {
    const spool::Attribution whose{transfer.attribution};
    const ConnectionRow& connection = trace_.connections[transfer.connection];
    const OperationRow* own = origin_of(whose) == rank_ ? held_.find(whose.operation()) : nullptr;
    const std::int64_t stamp_ns = connection.device == unknown
                                      ? unknown
                                      : align_(spool_.device_clocks[connection.device].to_local_ns(
                                            transfer.stamp, transfer.completed_ns));
    return {.bytes = transfer.bytes,
            .direction = connection.direction,
            .peer = connection.peer,
            .origin = origin_of(whose),
            .operation = operation,
            .phase = own ? own->phase : unknown,
            .connection = static_cast<std::int32_t>(transfer.connection),
            .device = connection.device,
            .queue_pair = transfer.queue_pair,
            .channel = whose.channel(),
            .tag = transfer.tag,
            .ready_ns = align_(transfer.ready_ns),
            .posted_ns = align_(transfer.posted_ns),
            .completed_ns = align_(transfer.completed_ns),
            .nic_completed_ns = connection.timestamps == "hardware" ? stamp_ns : unknown,
            .kernel_completed_ns = connection.timestamps == "kernel" ? stamp_ns : unknown,
            .sequence = has_sequences_ && connection.pair != 0
                            ? static_cast<std::int64_t>(transfer.sequence)
                            : unknown,
            .gpu = (transfer.flags & spool::Transfer::on_gpu) != 0};
  }

  void write_transfer_batch() {
    // A TCP send is recorded late, once its stamp has come. Those in flight go last.
    const auto order = [](const TransferRow& row) {
      return static_cast<std::uint64_t>(row.completed_ns);
    };
    if (!std::ranges::is_sorted(transfers_, {}, order))
      std::ranges::stable_sort(transfers_, {}, order);
    file_.append(transfers_);
    transfers_.clear();
  }

  void write_transfers(bool follows_gap) {
    TimeSpan times;
    const bool has_all = spool_.read_transfers([&](const spool::Transfer& transfer) {
      const auto operation = operation_of(spool::Attribution{transfer.attribution});
      if (!operation) return;
      const TransferRow row = row_of(transfer, *operation);
      if (transfer.flags & spool::Transfer::share) {
        return shares_.add({row.connection, row.tag, row.sequence, row.operation, row.phase,
                            row.queue_pair, row.bytes, row.completed_ns, row.nic_completed_ns});
      }
      ++single_transfers_;
      if (row.completed_ns != unknown)
        times = times | TimeSpan{row.completed_ns, row.completed_ns + 1};
      transfers_.push_back(row);
      if (transfers_.size() == batch_rows) write_transfer_batch();
    });
    if (follows_gap || !has_all) detail_.break_transfers();
    detail_.add_transfers(times);
  }

  /// The number below which they have ended, or are too old for that.
  [[nodiscard]] std::int64_t ended_operations() const {
    std::int64_t number = std::max(held_.first_held(), held_.end() - unsettled_rows);
    while (const spool::Kernel* kernel = spool_.events.kernels.find(number)) {
      if (kernel->channels == 0) break;
      ++number;
    }
    return number;
  }

  [[nodiscard]] bool has_ended() const {
    return trace_.integer("complete") ||
           (trace_.integer("at_rest") && !trace_.attributes.contains("as_of_ns"));
  }

  /// The operations below that number, with their totals, and what else is as old.
  void write_held(std::int64_t end, bool is_all = false) {
    SpoolEvents& events = spool_.events;
    const std::span operations = std::span{held_.rows}.first(end - held_.first_held());
    kernel_times_.time(operations, events.kernels.rows);
    write_totals(end, is_all);
    const std::int64_t as_of_ns = trace_.integer("as_of_ns", INT64_MAX);
    for (OperationRow& operation : operations) {
      // The newest may still lack transfers, here or on a rank that was read earlier.
      if (operation.end_ns > as_of_ns) operation.end_ns = unknown;
    }
    detail_.add_operations(operations);
    add_unreported_kinds(operations, is_all && (spool_.has_segment() || !has_ended()), unreported_);

    const std::int64_t phases_end =
        std::max(events.phases.end() - (is_all ? 0 : unsettled_rows), events.phases.first_held());
    trace_.phases.assign(events.phases.rows.begin(),
                         events.phases.rows.begin() + (phases_end - events.phases.first_held()));
    const bool is_whole = is_all && !spool_.has_segment() && !has_written_;
    if (is_whole) {
      trace_.operations = std::exchange(held_.rows, {});
      time_phases(trace_);
      trace_.counter_deltas = counter_deltas(trace_, spool_.barriers_ns);
    } else {
      has_written_ = true;
      operations_.add(operations);
      held_.release(end);
      events.kernels.release(std::min(end, events.kernels.end()));
      if (events.kernels.rows.empty()) events.kernels.resume(end);
      events.release_phases(phases_end);
    }
    trace_.marks.insert(trace_.marks.end(), events.marks.begin(), events.marks.end());
    events.marks.clear();
    if (is_whole) return;
    phases_.add(std::exchange(trace_.phases, {}));
    counters_.add(std::exchange(trace_.counters, {}));
  }

  /// Of operations that follow each other.
  void end_stretch() {
    const std::int64_t first = held_.first(), end = held_.end();
    const std::int64_t first_row = *held_.row_of(first);
    if (spool_.has_segment() && end == 0 && trace_.counters.empty() &&
        spool_.sums.total_count() == 0) {
      has_written_ = true;
      return;
    }
    write_held(end, true);
    detail_.end_operations(first, end, first_row);
  }

  void write_totals(std::int64_t end, bool is_all) {
    // Another rank's operation is over once it has been quiet since the last call.
    const std::int64_t quiet_ns = std::exchange(newest_total_ns_, 0);
    std::vector<spool::Sums::OperationTotal> taken =
        spool_.sums.take_totals([&](const auto& total) {
          const spool::Attribution whose{total.attribution};
          newest_total_ns_ = std::max(newest_total_ns_, total.last_completed_ns);
          return is_all || (origin_of(whose) == rank_ ? whose.operation() < end
                                                      : total.last_completed_ns < quiet_ns);
        });
    std::map<std::int64_t, std::int64_t> carried;
    for (const auto& total : taken) {
      const spool::Attribution whose{total.attribution};
      const auto operation = operation_of(whose);
      if (!operation) continue;
      const auto bytes = static_cast<std::int64_t>(total.bytes);
      totals_.add({origin_of(whose), *operation, static_cast<std::int32_t>(total.connection),
                   static_cast<std::int64_t>(total.transfers), bytes, align_(total.first_posted_ns),
                   align_(total.last_completed_ns), align_(total.first_ready_ns),
                   align_(total.first_completed_ns)});
      spool::grown_to(bytes_, total.connection) += bytes;
      const OperationRow* own = origin_of(whose) == rank_ ? held_.find(whose.operation()) : nullptr;
      if (own && own->is_message()) carried[whose.operation()] += bytes;
    }
    // No event names a message's protocol, but LL takes twice the bytes.
    for (const auto& [id, bytes] : carried) {
      OperationRow& message = *held_.at(id);
      if (message.size_bytes <= 0) continue;
      message.protocol = bytes == message.size_bytes       ? "SIMPLE"
                         : bytes >= 2 * message.size_bytes ? "LL"
                                                           : "";
    }
  }

  void finish() {
    write_transfer_batch();
    shares_.finish();
    totals_.finish();
    std::vector<HistogramRow> histograms;
    for (const spool::Bucket& bucket : summary_.sums.buckets()) {
      histograms.push_back({static_cast<std::int32_t>(bucket.connection),
                            std::int64_t{1} << std::min(bucket.bucket, 62U),
                            static_cast<std::int64_t>(bucket.transfers)});
    }
    file_.append(histograms);
    add_connection_totals();
    for (std::size_t i = 0; i < trace_.devices.size(); ++i) {
      trace_.devices[i].clock_error_ns = spool_.device_clocks[i].error_ns();
    }
    if (has_written_) {
      phases_.finish();
      operations_.finish();
      counters_.finish();
      for (const auto& [row, end_ns] : spool_.events.late_ends)
        file_.amend(PhaseRow::table, "end_ns", row, end_ns);
      trace_.counter_deltas = whole_run_deltas(summary_, trace_);
    }
    move_times(trace_, align_);
    set_attributes();
    if (trace_.attributes.contains("windows")) {
      file_.append(detail_.finish(summary_.operations));
      write_windows(file_, summary_, spool_.lost_events == 0);
    }
    finish_file(file_, trace_);
  }

  void set_attributes() {
    auto& attributes = trace_.attributes;
    attributes["rank"] = std::int64_t{rank_};
    attributes["complete"] = std::int64_t{has_ended() && spool_.lost_events == 0};
    attributes.erase("at_rest");
    if (!unreported_.empty())
      attributes["unreported"] = fmt::to_string(fmt::join(unreported_, ", "));
    attributes["lost_records"] = spool_.lost_events + spool_.lost_transfers;
    attributes["capped_transfers"] =
        static_cast<std::int64_t>(summary_.sums.records() - summary_.sums.shares()) -
        single_transfers_;
    const std::size_t windows = summary_.windows().by_start().size();
    if (!spool_.has_windows() || (windows < min_windows && !has_written_ && !detail_.has_gaps()))
      return;
    attributes["windows"] = static_cast<std::int64_t>(windows);
    attributes["dropped_segments"] = spool_.dropped_segments;
    attributes["kept_operations"] = detail_.operations();
  }

  void add_connection_totals() {
    if (spool_.dropped_segments > 0) bytes_ = bytes_by_connection(summary_);
    if (bytes_.size() > trace_.connections.size()) throw std::runtime_error{"it is damaged"};
    for (std::size_t i = 0; i < trace_.connections.size(); ++i) {
      trace_.connections[i].bytes = spool::grown_to(bytes_, i);
      trace_.connections[i].gpu_bytes = 0;
    }
    std::map<std::pair<std::int32_t, std::int32_t>, QueuePairRow*> pairs;
    for (QueuePairRow& pair : trace_.queue_pairs) pairs[{pair.connection, pair.number}] = &pair;
    for (const spool::QueuePairTotal& qp : summary_.sums.queue_pairs()) {
      trace_.connections.at(qp.connection).gpu_bytes += static_cast<std::int64_t>(qp.gpu_bytes);
      const auto pair = pairs.find({qp.connection, qp.queue_pair});
      if (pair == pairs.end()) continue;
      pair->second->messages = static_cast<std::int64_t>(qp.messages);
      pair->second->bytes = static_cast<std::int64_t>(qp.bytes);
    }
  }

  SpoolReader& spool_;
  RankTrace& trace_;
  int rank_;
  int recorded_rank_;
  bool has_sequences_;
  Alignment align_;
  Hdf5File file_;
  const spool::Summary& summary_ = spool_.summary;
  HeldRows<OperationRow>& held_ = spool_.events.operations;
  KernelTimes kernel_times_;

  std::vector<TransferRow> transfers_;
  TableWriter<ShareRow> shares_{file_};
  TableWriter<TotalRow> totals_{file_};
  TableWriter<OperationRow> operations_{file_};
  TableWriter<PhaseRow> phases_{file_};
  TableWriter<CounterRow> counters_{file_};
  bool has_written_ = false;  ///< Some operations before the last, or skipped some.
  std::int64_t single_transfers_ = 0, newest_total_ns_ = 0;
  std::vector<std::int64_t> bytes_;  ///< By connection.
  std::set<Text> unreported_;
  KeptDetail detail_{trace_};
};

}  // namespace

void write_trace(SpoolReader& spool, int rank, const std::filesystem::path& path) {
  Writer{spool, rank, path}.write();
}

}  // namespace fabscope::trace
