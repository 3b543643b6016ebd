#include "analysis/diagnosis/ends.h"

#include <algorithm>
#include <utility>

#include "analysis/trace/rank_trace.h"
#include "workloads/core/random.h"

namespace fabscope::causes {
namespace {

using trace::unknown;

/// Of a port's load in all windows.
constexpr double max_load_error = 1e-3 / Windows::count;

}  // namespace

Windows::Windows(std::int64_t start_ns, std::int64_t end_ns, double share)
    : period_ns_{(end_ns - start_ns) / count + 1},
      width_ns_{static_cast<std::int64_t>(share * static_cast<double>(period_ns_)) + 1} {
  origin_ns_ = start_ns + (period_ns_ - width_ns_) / 2;
}

bool Windows::narrow(double share) {
  const auto cut_ns = static_cast<std::int64_t>((1 - share) * static_cast<double>(width_ns_) / 2);
  origin_ns_ += cut_ns;
  width_ns_ -= 2 * cut_ns;
  return period_ns_ > 0;
}

Interval Windows::clip(std::int64_t from_ns, std::int64_t to_ns) const {
  from_ns = std::max({from_ns, first_ns_, origin_ns_});
  to_ns = std::min(to_ns, last_ns_);
  if (period_ns_ == 0) return {from_ns, to_ns};
  std::int64_t opens_ns = from_ns - (from_ns - origin_ns_) % period_ns_;
  if (from_ns >= opens_ns + width_ns_) opens_ns += period_ns_;
  return {std::max(from_ns, opens_ns), std::min(to_ns, opens_ns + width_ns_)};
}

std::int64_t Windows::covered_ns(std::int64_t from_ns, std::int64_t to_ns) const {
  std::int64_t sum = 0;
  for (Interval part = clip(from_ns, to_ns); part.first < part.second;
       part = clip(part.second, to_ns)) {
    sum += part.second - part.first;
  }
  return sum;
}

EndPicker::EndPicker(int rank, const trace::RankTrace& trace, const Scope& scope,
                     std::int64_t shift_ns)
    : rank_{rank},
      trace_{trace},
      windows_{scope.windows},
      shift_ns_{shift_ns},
      histories_(trace.connections.size()) {
  std::map<std::tuple<std::int32_t, bool, bool>, std::int32_t> first_on_port;
  for (std::int32_t id = 0; id < std::ssize(histories_); ++id) {
    const trace::ConnectionRow& connection = trace.connections[id];
    // Both ends of a connection draw the same.
    Random random = connection.pair != 0 ? Random{static_cast<std::int64_t>(connection.pair)}
                                         : Random{rank, id};
    if (random.fraction() < scope.connections) {
      histories_[id].recent = std::make_unique<Recent>();
      continue;
    }
    const auto port = std::tuple{connection.device, connection.local, connection.direction};
    histories_[id].other_load = &other_loads_[first_on_port.try_emplace(port, id).first->second];
  }
}

PickedEnds EndPicker::finish() {
  for (History& history : histories_) {
    history.end_run(0);
    picked_.first_ns.push_back(history.first_ns);
  }
  for (auto& [connection, load] : other_loads_) {
    load.finish();
    for (const Load::Stretch& stretch : load.outline(max_load_error))
      picked_.other_loads.push_back({connection, stretch});
  }
  return std::move(picked_);
}

void EndPicker::add(const trace::TransferRow& row) {
  if (row.posted_ns == unknown || row.completed_ns == unknown) return;
  const std::int64_t stamp_ns = std::max(row.nic_completed_ns, row.kernel_completed_ns);
  const std::int64_t done_ns = (stamp_ns != unknown ? stamp_ns : row.completed_ns) + shift_ns_;
  History& history = histories_[row.connection];
  const std::int64_t previous_ns = std::min(std::exchange(history.latest_ns, done_ns), done_ns);
  history.first_ns = std::min(history.first_ns, done_ns);

  const std::int64_t posted_ns = row.posted_ns + shift_ns_;
  if (history.other_load) {
    const std::int64_t served_ns = std::min(std::max(posted_ns, previous_ns), done_ns - 1);
    if (!windows_.touch(served_ns, done_ns)) return;
    if (history.run.to_ns != served_ns || history.operation != row.operation)
      history.end_run(served_ns);
    history.operation = row.operation;
    history.run = {history.run.from_ns, done_ns,
                   history.run.bytes + static_cast<double>(row.bytes)};
    return;
  }
  const trace::ConnectionRow& connection = trace_.connections[row.connection];
  Recent& recent = *history.recent;
  const std::int64_t long_before_ns =
      std::min(std::exchange(recent.done_ns[++recent.count % depth], done_ns), done_ns);
  const bool sends = row.direction == trace::sending;
  if (row.queue_pair != unknown) add_share(row, done_ns);
  // A send must be kept whenever its receive is, and is acknowledged some transfers later.
  const std::int64_t from_ns = std::max(posted_ns, sends ? long_before_ns : previous_ns);
  if (!windows_.touch(from_ns, done_ns)) return;
  const bool is_own =
      row.origin == rank_ && row.operation >= 0 && row.operation < std::ssize(trace_.operations);
  picked_.ends.push_back({{row.sequence == unknown ? 0 : connection.pair, row.sequence,
                           (row.ready_ns == unknown ? row.posted_ns : row.ready_ns) + shift_ns_,
                           posted_ns, row.completed_ns + shift_ns_, done_ns, previous_ns, from_ns,
                           row.tag, row.peer, static_cast<std::uint32_t>(row.bytes),
                           stamp_ns != unknown, row.nic_completed_ns != unknown},
                          is_own ? row.operation : unknown,
                          row.connection,
                          sends});
}

void EndPicker::add(const trace::ShareRow& row) {
  // The shares come after all transfers, and begin again at the start of the run.
  if (!std::exchange(has_shares_, true)) previous_on_qp_ns_.clear();
  if (row.completed_ns == unknown || histories_[row.connection].other_load) return;
  add_share(
      row, (row.nic_completed_ns != unknown ? row.nic_completed_ns : row.completed_ns) + shift_ns_);
}

template <typename Row>
void EndPicker::add_share(const Row& row, std::int64_t done_ns) {
  const trace::ConnectionRow& connection = trace_.connections[row.connection];
  if (connection.direction == trace::sending || connection.flows < 2) return;
  const std::int64_t previous_ns =
      std::exchange(previous_on_qp_ns_[trace::queue_pair_key(row)], done_ns);
  if (!windows_.hold(done_ns)) return;
  picked_.shares.push_back({connection.pair, row.sequence, done_ns, previous_ns, row.tag,
                            row.queue_pair, static_cast<std::uint32_t>(row.bytes)});
}

}  // namespace fabscope::causes
