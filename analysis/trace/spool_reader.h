#pragma once

#include <functional>

#include "analysis/trace/device_clock.h"
#include "analysis/trace/rank_trace.h"
#include "plugin/record/sums.h"

namespace fabscope::trace {

/// Reads one process's spool, however that process ended. Times stay on its own clock.
class SpoolReader {
 public:
  /// Reads all but the transfers. Throws if the spool is of another version, or no spool.
  /// Of a process that `is_running`, it takes only what has been drained, and the transfers in
  /// flight.
  explicit SpoolReader(std::filesystem::path folder, bool is_running = false);

  /// Each transfer and share once, with those still in flight last. Call it once.
  void read_transfers(const std::function<void(const spool::Transfer&)>& visit);

  RankTrace trace;
  std::vector<DeviceClock> device_clocks;  ///< By device.
  std::vector<std::int64_t> barriers_ns;   ///< When counters were read at one.
  std::vector<spool::Kernel> kernels;      ///< By operation, with its channels merged.
  /// By connection: what the peer has listed in its roll, where its rank is not known.
  std::map<std::size_t, spool::RollEntry> unnamed_peers;
  /// Whole only after `read_transfers`.
  spool::Sums sums;
  std::int64_t lost_transfers = 0;
  std::int64_t capped_transfers = 0;
  std::int64_t lost_events = 0;

 private:
  void read_block(const spool::BlockHeader& block, std::span<const char> payload);
  void read_attribute(std::string_view pair);
  void read_device(std::uint64_t index, const spool::Device& device);
  void read_connection(std::uint64_t id, const spool::Connection& link);
  void read_counters(std::uint64_t device, std::span<const char> payload);
  void apply(const spool::Event& event);
  void apply(OperationRow& row, const spool::Method& method) const;
  void add_mark(const spool::Mark& mark);
  void add_kernel(std::uint64_t operation, const spool::Kernel& part);
  [[nodiscard]] Text text(spool::Name name) const;

  /// Visits what the rings of one kind hold beyond their blocks. Returns how many records are
  /// missing, given that `in_blocks` were found.
  template <typename Record>
  std::int64_t read_rings(spool::BlockKind kind, std::uint64_t in_blocks,
                          const std::function<void(const Record&)>& visit);

  std::filesystem::path folder_;
  bool is_running_;
  std::vector<Text> names_;
  std::map<std::uint32_t, std::uint64_t> drained_;  ///< Each ring's position, by its blocks.
  std::uint64_t events_in_blocks_ = 0;
  std::uint64_t first_segment_ = 0;
  /// The newest transfer of each ring, which a kill may also have left in its open slot.
  std::set<std::tuple<std::uint32_t, std::int32_t, std::uint64_t>> newest_;
};

/// Writes all of a spool as the trace of `rank`, on rank 0's clock.
void write_trace(SpoolReader& spool, int rank, const std::filesystem::path& path);

}  // namespace fabscope::trace
