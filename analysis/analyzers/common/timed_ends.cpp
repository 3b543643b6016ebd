#include "analysis/analyzers/common/timed_ends.h"

#include <algorithm>

#include "analysis/trace/rank_trace.h"

namespace fabscope {
namespace {

using trace::unknown;

/// Keeps the lowest `sample_size` identities, and two ends of any that came more than once.
/// Returns the limit that follows.
std::uint64_t keep_lowest(std::vector<TimedEnd>& ends, std::uint64_t limit) {
  std::ranges::stable_sort(ends, {}, &TimedEnd::identity);
  std::size_t kept = 0;
  std::size_t distinct = 0;
  for (const TimedEnd& end : ends) {
    if (end.identity > limit) break;
    const auto repeats = [&](std::size_t back) {
      return kept >= back && ends[kept - back].identity == end.identity;
    };
    if (!repeats(1) && ++distinct == TimedEnd::sample_size) limit = end.identity;
    if (!repeats(2)) ends[kept++] = end;
  }
  ends.resize(kept);
  return limit;
}

}  // namespace

TimedEndPicker::TimedEndPicker(const trace::RankTrace& trace,
                               const std::vector<SampleLimits>& limits)
    : trace_{trace}, alignment_{trace.clock}, by_row_(1) {
  connections_.reserve(trace.connections.size());
  for (const trace::ConnectionRow& row : trace.connections)
    connections_.push_back({row.pair, row.direction == trace::receiving});
  const auto named = [&](trace::Text name) {
    const auto [entry, is_new] = states_.try_emplace(name);
    if (is_new) in_order_.emplace_back(&entry->second)->timed.name = name;
    return &entry->second;
  };
  for (const trace::PhaseRow& phase : trace.phases)
    by_row_.push_back(phase.warmup ? nullptr : named(phase.name));
  by_row_.front() = named("");
  for (const SampleLimits& known : limits) {
    if (const auto found = states_.find(known.phase); found != states_.end())
      found->second.limits = known;
  }
}

template <typename Row>
TimedEndPicker::PhaseState* TimedEndPicker::state_of(const Row& row) const {
  return row.completed_ns == unknown ? nullptr : by_row_[row.phase + 1];
}

template <typename Row>
void TimedEndPicker::follow_queue_pair(PhaseState& state, const Row& row) {
  Connection& own = connections_[row.connection];
  if (!own.receives || row.nic_completed_ns == unknown || row.queue_pair == unknown) return;
  if (own.state != &state || own.queue_pair != row.queue_pair)
    own = {own.pair, true, &state, row.queue_pair, &state.queue_pairs[trace::queue_pair_key(row)]};
  Arrivals& arrivals = *own.arrivals;
  if (row.operation != unknown && row.operation == arrivals.operation) {
    if (row.nic_completed_ns < arrivals.last_ns) return;
    arrivals.bytes += row.bytes;
    arrivals.busy_ns += row.nic_completed_ns - arrivals.last_ns;
  }
  arrivals.operation = row.operation;
  arrivals.last_ns = row.nic_completed_ns;
}

TimedEnd TimedEndPicker::end_of(const trace::TransferRow& row, std::uint64_t identity) const {
  const bool is_send = row.direction == trace::sending;
  TimedEnd end{identity, is_send ? row.posted_ns : row.completed_ns};
  if (!is_send && std::max(row.nic_completed_ns, row.kernel_completed_ns) != unknown) {
    const std::int32_t device = trace_.connections[row.connection].device;
    end.stamped_by = row.nic_completed_ns != unknown ? StampedBy::nic : StampedBy::kernel;
    end.time_ns = std::max(row.nic_completed_ns, row.kernel_completed_ns);
    end.noticed_after_ns = row.completed_ns - end.time_ns;
    end.conversion_error_ns = device == unknown ? 0 : trace_.devices[device].clock_error_ns;
  }
  end.error_ns = alignment_.error_ns(end.time_ns).value_or(unknown);
  return end;
}

void TimedEndPicker::add(const trace::TransferRow& row) {
  PhaseState* state = state_of(row);
  if (!state) return;
  follow_queue_pair(*state, row);
  if (row.sequence == unknown) return;
  // `pair` is random, and multiples of the golden ratio spread evenly.
  const std::uint64_t identity = connections_[row.connection].pair +
                                 0x9E37'79B9'7F4A'7C15 * static_cast<std::uint64_t>(row.sequence) +
                                 0xC13F'A9A9'02A6'328F * static_cast<std::uint32_t>(row.tag);
  const bool way = row.direction != trace::sending;
  std::uint64_t& limit = state->limits.identities[way];
  if (identity > limit) return;
  std::vector<TimedEnd>& ends = state->timed.ends[way];
  ends.push_back(end_of(row, identity));
  if (ends.size() == 3 * TimedEnd::sample_size) limit = keep_lowest(ends, limit);
}

void TimedEndPicker::add(const trace::ShareRow& row) {
  if (PhaseState* state = state_of(row)) follow_queue_pair(*state, row);
}

std::vector<TimedPhase> TimedEndPicker::finish() {
  std::vector<TimedPhase> phases;
  phases.reserve(in_order_.size());
  for (PhaseState* state : in_order_) {
    for (const auto& [key, arrivals] : state->queue_pairs) {
      if (arrivals.busy_ns <= 0) continue;
      state->timed.queue_pair_bits_per_s.push_back(8 * static_cast<double>(arrivals.bytes) /
                                                   from_ns(arrivals.busy_ns).count());
    }
    phases.push_back(std::move(state->timed));
  }
  return phases;
}

}  // namespace fabscope
