#pragma once

#include <deque>

#include "plugin/record/spool_writer.h"
#include "plugin/record/summary.h"

namespace fabscope::plugin {

/// Keeps a spool within its bounds. It adds each closed segment to the summary. Old segments then
/// give up their single transfers for totals, and a traced job's go altogether, unless they hold a
/// slowdown.
class Retention {
 public:
  Retention(SpoolWriter& spool, const RecordSettings& settings);

  /// Leaves up to `backlog` closed segments for later. Any thread may call it.
  void enforce(std::uint64_t backlog = 0);
  /// The same, only if the spool would otherwise outgrow its room.
  void keep_up() { enforce(keep_bytes_ / 8 / spool_.max_segment_bytes()); }

 private:
  struct Segment {
    std::uint64_t index;
    TimeSpan times;
    std::uint64_t event_bytes, transfer_bytes, transfers;
    bool is_pinned = false;
  };

  void summarize(std::uint64_t index);
  /// Returns whether anything was given up.
  bool shrink(std::uint64_t room);
  void pin(std::uint64_t room);
  bool fold(Segment& segment);

  SpoolWriter& spool_;
  std::uint64_t keep_bytes_, max_transfers_;
  std::atomic<std::uint64_t> summarized_ = 0;

  std::mutex mutex_;
  spool::Summary summary_;
  std::uint64_t saved_ = 0;  ///< The segments below this are in the summary's file.
  std::deque<Segment> segments_;
};

}  // namespace fabscope::plugin
