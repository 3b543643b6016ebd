#include "analysis/diagnosis/signals.h"

#include <algorithm>

namespace fabscope::causes {
namespace {

struct Meaning {
  std::string_view prefix;
  double Signals::*signal;
  double sign = 1;
};

constexpr std::array<Meaning, 31> meanings{{
    {"tcp_sent_segments", &Signals::packets_sent},
    {"rdma_tx_packets", &Signals::packets_sent},
    {"rdma_rx_packets", &Signals::packets_received},
    {"tx_bytes", &Signals::bytes_sent},
    {"rx_bytes", &Signals::bytes_received},
    {"tx_wait_ticks", &Signals::wait_ticks},
    {"cnps_handled", &Signals::cnps},
    {"tcp_retransmits", &Signals::retransmissions},
    {"tcp_needless_retransmits", &Signals::retransmissions, -1},
    {"sequence_naks", &Signals::retransmissions},
    {"implied_naks", &Signals::retransmissions},
    {"ack_timeouts", &Signals::retransmissions},
    {"adaptive_retransmissions", &Signals::retransmissions},
    {"tcp_timeouts", &Signals::timeouts},
    {"ack_timeouts", &Signals::timeouts},
    {"crc_errors", &Signals::receive_errors},
    {"icrc_errors", &Signals::receive_errors},
    {"rx_errors", &Signals::receive_errors},
    {"rx_discards", &Signals::receive_errors},
    {"ecn_marked_packets", &Signals::marks},
    {"pfc_tx_pauses", &Signals::pauses_sent},
    {"global_tx_pauses", &Signals::pauses_sent},
    {"pfc_rx_pauses", &Signals::pauses_received},
    {"global_rx_pauses", &Signals::pauses_received},
    {"pfc_tx_pause_us", &Signals::pause_sent_us},
    {"global_tx_pause_us", &Signals::pause_sent_us},
    {"pfc_rx_pause_us", &Signals::pause_received_us},
    {"global_rx_pause_us", &Signals::pause_received_us},
    {"pause_storm", &Signals::storms},
    {"link_downs", &Signals::link_downs},
    {"link_recoveries", &Signals::link_downs},
}};

}  // namespace

void Signals::add(std::string_view name, double rise) {
  are_known = true;
  is_lossless |= name.starts_with("pfc_rx") || name == "tx_wait_ticks";
  has_ecn |= name == "ecn_marked_packets";
  for (const Meaning& meaning : meanings) {
    if (name.starts_with(meaning.prefix)) this->*meaning.signal += meaning.sign * rise;
  }
}

std::vector<Signals> signals_of(const Report& report, const Places& places,
                                const std::string& phase) {
  std::multimap<std::pair<std::string_view, std::string_view>, const PortHealth*> by_place;
  for (const PortHealth& health : report.ports) {
    if (health.phase == phase || health.phase.empty())
      by_place.emplace(std::pair<std::string_view, std::string_view>{health.host, health.device},
                       &health);
  }
  std::vector<Signals> all;
  all.reserve(places.ports().size());
  for (const Port& port : places.ports()) {
    // In the lab each rank has a port of one name, in a namespace of its own.
    const auto fit = [&](const PortHealth* health) {
      return std::pair{std::ranges::count(port.ranks, health->rank) > 0, health->phase == phase};
    };
    const PortHealth* best = nullptr;
    for (auto [entry, end] = by_place.equal_range({port.host, port.device}); entry != end;
         ++entry) {
      if (entry->second->port == port.number && (!best || fit(entry->second) > fit(best)))
        best = entry->second;
    }
    Signals& signals = all.emplace_back();
    if (!best) continue;
    signals.is_software = best->is_software;
    signals.duration_ns = best->duration.count() * 1e9;
    for (const auto& [name, rise] : best->counters) signals.add(name, static_cast<double>(rise));
  }
  return all;
}

}  // namespace fabscope::causes
