#include "plugin/record/retention.h"

namespace fabscope::plugin {
namespace {

namespace fs = std::filesystem;
using spool::BlockHeader;
using spool::BlockKind;

std::uint64_t size_of(const fs::path& file) {
  std::error_code absent;
  const std::uintmax_t size = fs::file_size(file, absent);
  return absent ? 0 : size;
}

void add_transfers(spool::Sums& sums, std::span<const char> payload) {
  spool::for_each_record<spool::Transfer>(payload, [&](const auto& each) { sums.add(each); });
}

}  // namespace

Retention::Retention(SpoolWriter& spool, const RecordSettings& settings)
    : spool_{spool}, keep_bytes_{settings.keep_bytes()}, max_transfers_{settings.max_transfers} {}

void Retention::enforce(std::uint64_t backlog) {
  while (summarized_ + backlog < spool_.segment()) {
    const std::scoped_lock lock{mutex_};
    if (summarized_ == spool_.segment()) return;
    summarize(summarized_);
    // A quarter is for the backlog, a new summary and the sealed trace.
    const std::uint64_t others = spool_.mapped_bytes() +
                                 size_of(spool_.folder() / spool::events_file) +
                                 size_of(spool_.folder() / spool::summary_file);
    const std::uint64_t room = keep_bytes_ / 4 * 3 - std::min(others, keep_bytes_ / 2);
    while (shrink(room)) continue;
    ++summarized_;
  }
}

void Retention::summarize(std::uint64_t index) {
  const auto add = [&](const BlockHeader& block, std::span<const char> payload) {
    spool_.count_io(sizeof block + payload.size());
    summary_.add(block, payload);
    if (block.kind != BlockKind::transfers) return;
    spool::for_each_record<spool::Transfer>(
        payload, [&](const auto& each) { summary_.sums.add_to_connection(each); });
  };
  const fs::path events = spool::events_of(spool_.folder(), index);
  const fs::path transfers = spool::transfers_of(spool_.folder(), index);
  const std::uint64_t before = summary_.sums.records();
  for (const fs::path& file : {spool_.folder() / spool::events_file, events, transfers})
    spool::for_each_block(file, add);
  summary_.segments = index + 1;
  segments_.push_back({index, summary_.end_segment(spool::summary_bytes(keep_bytes_)),
                       size_of(events), size_of(transfers), summary_.sums.records() - before});
}

bool Retention::shrink(std::uint64_t room) {
  std::uint64_t bytes = 0, transfer_bytes = 0, transfers = 0;
  Segment* oldest = nullptr;
  Segment* unfolded = nullptr;
  for (Segment& each : segments_) {
    bytes += each.event_bytes + each.transfer_bytes;
    if (each.is_pinned) continue;
    transfer_bytes += each.transfer_bytes;
    transfers += each.transfers;
    if (!oldest) oldest = &each;
    if (!unfolded && each.transfers > 0) unfolded = &each;
  }
  const bool folds = unfolded && (transfers - unfolded->transfers >= max_transfers_ ||
                                  (bytes > room && transfer_bytes > room / 3));
  Segment* const next = folds ? unfolded : bytes > room ? oldest : nullptr;
  if (!next || next == &segments_.back()) return false;
  // What follows a segment tells whether it holds a slowdown.
  if (next->index + 2 >= saved_ && saved_ < summary_.segments) {
    if (!summary_.save(spool_.folder())) return false;
    spool_.count_io(size_of(spool_.folder() / spool::summary_file));
    saved_ = summary_.segments;
    pin(std::min(room / 3, max_transfers_ * spool::record_bytes / 2));
    return true;
  }
  if (folds) return fold(*next);
  ::unlink(spool::events_of(spool_.folder(), next->index).c_str());
  ::unlink(spool::transfers_of(spool_.folder(), next->index).c_str());
  std::erase_if(segments_,
                [index = next->index](const Segment& each) { return each.index == index; });
  return true;
}

/// No slowdown gets over a quarter of the room. It keeps its start, on which the ranks agree.
void Retention::pin(std::uint64_t room) {
  for (Segment& each : segments_) each.is_pinned = false;
  std::uint64_t pinned = 0;
  for (const spool::Slowdown& slowdown : summary_.windows().slowdowns()) {
    std::uint64_t own = 0;
    for (Segment& each : segments_) {
      if ((each.times & slowdown).is_empty()) continue;
      const std::uint64_t bytes = each.event_bytes + each.transfer_bytes;
      if (own >= room / 4 || pinned + bytes > room) break;
      own += bytes;
      if (!std::exchange(each.is_pinned, true)) pinned += bytes;
    }
  }
}

bool Retention::fold(Segment& segment) {
  const fs::path transfers = spool::transfers_of(spool_.folder(), segment.index);
  spool::Sums sums;
  spool::for_each_block(transfers, [&](const BlockHeader&, std::span<const char> payload) {
    spool_.count_io(payload.size());
    add_transfers(sums, payload);
  });
  const std::vector<char> totals = sums.folded();
  if (!spool_.write_totals(segment.index, std::as_bytes(std::span{totals}))) return false;
  ::unlink(transfers.c_str());
  segment.event_bytes += totals.size();
  segment.transfer_bytes = segment.transfers = 0;
  return true;
}

}  // namespace fabscope::plugin
