#include "analysis/metrics/transfer_times.h"

#include <algorithm>

#include "analysis/metrics/formulas.h"
#include "analysis/trace/alignment.h"

namespace fabscope {
namespace {

using trace::unknown;

constexpr std::size_t sample_size = 1 << 14;

}  // namespace

void TransferTimes::Sample::offer(std::uint64_t identity, const End& end) {
  if (ends.size() == sample_size && identity > ends.rbegin()->first) return;
  // A plugin that we wrap may use a handle again, and then two connections have one identity.
  if (const auto [entry, is_new] = ends.emplace(identity, end); !is_new)
    entry->second.time_ns = unknown;
  if (ends.size() > sample_size) ends.erase(std::prev(ends.end()));
}

class TransferTimes::RankPass {
 public:
  RankPass(TransferTimes& owner, const trace::RankTrace& trace)
      : trace_{trace},
        alignment_{trace.clock},
        host_{owner.hosts_.try_emplace(trace.text("host"), owner.hosts_.size()).first->second} {
    for (const trace::PhaseRow& phase : trace.phases) {
      sums_of_.push_back(phase.warmup ? nullptr : &owner.phase_named(phase.name));
    }
    outside_phases_ = &owner.phase_named("");
  }

  void run() {
    trace_.read_transfers(
        [&](const trace::TransferRow& row) {
          sample(row);
          follow_lane(row);
        },
        [&](const trace::ShareRow& row) { follow_lane(row); });
    for (const auto& [key, lane] : lanes_) {
      if (lane.busy_ns <= 0) continue;
      std::get<0>(key)->lane_bits_per_s.push_back(8 * static_cast<double>(lane.bytes) /
                                                  from_ns(lane.busy_ns).count());
    }
  }

 private:
  /// Arrivals on one queue pair, which come strictly one after the other.
  struct Lane {
    std::int64_t operation = unknown;
    std::int64_t last_ns = 0;
    std::int64_t bytes = 0;
    std::int64_t busy_ns = 0;
  };

  /// Null for one that no figure counts.
  template <typename Row>
  [[nodiscard]] PhaseSums* sums_of(const Row& row) const {
    if (row.connection < 0 || row.connection >= std::ssize(trace_.connections) ||
        row.phase < unknown || row.phase >= std::ssize(sums_of_)) {
      throw std::runtime_error{trace::rank_file_name(static_cast<int>(trace_.integer("rank"))) +
                               " is damaged: a transfer names no connection or phase."};
    }
    if (row.completed_ns == unknown) return nullptr;
    return row.phase == unknown ? outside_phases_ : sums_of_[row.phase];
  }

  void sample(const trace::TransferRow& row) {
    PhaseSums* sums = sums_of(row);
    if (!sums || row.sequence == unknown) return;
    const trace::ConnectionRow& connection = trace_.connections[row.connection];
    // `pair` is random, and multiples of the golden ratio spread evenly.
    const std::uint64_t identity =
        connection.pair + 0x9E37'79B9'7F4A'7C15 * static_cast<std::uint64_t>(row.sequence) +
        0xC13F'A9A9'02A6'328F * static_cast<std::uint32_t>(row.tag);
    const bool is_send = row.direction == trace::sending;
    End end{is_send ? row.posted_ns : row.completed_ns, 0, host_, StampedBy::polling, 0};
    if (!is_send && std::max(row.nic_completed_ns, row.kernel_completed_ns) != unknown) {
      end.stamped_by = row.nic_completed_ns != unknown ? StampedBy::nic : StampedBy::kernel;
      end.time_ns = std::max(row.nic_completed_ns, row.kernel_completed_ns);
      end.noticed_after_ns = row.completed_ns - end.time_ns;
      end.conversion_error_ns =
          connection.device == unknown ? 0 : trace_.devices[connection.device].clock_error_ns;
    }
    end.error_ns = alignment_.error_ns(end.time_ns).value_or(unknown);
    (is_send ? sums->sends : sums->receives).offer(identity, end);
  }

  template <typename Row>
  void follow_lane(const Row& row) {
    PhaseSums* sums = sums_of(row);
    if (!sums || row.nic_completed_ns == unknown || row.queue_pair == unknown ||
        trace_.connections[row.connection].direction != trace::receiving) {
      return;
    }
    Lane& lane = lanes_[{sums, row.connection, row.queue_pair}];
    if (row.operation != unknown && row.operation == lane.operation) {
      if (row.nic_completed_ns < lane.last_ns) return;
      lane.bytes += row.bytes;
      lane.busy_ns += row.nic_completed_ns - lane.last_ns;
    }
    lane.operation = row.operation;
    lane.last_ns = row.nic_completed_ns;
  }

  const trace::RankTrace& trace_;
  trace::Alignment alignment_;
  std::int32_t host_;
  std::vector<PhaseSums*> sums_of_;  ///< By row of `phases`.
  PhaseSums* outside_phases_;
  std::map<std::tuple<PhaseSums*, std::int32_t, std::int32_t>, Lane> lanes_;
};

TransferTimes::PhaseSums& TransferTimes::phase_named(trace::Text name) {
  const auto found = std::ranges::find(phases_, name, &PhaseSums::name);
  return found != phases_.end() ? *found : phases_.emplace_back(PhaseSums{std::string{name}});
}

void TransferTimes::add_rank(const trace::RankTrace& trace) {
  if (trace.read_transfers) RankPass{*this, trace}.run();
}

void TransferTimes::finish(Report& report) const {
  // The two ends of a transfer need not be in phases of one name.
  std::map<std::uint64_t, End> sends;
  for (const PhaseSums& phase : phases_)
    sends.insert(phase.sends.ends.begin(), phase.sends.ends.end());

  for (const PhaseSums& phase : phases_) {
    struct Times {
      std::vector<Seconds> one_way, noticed;
      std::int64_t error_ns = 0;
    };
    std::map<StampedBy, Times> by_source;
    for (const auto& [identity, arrival] : phase.receives.ends) {
      const auto send = sends.find(identity);
      if (send == sends.end() || send->second.time_ns == unknown || arrival.time_ns == unknown)
        continue;
      const End& departure = send->second;
      const bool are_aligned = arrival.error_ns != unknown && departure.error_ns != unknown;
      if (!are_aligned && arrival.host != departure.host) continue;
      Times& times = by_source[arrival.stamped_by];
      times.one_way.push_back(from_ns(arrival.time_ns - departure.time_ns));
      times.noticed.push_back(from_ns(arrival.noticed_after_ns));
      times.error_ns =
          std::max(times.error_ns, arrival.conversion_error_ns +
                                       (are_aligned ? arrival.error_ns + departure.error_ns : 0));
    }
    for (auto& [source, times] : by_source) {
      OneWayTimes& row = report.one_way.emplace_back(
          OneWayTimes{phase.name, source, std::ssize(times.one_way),
                      time_statistics(std::move(times.one_way)), from_ns(times.error_ns)});
      if (source != StampedBy::polling)
        row.noticed_after = time_statistics(std::move(times.noticed));
    }
    if (std::vector<double> rates = phase.lane_bits_per_s; !rates.empty()) {
      std::ranges::sort(rates);
      report.arrival_rates.push_back({phase.name,
                                      std::ssize(rates),
                                      {rates.front()},
                                      {percentile<double>(rates, 50)},
                                      {rates.back()}});
    }
  }
}

}  // namespace fabscope
