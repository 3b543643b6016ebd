#pragma once

#include <functional>

#include "analysis/trace/device_clock.h"
#include "analysis/trace/spool_events.h"

namespace fabscope::trace {

/// A running process has given up a segment while it was read.
struct Overtaken : std::runtime_error {
  Overtaken()
      : runtime_error{
            "it grows faster than it can be read. Try again, or give `trace` a larger --keep"} {}
};

/// Reads one process's spool, however that process ended, a segment at a time. Times stay on its
/// own clock.
class SpoolReader {
 public:
  using Visit = std::function<void(const spool::Transfer&)>;

  /// Reads the set-up. Throws if the spool is of another version, or no spool. Of a process that
  /// `is_running`, it takes only what has been drained, and the transfers in flight.
  explicit SpoolReader(std::filesystem::path folder, bool is_running = false);
  SpoolReader(const SpoolReader&) = delete;
  SpoolReader& operator=(const SpoolReader&) = delete;

  [[nodiscard]] bool has_segment() const { return next_ < segments_.size(); }
  /// Whether some before the next one were given up. Everything must then be written first.
  [[nodiscard]] bool is_at_gap();
  /// Reads the next one's events, and those of the one after it, which may hold their rest.
  void read_events();
  /// Then: each of its transfers and shares, and at the very end those in flight. Returns false if
  /// it has only their totals.
  bool read_transfers(const Visit& visit);

  /// Whether the summary has every transfer in its window. Version 1 folded them without.
  [[nodiscard]] bool has_windows() const { return first_segment_ == 0; }

  /// The set-up, and the counters that have been read.
  RankTrace trace;
  /// It is whole after the last segment.
  spool::Summary summary;
  SpoolEvents events{summary};
  spool::Sums sums;                        ///< The operations' totals.
  std::vector<DeviceClock> device_clocks;  ///< By device.
  std::vector<std::int64_t> barriers_ns;   ///< When counters were read at one.
  /// By connection: what the peer has listed in its roll, where its rank is not known.
  std::map<std::size_t, spool::RollEntry> unnamed_peers;
  std::int64_t dropped_segments = 0;
  std::int64_t lost_transfers = 0;
  std::int64_t lost_events = 0;

 private:
  void list_segments();
  [[nodiscard]] bool follows_gap(std::size_t place) const;
  [[nodiscard]] bool is_summed(std::size_t place) const {
    return segments_[place] < summary.segments;
  }
  /// Forgets those from there on that a running process has given up by now.
  void skip_removed(std::size_t place);
  void read_events_of(std::size_t place);
  void read_last_transfers(const Visit& accept);
  void read_block(const spool::BlockHeader& block, std::span<const char> payload);
  void read_attribute(std::string_view pair);
  void read_device(std::uint64_t index, const spool::Device& device);
  void read_connection(std::uint64_t id, const spool::Connection& link);
  void read_counters(std::uint64_t device, std::span<const char> payload);
  [[nodiscard]] Text text(spool::Name name) const { return summary.calls().text(name); }

  /// Visits what the rings of one kind hold beyond their blocks. Returns how many records are
  /// missing, given that `in_blocks` were found.
  template <typename Record>
  std::int64_t read_rings(spool::BlockKind kind, std::uint64_t in_blocks,
                          const std::function<void(const Record&)>& visit);

  std::filesystem::path folder_;
  bool is_running_;
  bool is_readable_ = true;
  std::vector<std::uint64_t> segments_;
  std::size_t next_ = 0, with_events_ = 0;  ///< Places among those.
  std::uint64_t first_segment_ = 0;         ///< Version 1 has the totals of those before it.
  std::map<std::int64_t, spool::PhaseBegin> open_phases_;  ///< When the summary was saved.
  std::map<std::uint32_t, std::uint64_t> drained_;         ///< Each ring's position, by its blocks.
  std::uint64_t events_in_blocks_ = 0, transfers_in_blocks_ = 0;
  /// The newest transfer of each ring, which a kill may also have left in its open slot.
  std::set<std::tuple<std::uint32_t, std::int32_t, std::uint64_t>> newest_;
};

/// Writes all of a spool as the trace of `rank`, on rank 0's clock.
void write_trace(SpoolReader& spool, int rank, const std::filesystem::path& path);

}  // namespace fabscope::trace
