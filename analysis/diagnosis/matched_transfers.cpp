#include "analysis/diagnosis/matched_transfers.h"

#include <span>
#include <utility>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/diagnosis/intervals.h"

namespace fabscope::causes {
namespace {

using trace::unknown;

/// What a busy connection's end adds to a window, however narrow: those under way and in its queue.
constexpr double ends_at_edge = 4;
/// Of a rank's, in both directions. With fewer, a slow port cannot be told from its flows' others.
constexpr double min_connections = 32;
/// More than this is a queue or a slow link. So is more than so many times the median flow's.
constexpr double max_latency_ns = 200e3;
/// A NIC's stamps leave out the hosts' software. Beyond the acknowledgements' flight, this is a
/// queue. Where every transfer met one, the second stands in.
constexpr double max_stamped_latency_ns = 20e3;
constexpr std::int64_t usual_stamped_latency_ns = 4000;
constexpr std::int64_t max_times_median_latency = 3;
/// Arrivals bunch, so a link's peak is over at least this long.
constexpr std::int64_t min_peak_round_trips = 4;
/// A transfer is timed across two clocks only if it takes this many times their error.
constexpr double min_times_clock_error = 16;

}  // namespace

/// Both ends of one, on the common clock.
struct MatchedTransfers::Transfer {
  const End* send;  ///< Until the ends are dropped.
  std::int32_t phase;
  MatchedTransfer ends;
  /// From when it could first have arrived, or the arrival before it, to its own.
  Interval served;
  /// What to add for the receiver's clock, where it is timed by the sender's.
  std::int64_t rx_shift_ns = 0;
  Interval held{}, cleared{}, unread{};
  std::int64_t return_ns = unknown;

  /// What a rank forwards for others (PXN) is one matched transfer with what it sends the same step
  /// itself.
  [[nodiscard]] std::array<std::int32_t, 7> key() const {
    return {phase,
            ends.to,
            ends.receive_step,
            ends.from,
            ends.tx,
            ends.rx,
            ends.receive_step == none ? ends.send_step : none};
  }
  [[nodiscard]] Interval at_receiver(Interval interval) const {
    return {interval.first + rx_shift_ns, interval.second + rx_shift_ns};
  }
};

void MatchedTransfers::survey(int rank, const trace::RankTrace& trace) {
  const std::int64_t shift_ns = clocks_.shift_ns(rank);
  std::int64_t transfers = 0;
  std::int64_t start_ns = INT64_MAX;
  std::int64_t end_ns = 0;
  const TimeSpan single{trace.integer("transfers_from_ns"),
                        trace.integer("transfers_until_ns", open_end_ns)};
  const bool is_bounded = trace.attributes.contains("transfers_from_ns");
  std::int64_t outside = 0;
  for (const trace::TotalRow& total : trace.totals) {
    if (total.first_posted_ns == unknown) continue;
    transfers += total.transfers;
    if (!single.holds(total.last_completed_ns) && !single.holds(total.first_posted_ns) &&
        is_bounded) {
      outside += total.transfers;
      continue;
    }
    open_ns_ += static_cast<double>(total.last_completed_ns - total.first_posted_ns);
    start_ns = std::min(start_ns, total.first_posted_ns + shift_ns);
    end_ns = std::max(end_ns, total.last_completed_ns + shift_ns);
  }
  if (transfers <= 0) return;
  if (is_bounded)
    with_singles_ =
        with_singles_ & TimeSpan{single.start_ns + shift_ns,
                                 single.end_ns + (single.end_ns == open_end_ns ? 0 : shift_ns)};
  const std::int64_t capped =
      is_bounded ? outside : std::min(trace.integer("capped_transfers"), transfers);
  ++ranks_;
  connections_ += std::ssize(trace.connections);
  recorded_ += transfers;
  capped_ += capped;
  start_ns_ = std::min(start_ns_, start_ns);
  end_ns_ = std::max(end_ns_, end_ns);
  if (capped == 0 || is_bounded) return;
  const double gone = static_cast<double>(capped) / static_cast<double>(transfers);
  uncapped_ns_ =
      std::max(uncapped_ns_,
               start_ns + static_cast<std::int64_t>(gone * static_cast<double>(end_ns - start_ns)));
}

Scope MatchedTransfers::choose_scope() {
  const auto ends = static_cast<double>(recorded_ - capped_);
  auto room = static_cast<double>(max_ends_);
  const auto bounded = [&] {
    windows_.begin_no_sooner(with_singles_.start_ns);
    windows_.end_no_later(with_singles_.end_ns);
    return Scope{windows_, share_of_connections_};
  };
  if (ends <= room) return bounded();
  const double at_edges =
      Windows::count * ends_at_edge * open_ns_ / static_cast<double>(end_ns_ - start_ns_ + 1);
  if (at_edges > room / 2) {
    room /= 2;
    const double minimum =
        min_connections * static_cast<double>(ranks_) / static_cast<double>(connections_);
    share_of_connections_ = std::min(std::max({room / at_edges, room / ends, minimum}), 1.0);
  }
  if (const double share = room / (share_of_connections_ * ends); share < 0.99)
    windows_ = {std::max(start_ns_, uncapped_ns_), end_ns_, share};
  return bounded();
}

void MatchedTransfers::add_rank(int rank, const trace::RankTrace& trace, const PickedEnds& picked,
                                const std::vector<StepId>& steps, const std::vector<int>& ports) {
  // An earlier rank's cap may have narrowed the windows since these were picked.
  for (const PickedEnd& end : picked.ends) {
    const int port = ports[end.connection];
    if (port == none || !windows_.touch(end.times.from_ns, end.times.done_ns)) continue;
    ++examined_;
    const bool is_own = end.operation != unknown;
    const StepId step = is_own ? steps[end.operation] : StepId{};
    if (step.step == none && (is_own || !end.sends)) continue;
    (end.sends ? sends_ : receives_).push_back({end.times, step, rank, port});
  }
  for (const Share& share : picked.shares) {
    if (windows_.hold(share.done_ns)) shares_.push_back(share);
  }
  for (const auto& [connection, stretch] : picked.other_loads) {
    const int port = ports[connection];
    if (port == none) continue;
    loads_.resize(std::max<std::size_t>(loads_.size(), port + 1));
    loads_[port][trace.connections[connection].direction != trace::sending].add(
        {stretch.from_ns, stretch.to_ns}, stretch.bytes);
  }
  if (trace.integer("capped_transfers") <= 0 || trace.attributes.contains("transfers_from_ns"))
    return;
  std::int64_t first_ns = INT64_MAX;
  for (std::size_t connection = 0; connection < picked.first_ns.size(); ++connection) {
    if (ports[connection] != none) first_ns = std::min(first_ns, picked.first_ns[connection]);
  }
  if (first_ns < INT64_MAX) windows_.begin_no_sooner(first_ns);
}

/// Windows that fell on busy times hold more than was meant.
void MatchedTransfers::narrow_windows() {
  const auto ends = static_cast<double>(sends_.size() + receives_.size());
  const double share = static_cast<double>(max_ends_) / ends;
  // Where most lie at the edges, that would cost much and save little.
  if (share >= 1 || share < 0.5 || !windows_.narrow(share)) return;
  for (auto* kept : {&sends_, &receives_}) {
    examined_ -= static_cast<std::int64_t>(std::erase_if(
        *kept, [&](const End& end) { return !windows_.touch(end.from_ns, end.done_ns); }));
  }
  std::erase_if(shares_, [&](const Share& share) { return !windows_.hold(share.done_ns); });
}

/// With its receive, or null. Both lists are sorted.
template <typename Visit>
void MatchedTransfers::for_each_send(Visit&& visit) const {
  auto receive = receives_.begin();
  for (const End& send : sends_) {
    while (receive != receives_.end() && receive->identity() < send.identity()) ++receive;
    const bool is_joined = send.pair != 0 && receive != receives_.end() &&
                           receive->identity() == send.identity() && receive->bytes == send.bytes;
    visit(send, is_joined ? &*receive : nullptr);
  }
}

void MatchedTransfers::check_clocks() {
  for_each_send([&](const End& send, const End* receive) {
    if (!receive) return;
    clocks_.add({send.rank, receive->rank, send.posted_ns, send.completed_ns, receive->posted_ns,
                 receive->completed_ns,
                 send.stamped && receive->stamped ? std::optional{send.done_ns - receive->done_ns}
                                                  : std::nullopt});
  });
  clocks_.finish();
}

void MatchedTransfers::find_queue_pairs(const std::vector<Transfer>& transfers) {
  if (shares_.empty()) return;
  std::ranges::sort(shares_, {}, &Share::identity);
  std::map<std::tuple<std::int32_t, std::uint64_t, std::int32_t>, QueuePair> queue_pairs;
  for (const Transfer& transfer : transfers) {
    const std::int64_t posted_ns = transfer.send->posted_ns + transfer.rx_shift_ns;
    for (const Share& share :
         std::ranges::equal_range(shares_, transfer.send->identity(), {}, &Share::identity)) {
      QueuePair& qp = queue_pairs
                          .try_emplace({transfer.phase, share.pair, share.number},
                                       QueuePair{transfer.ends.from, transfer.ends.to, share.pair,
                                                 share.number})
                          .first->second;
      qp.bytes += share.bytes;
      qp.busy_ns +=
          std::max<std::int64_t>(share.done_ns - std::max(posted_ns, share.previous_ns), 1);
    }
  }
  for (const auto& [key, qp] : queue_pairs) queue_pairs_[std::get<0>(key)].push_back(qp);
}

/// The arrival is the better end of a transfer, unless the clocks' error could pass for a delay.
bool MatchedTransfers::is_timed_at_receiver(const End& send, const End* receive,
                                            const Places& places) const {
  if (!receive || !clocks_.are_comparable(send.rank, receive->rank)) return false;
  const double takes_ns = places.has_line_rate()
                              ? places.ports()[send.port].wire_ns(send.bytes)
                              : static_cast<double>(send.done_ns - send.posted_ns);
  return min_times_clock_error * static_cast<double>(clocks_.error_ns(send.rank, receive->rank)) <=
         std::max(takes_ns, 0.0);
}

/// From the transfers that had none ahead of them on their connection. The upper quartile allows
/// for the jitter of polling.
void MatchedTransfers::find_latencies(const Places& places, const Graph& graph) {
  using Samples = std::array<std::vector<std::int64_t>, 2>;
  std::map<std::pair<int, int>, Samples> flows;
  std::vector<std::int64_t> returns_ns;
  for_each_send([&](const End& send, const End* receive) {
    if (receive && send.nic_stamped && receive->nic_stamped && places.has_line_rate())
      returns_ns.push_back(clocks_.are_comparable(send.rank, receive->rank)
                               ? send.done_ns - receive->done_ns -
                                     clocks_.error_ns(send.rank, receive->rank)
                               : 0);
  });
  const double max_ns =
      returns_ns.empty()
          ? max_latency_ns
          : std::min(max_latency_ns,
                     max_stamped_latency_ns + 2 * std::max<double>(median(returns_ns), 0));
  if (!returns_ns.empty())
    median_latency_ = {usual_stamped_latency_ns, 2 * usual_stamped_latency_ns};
  for_each_send([&](const End& send, const End* receive) {
    if (send.previous_ns > send.posted_ns) return;
    const double wire_ns =
        places.has_line_rate() ? places.ports()[send.port].wire_ns(send.bytes) : 0;
    const auto beyond_wire = [&](const End& end) {
      return std::max(static_cast<double>(end.done_ns - send.posted_ns) - wire_ns, 0.0);
    };
    const double one_way_ns =
        is_timed_at_receiver(send, receive, places) ? beyond_wire(*receive) : beyond_wire(send) / 2;
    if (std::max(beyond_wire(send), one_way_ns) > max_ns) return;
    auto& [one_way, round_trip] = flows[{send.rank, send.peer}];
    one_way.push_back(std::llround(one_way_ns));
    round_trip.push_back(std::llround(beyond_wire(send)));
  });
  if (flows.empty()) return;
  const auto at = [](std::vector<std::int64_t>& times, unsigned percent) {
    std::ranges::sort(times);
    return percentile<std::int64_t>(times, percent);
  };
  // Flows that cross as many switches have one latency. What a flow takes beyond it is a slow link.
  const auto tiers_between = [&](std::pair<int, int> ranks) {
    const int tx = places.port_of(ranks.first), rx = places.port_of(ranks.second);
    if (tx == none || rx == none || graph.leaf_of(tx).empty()) return 0;
    return graph.leaf_of(tx) == graph.leaf_of(rx) ? 1 : 2;
  };
  std::array<std::vector<std::int64_t>, 3> round_trips;
  Samples all;
  for (auto& [ranks, own] : flows) {
    const Latency latency = latencies_[ranks] = {at(own[0], 75), at(own[1], 75)};
    all[0].push_back(latency.one_way_ns);
    all[1].push_back(latency.round_trip_ns);
    round_trips[tiers_between(ranks)].push_back(latency.round_trip_ns);
  }
  median_latency_ = {at(all[0], 50), at(all[1], 50)};
  std::array<std::int64_t, 3> usual_ns{};
  for (const int tiers : {1, 2}) {
    if (round_trips[tiers].size() > 2 && !returns_ns.empty())
      usual_ns[tiers] = at(round_trips[tiers], 50);
  }
  for (auto& [ranks, own] : latencies_) {
    if (const std::int64_t usual = usual_ns[tiers_between(ranks)];
        usual > 0 && 2 * own.round_trip_ns > 3 * usual)
      own = {usual / 2, usual};
    for (const auto time : {&Latency::one_way_ns, &Latency::round_trip_ns})
      own.*time = std::min(own.*time, max_times_median_latency * median_latency_.*time);
  }
}

std::optional<MatchedTransfers::Transfer> MatchedTransfers::transfer_of(
    const End& send, const End* receive, const Timeline& timeline, const Places& places) const {
  const StepId step = receive ? receive->step : send.step;
  const int to = receive ? receive->rank : send.peer;
  Transfer transfer{
      &send,
      step.step == none ? none : step.phase,
      {send.rank, to, send.port, receive ? receive->port : places.port_of(to),
       send.step.phase == step.phase ? send.step.step : none, receive ? step.step : none}};
  if (transfer.ends.rx == none) return std::nullopt;
  const auto known = latencies_.find({send.rank, send.peer});
  const Latency latency = known != latencies_.end() ? known->second : median_latency_;
  const bool at_receiver = is_timed_at_receiver(send, receive, places);
  const End& timed = at_receiver ? *receive : send;
  // The kernel may have joined a later packet to the last byte's, and then stamps that one.
  const std::int64_t arrived_ns =
      send.stamped && !timed.nic_stamped ? std::min(timed.done_ns, send.done_ns) : timed.done_ns;
  // Without a line rate, the latency cannot be told from the time on the wire.
  const std::int64_t due_ns = send.posted_ns + (!places.has_line_rate() ? 0
                                                : at_receiver           ? latency.one_way_ns
                                                                        : latency.round_trip_ns);
  transfer.served = {std::min(std::max(due_ns, timed.previous_ns), arrived_ns - 1), arrived_ns};
  transfer.ends.bytes = send.bytes;
  transfer.ends.in_flight_ns = static_cast<double>(arrived_ns - due_ns);
  transfer.ends.round_trip_ns = latency.round_trip_ns;
  transfer.ends.nic_stamped = timed.nic_stamped;
  // A NIC's wire is free from when the last byte left, long before that is acknowledged.
  const std::int64_t flight_ns = timed.nic_stamped ? due_ns - send.posted_ns : 0;
  const std::int64_t idle_ns = std::max(send.ready_ns, timed.previous_ns - flight_ns);
  if (!receive || step.step == none) return transfer;

  if (!at_receiver) transfer.rx_shift_ns = receive->done_ns - send.done_ns;
  if (clocks_.are_comparable(send.rank, to)) {
    const std::int64_t error_ns = clocks_.error_ns(send.rank, to);
    transfer.rx_shift_ns =
        std::clamp(transfer.rx_shift_ns, -error_ns - latency.round_trip_ns, error_ns);
    if (send.stamped)
      transfer.return_ns = std::max<std::int64_t>(send.done_ns - receive->done_ns - error_ns, 0);
  }
  const std::int64_t started_ns = timeline.phases()[step.phase].steps[step.step].start_ns +
                                  clocks_.shift_ns(to) - transfer.rx_shift_ns;
  const std::int64_t cts_in_flight_ns =
      receive->posted_ns - transfer.rx_shift_ns + (flight_ns > 0 ? latency.round_trip_ns / 2 : 0);
  transfer.held = {std::max(idle_ns, started_ns), std::min(cts_in_flight_ns, send.posted_ns)};
  transfer.cleared = {std::max({send.ready_ns, timed.previous_ns, cts_in_flight_ns}),
                      send.posted_ns};
  // This much is polling's jitter. A flow's own few samples may by chance show none.
  const std::int64_t polling_ns = std::max(latency.round_trip_ns, median_latency_.round_trip_ns);
  transfer.unread = {(at_receiver ? arrived_ns : receive->done_ns) + polling_ns,
                     receive->completed_ns};
  return transfer;
}

namespace {

/// Each cable's, up and down.
using Loads = std::vector<std::array<Load, 2>>;

template <typename Transfer>
MatchedTransfer match(std::span<Transfer> transfers, const Loads& loads, const Windows& windows,
                      const Graph& graph) {
  MatchedTransfer matched = transfers.front().ends;
  matched.crossings = {{2 * matched.tx}, {2 * matched.rx + 1}};
  for (const Graph::Hop& hop : graph.path(matched.tx, matched.rx))
    matched.crossings.push_back({hop.link});
  const auto bytes_on = [&](int link, Interval time) {
    return loads[link / 2][link % 2].bytes_in(
        link == 2 * matched.rx + 1 ? transfers.front().at_receiver(time) : time);
  };
  matched.bytes = matched.in_flight_ns = 0;
  double all_bytes = 0;
  std::vector<Interval> served, held, cleared, unread;
  std::vector<std::int64_t> returns;
  for (const Transfer& transfer : transfers) {
    const auto [from_ns, to_ns] = transfer.served;
    served.push_back(windows.clip(from_ns, to_ns));
    matched.bytes +=
        transfer.ends.bytes *
        static_cast<double>(std::max<std::int64_t>(served.back().second - served.back().first, 0)) /
        static_cast<double>(to_ns - from_ns);
    matched.send_step = std::max(matched.send_step, transfer.ends.send_step);
    if (matched.first_send_step == none) matched.first_send_step = transfer.ends.send_step;
    all_bytes += transfer.ends.bytes;
    matched.in_flight_ns += transfer.ends.bytes * transfer.ends.in_flight_ns;
    // Only congestion control makes a link's peak differ from its mean, and only RDMA NICs stamp.
    for (auto& each :
         std::span{matched.crossings}.subspan(matched.nic_stamped ? 1 : matched.crossings.size())) {
      const std::int64_t time_ns =
          std::max(to_ns - from_ns, min_peak_round_trips * matched.round_trip_ns);
      each.peak_bytes_per_ns = std::max(
          each.peak_bytes_per_ns, static_cast<float>(bytes_on(each.link, {to_ns - time_ns, to_ns}) /
                                                     static_cast<double>(time_ns)));
    }
    held.push_back(transfer.held);
    cleared.push_back(transfer.cleared);
    unread.push_back(transfer.unread);
    if (transfer.return_ns != unknown) returns.push_back(transfer.return_ns);
  }
  matched.in_flight_ns /= std::max(all_bytes, 1.0);
  for (const Interval& stretch : merged(std::move(served))) {
    matched.span = {matched.stretches++ == 0 ? stretch.first : matched.span.first, stretch.second};
    for (auto& each : matched.crossings)
      each.bytes += static_cast<float>(bytes_on(each.link, stretch));
    matched.busy_ns += stretch.second - stretch.first;
  }
  matched.tx_bytes = matched.crossings[0].bytes;
  matched.rx_bytes = matched.crossings[1].bytes;
  matched.held_ns = length_ns(std::move(held));
  matched.cts_in_flight_ns = length_ns(std::move(cleared));
  const Interval last = std::ranges::max(unread);
  matched.last_unread_ns = std::max<std::int64_t>(last.second - last.first, 0);
  matched.unread_ns = length_ns(std::move(unread));
  if (returns.empty()) return matched;
  std::ranges::sort(returns);
  matched.return_ns = percentile<std::int64_t>(returns, 75);
  return matched;
}

}  // namespace

void MatchedTransfers::finish(const Timeline& timeline, const Places& places, const Graph& graph) {
  narrow_windows();
  // They come in long rising runs, which suit a merge sort and defeat a quicksort.
  for (auto* ends : {&sends_, &receives_})
    std::ranges::stable_sort(*ends, {}, [](const End& end) { return end.identity(); });
  check_clocks();
  find_latencies(places, graph);

  std::vector<Transfer> transfers;
  transfers.reserve(sends_.size());
  Loads loads = std::move(loads_);
  loads.resize(graph.links().size() / 2);
  const auto stood_still = [&](const End* end) {
    const auto own = end ? places.stalls().find(end->rank) : places.stalls().end();
    const std::int64_t shift_ns = end ? clocks_.shift_ns(end->rank) : 0;
    return own != places.stalls().end() &&
           overlap_ns(own->second, {end->ready_ns - shift_ns, end->completed_ns - shift_ns}) > 0;
  };
  for_each_send([&](const End& send, const End* receive) {
    const std::optional<Transfer> transfer = transfer_of(send, receive, timeline, places);
    if (!transfer) return;
    // What is forwarded for another rank (PXN) may have no known step, and still loads the ports.
    // Nor does a transfer tell of them if a process at either end stood still.
    if (transfer->phase != none && !stood_still(&send) && !stood_still(receive))
      transfers.push_back(*transfer);
    for (const auto& [link, share] : graph.path(send.port, transfer->ends.rx))
      loads[link / 2][link % 2].add(transfer->served, send.bytes * share / share_of_connections_);
    loads[send.port][0].add(transfer->served, send.bytes);
    loads[transfer->ends.rx][1].add(transfer->at_receiver(transfer->served), send.bytes);
  });
  for (auto& directions : loads) std::ranges::for_each(directions, &Load::finish);

  matches_.resize(timeline.phases().size());
  queue_pairs_.resize(timeline.phases().size());
  find_queue_pairs(transfers);
  sends_ = receives_ = {};
  shares_ = {};

  // Those of a matched transfer mostly follow each other, so it is their runs that are sorted.
  std::vector<std::span<const Transfer>> runs;
  for (auto first = transfers.begin(), last = first; first != transfers.end(); first = last) {
    while (last != transfers.end() && last->key() == first->key()) ++last;
    runs.emplace_back(first, last);
  }
  std::ranges::stable_sort(runs, {}, [](const auto& run) { return run.front().key(); });
  std::vector<Transfer> own;
  for (auto run = runs.begin(); run != runs.end(); own.clear()) {
    for (const auto key = run->front().key(); run != runs.end() && run->front().key() == key; ++run)
      own.insert(own.end(), run->begin(), run->end());
    const MatchedTransfer matched = match(std::span{own}, loads, windows_, graph);
    if (matched.busy_ns > 0) matches_[own.front().phase].push_back(matched);
  }
}

double MatchedTransfers::coverage(const Step& step) const {
  if (step.work_ns <= 0) return 0;
  const std::int64_t end_ns = step.end_ns + clocks_.shift_ns(step.rank);
  return static_cast<double>(windows_.covered_ns(end_ns - step.work_ns, end_ns)) /
         static_cast<double>(step.work_ns);
}

double MatchedTransfers::share_kept() const {
  if (examined_ == 0 || (windows_.is_everything() && share_of_connections_ == 1))
    return examined_ > 0;
  return std::min(static_cast<double>(examined_) / static_cast<double>(recorded_), 1.0);
}

}  // namespace fabscope::causes
