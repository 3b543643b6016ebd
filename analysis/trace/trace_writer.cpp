#include "analysis/trace/alignment.h"
#include "analysis/trace/counter_series.h"
#include "analysis/trace/kernel_times.h"
#include "analysis/trace/spool_reader.h"
#include "analysis/trace/trace_file.h"

namespace fabscope::trace {
namespace {

constexpr std::size_t batch_rows = Hdf5File::batch_rows;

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
        file_{Hdf5File::create(path)} {
    spool_.device_clocks.resize(trace_.devices.size());
  }

  void write() {
    write_transfers();
    write_sums();
    time_by_kernels(trace_, spool_.kernels);
    if (const auto as_of_ns = trace_.integer("as_of_ns", INT64_MAX); as_of_ns < INT64_MAX) {
      // The newest may still lack transfers, here or on a rank that was read earlier.
      for (OperationRow& operation : trace_.operations) {
        if (operation.end_ns > as_of_ns) operation.end_ns = unknown;
      }
    }
    time_phases(trace_);
    for (std::size_t i = 0; i < trace_.devices.size(); ++i) {
      trace_.devices[i].clock_error_ns = spool_.device_clocks[i].error_ns();
    }
    trace_.counter_deltas = counter_deltas(trace_, spool_.barriers_ns);
    move_times(trace_, align_);

    auto& attributes = trace_.attributes;
    attributes["rank"] = std::int64_t{rank_};
    const bool has_ended = trace_.integer("complete") ||
                           (trace_.integer("at_rest") && !attributes.contains("as_of_ns"));
    attributes["complete"] = std::int64_t{has_ended && spool_.lost_events == 0};
    attributes.erase("at_rest");
    if (const std::string kinds = unreported_kinds(trace_); !kinds.empty()) {
      attributes["unreported"] = kinds;
    }
    attributes["lost_records"] = spool_.lost_events + spool_.lost_transfers;
    attributes["capped_transfers"] = spool_.capped_transfers;
    finish_file(file_, trace_);
  }

 private:
  [[nodiscard]] int origin_of(spool::Attribution whose) const {
    if (whose.operation() == unknown) return unknown;
    return whose.rank() == recorded_rank_ ? rank_ : whose.rank();
  }

  [[nodiscard]] TransferRow row_of(const spool::Transfer& transfer) const {
    const spool::Attribution whose{transfer.attribution};
    const ConnectionRow& connection = trace_.connections[transfer.connection];
    const bool is_own =
        origin_of(whose) == rank_ && whose.operation() < std::ssize(trace_.operations);
    const std::int64_t stamp_ns = connection.device == unknown
                                      ? unknown
                                      : align_(spool_.device_clocks[connection.device].to_local_ns(
                                            transfer.stamp, transfer.completed_ns));
    return {.bytes = transfer.bytes,
            .direction = connection.direction,
            .peer = connection.peer,
            .origin = origin_of(whose),
            .operation = whose.operation(),
            .phase = is_own ? trace_.operations[whose.operation()].phase : unknown,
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

  void write_transfers() {
    std::vector<TransferRow> transfers;
    std::vector<ShareRow> shares;
    const auto write_batch = [&] {
      // A TCP send is recorded late, once its stamp has come. Those in flight go last.
      const auto order = [](const TransferRow& row) {
        return static_cast<std::uint64_t>(row.completed_ns);
      };
      if (!std::ranges::is_sorted(transfers, {}, order)) {
        std::ranges::stable_sort(transfers, {}, order);
      }
      file_.append(std::exchange(transfers, {}));
    };
    spool_.read_transfers([&](const spool::Transfer& transfer) {
      const TransferRow row = row_of(transfer);
      if (transfer.flags & spool::Transfer::share) {
        shares.push_back({row.connection, row.tag, row.sequence, row.operation, row.phase,
                          row.queue_pair, row.bytes, row.completed_ns, row.nic_completed_ns});
      } else {
        transfers.push_back(row);
      }
      if (transfers.size() == batch_rows) write_batch();
      if (shares.size() == batch_rows) file_.append(std::exchange(shares, {}));
    });
    write_batch();
    file_.append(shares);
  }

  void write_sums() {
    for (ConnectionRow& connection : trace_.connections)
      connection.bytes = connection.gpu_bytes = 0;
    std::vector<TotalRow> totals;
    for (const auto& total : spool_.sums.totals()) {
      const spool::Attribution whose{total.attribution};
      totals.push_back(
          {origin_of(whose), whose.operation(), static_cast<std::int32_t>(total.connection),
           static_cast<std::int64_t>(total.transfers), static_cast<std::int64_t>(total.bytes),
           align_(total.first_posted_ns), align_(total.last_completed_ns),
           align_(total.first_ready_ns), align_(total.first_completed_ns)});
      trace_.connections.at(total.connection).bytes += totals.back().bytes;
    }
    file_.append(totals);
    name_protocols_of_messages(totals);
    std::vector<HistogramRow> histograms;
    for (const spool::Bucket& bucket : spool_.sums.buckets()) {
      histograms.push_back({static_cast<std::int32_t>(bucket.connection),
                            std::int64_t{1} << std::min(bucket.bucket, 62U),
                            static_cast<std::int64_t>(bucket.transfers)});
    }
    file_.append(histograms);
    add_queue_pair_totals();
  }

  /// No event names them, but LL takes twice the bytes.
  void name_protocols_of_messages(const std::vector<TotalRow>& totals) {
    std::map<std::int64_t, std::int64_t> carried;
    for (const TotalRow& total : totals) {
      if (total.origin == rank_ && total.operation < std::ssize(trace_.operations) &&
          trace_.operations[total.operation].is_message()) {
        carried[total.operation] += total.bytes;
      }
    }
    for (const auto& [id, bytes] : carried) {
      OperationRow& message = trace_.operations[id];
      if (message.size_bytes <= 0) continue;
      message.protocol = bytes == message.size_bytes       ? "SIMPLE"
                         : bytes >= 2 * message.size_bytes ? "LL"
                                                           : "";
    }
  }

  void add_queue_pair_totals() {
    std::map<std::pair<std::int32_t, std::int32_t>, QueuePairRow*> pairs;
    for (QueuePairRow& pair : trace_.queue_pairs) pairs[{pair.connection, pair.number}] = &pair;
    for (const spool::QueuePairTotal& qp : spool_.sums.queue_pairs()) {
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
};

}  // namespace

void write_trace(SpoolReader& spool, int rank, const std::filesystem::path& path) {
  Writer{spool, rank, path}.write();
}

}  // namespace fabscope::trace
