#include "emulator/simulated/counters.h"

#include <fmt/format.h>

#include "analysis/trace/counter_series.h"

namespace fabscope::simulated {
namespace {

constexpr std::string_view heading = "time,switch,port,direction,class,counter,value,peer,origin\n";
/// After so many the interval doubles, in case the run is far longer than expected.
constexpr int readings = 32;
constexpr std::int64_t ports_read_each_time = 256;

enum class Found : std::uint8_t { everywhere, on_roce, on_infiniband };

/// In the order of a reading's values. RoCE's data has priority 3.
constexpr std::array<std::pair<trace::Text, Found>, 20> nic_counters{
    {{"tx_bytes", Found::everywhere},
     {"rx_bytes", Found::everywhere},
     {"rdma_tx_packets", Found::everywhere},
     {"rdma_rx_packets", Found::everywhere},
     {"pfc_rx_pauses_prio3", Found::on_roce},
     {"pfc_tx_pauses_prio3", Found::on_roce},
     {"pfc_rx_pause_us_prio3", Found::on_roce},
     {"pfc_tx_pause_us_prio3", Found::on_roce},
     {"tx_wait_ticks", Found::on_infiniband},
     {"ecn_marked_packets", Found::on_roce},
     {"cnps_sent", Found::on_roce},
     {"cnps_handled", Found::on_roce},
     {"out_of_sequence", Found::everywhere},
     {"sequence_naks", Found::everywhere},
     {"ack_timeouts", Found::everywhere},
     {"duplicate_requests", Found::everywhere},
     {"retries_exceeded", Found::everywhere},
     {"crc_errors", Found::everywhere},
     {"rx_discards", Found::everywhere},
     {"link_downs", Found::everywhere}}};

std::uint64_t in_units(Time time, Time unit) { return static_cast<std::uint64_t>(time / unit); }

}  // namespace

std::string port_toward(const std::string& peer, bool is_upward) {
  return (peer.starts_with("rank") ? "port"
          : is_upward              ? "up"
                                   : "down") +
         peer.substr(peer.find_first_of("0123456789"));
}

Counters::Counters(const Scenario& scenario, const Nics& nics, const std::filesystem::path& folder,
                   Seconds expected)
    : scenario_{scenario},
      nics_{nics},
      readings_{folder, scenario.topology.ranks},
      switch_file_{folder / "switch-counters.csv", heading},
      interval_{std::max<Time>(to_time(expected) / readings / 1'000'000, 2) * 1'000'000},
      switch_stride_{
          divide_up(static_cast<std::int64_t>(scenario.topology.links()), ports_read_each_time)} {
  switch_file_.write(heading);
}

void Counters::read(Time now) {
  read_nics(now);
  if (count_ % switch_stride_ == 0) read_switches(now);
  if (++count_ % readings == 0 && count_ > readings) interval_ *= 2;
  next_reading_ = std::min(never, now + interval_);
}

void Counters::read_at_barrier(Time now) {
  read_nics(now);
  barriers_ns_.push_back((now + 500) / 1000);
}

void Counters::finish(Time now) {
  read_nics(now);
  read_switches(now + 1'000'000);
  switch_file_.finish();
}

void Counters::read_nics(Time now) {
  const auto links = nics_.switches.links();
  for (int rank = 0; rank < scenario_.topology.ranks; ++rank) {
    const Link& out = links[Topology::nic_link(rank)];
    const Link& in = links[Topology::nic_link(rank) + 1];
    const Nics::Counters& own = nics_.counters(rank);
    readings_.add(rank, {(now + 500) / 1000,
                         {out.counters.sent_bytes,
                          in.counters.received_bytes,
                          out.counters.sent_packets,
                          in.counters.received_packets,
                          out.counters.pauses,
                          in.counters.pauses,
                          in_units(out.held_until(now), 1'000'000),
                          in_units(in.held_until(now), 1'000'000),
                          in_units(out.held_until(now), 1000),
                          own.marked,
                          own.cnps_sent,
                          own.cnps_handled,
                          own.out_of_sequence,
                          own.naks,
                          own.timeouts,
                          own.duplicates,
                          own.retries_exceeded,
                          in.counters.errors,
                          in.counters.buffer_drops,
                          in.counters.downs}});
  }
}

void Counters::read_switches(Time now) {
  const std::int64_t us = (clock_zero_unix_ns + origin_ns) / 1000 + now / 1'000'000;
  if (std::exchange(last_switch_us_, us) == us) return;
  const std::string time = fmt::format("{}.{:06}", us / 1'000'000, us % 1'000'000);
  const auto links = nics_.switches.links();
  std::string rows;
  for (std::size_t index = 0; index < scenario_.topology.links(); ++index) {
    const Link& out = links[index];
    const Link& in = links[index ^ 1];
    if (out.from < scenario_.topology.ranks) continue;
    const auto ends = scenario_.topology.ends_of(index);
    const std::string before =
        fmt::format("{},{},{},", time, ends[0], port_toward(ends[1], index % 2 == 0));
    const auto add = [&](const char* direction, const char* counter, std::uint64_t value) {
      rows.append(before).append(direction).append(",,").append(counter).append(",");
      rows.append(std::to_string(value)).append(",").append(ends[1]).append(",simulated\n");
    };
    add("tx", "bytes", out.counters.sent_bytes);
    add("rx", "bytes", in.counters.received_bytes);
    add("tx", "drops", out.counters.queue_drops);
    add("rx", "drops", in.counters.buffer_drops);
    add("rx", "crc_errors", in.counters.errors);
    add("", "link_downs_total", in.counters.downs);
    add("tx", "queue_depth_bytes", out.queued);
    if (scenario_.queueing.is_infiniband) {
      add("tx", "wait_ticks_total", in_units(out.held_until(now), 1000));
    } else {
      add("tx", "ecn_marked_packets", out.counters.marks);
      add("tx", "pfc_pauses", in.counters.pauses);
      add("rx", "pfc_pauses", out.counters.pauses);
      add("rx", "pfc_pause_duration_us", in_units(out.held_until(now), 1'000'000));
      add("tx", "pfc_watchdog_total", out.counters.watchdog_trips);
    }
    switch_file_.write(rows);
    rows.clear();
  }
}

void Counters::describe(int rank, trace::RankTrace& trace) const {
  const Found absent = scenario_.queueing.is_infiniband ? Found::on_roce : Found::on_infiniband;
  const std::vector<Reading> all = readings_.read(rank);
  const Reading* before = nullptr;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const Reading& reading = all[i];
    if (i + 1 < all.size() && all[i + 1].time_ns == reading.time_ns) continue;
    for (std::size_t k = 0; k < nic_counters.size(); ++k) {
      // The first is always there, to show when they were read.
      if (nic_counters[k].second != absent &&
          (k == 0 || !before || before->values[k] != reading.values[k]))
        trace.counters.push_back({nic_counters[k].first, 0, reading.time_ns, reading.values[k]});
    }
    before = &reading;
  }
  trace.counter_deltas = trace::counter_deltas(trace, barriers_ns_);
}

}  // namespace fabscope::simulated
