#pragma once

#include "analysis/diagnosis/places.h"

namespace fabscope::causes {

/// What a port's counters say of a phase, whatever the driver calls them.
struct Signals {
  /// Takes the rise of one counter.
  void add(std::string_view name, double rise);

  bool are_known = false;
  bool is_software = true;
  bool is_lossless = false;  ///< It counts pauses, or waits for credit.
  bool has_ecn = false;
  double duration_ns = 0;
  double packets_sent = 0, packets_received = 0;
  double bytes_sent = 0, bytes_received = 0;
  double retransmissions = 0;  ///< Times that this end sent something again that was really lost.
  double timeouts = 0;         ///< Those of them that nothing but a timer set off.
  double receive_errors = 0;   ///< Packets that arrived, and were dropped or unreadable.
  double marks = 0;            ///< ECN marks that arrived.
  double pauses_sent = 0, pauses_received = 0;
  double pause_sent_us = 0, pause_received_us = 0;
  double wait_ticks = 0;  ///< For InfiniBand's credits. A tick is about a nanosecond, or a few.
  double cnps = 0;        ///< That slowed it down.
  double storms = 0;
  double link_downs = 0;
};

inline constexpr const char* link_down_check =
    "Check the cable and its transceivers, the switch port's log, and `dmesg` on the host.";

/// By port. A phase that was too short for counters of its own takes the whole run's.
std::vector<Signals> signals_of(const Report& report, const Places& places,
                                const std::string& phase);

}  // namespace fabscope::causes
