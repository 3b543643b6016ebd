#pragma once

#include "analysis/trace/tables.h"

namespace fabscope::causes {

/// What the diagnosis decides by, on any cluster. The JSON echoes it. A time is in the fabric's own
/// round trips, unless a scheduler or a timer sets it.
struct Thresholds {
  /// What a finding must cost. A scheduler takes milliseconds from ranks that share CPUs.
  double min_share_of_phase = 0.04, min_share_of_job = 0.01, min_round_trips = 8;
  double min_on_shared_cpus_s = 0.03;
  /// Of a healthy job's time: the most that may be lost with no cause, in a good verdict.
  double max_unexplained = 0.1;

  /// A transfer is slow if its links idle this much of its time, or without a line rate the second.
  double min_idle = 0.05, min_idle_among_peers = 0.3;
  /// Less than this at a time is all latency.
  double min_bytes_in_a_row = 16 << 10;
  /// A port below this share of its rate is slow. Congestion control leaves a shared link emptier.
  double full_port = 0.9, full_uplink = 0.8;
  /// The share of the lost time that a cause must explain, and of the best one's that a rival must.
  double min_fit = 0.5, min_of_best = 0.8;
  /// So many times the usual link's, flow's or rank's stands out.
  double link_outlier = 2, flow_outlier = 1.5, rank_outlier = 3;
  /// What any cause may leave in its wake is no finding beside one that lost so many times as much.
  double dwarfed = 8;
  /// Of a link's rate, what other traffic must take; and of a phase, what a NIC's pauses must.
  double min_other_traffic = 0.05, min_paused = 0.005;
  /// A NIC that pauses its switch for more of a phase is a finding, whatever hides its cost.
  double max_paused = 0.1;
  /// A link is held back, and not slow itself, if flow control took this much of its lost time.
  double min_held = 0.3;
  /// A switch's queue stands from so many bytes and round trips, and this much of the deepest.
  double min_queue_bytes = 32 << 10, min_queue_round_trips = 0.25, min_of_deepest = 0.25;
  /// One that delays acknowledgements is a switch's, and not a host's own, from this size.
  double min_switch_queue_bytes = 512 << 10;
  /// So many readings tell whether a link has a queue, and so many as slow make it no outlier.
  double min_readings = 6, min_crowd = 4;
  /// Of sound links, the share whose readings may by chance show a queue that drains slowly.
  double max_by_chance = 0.01;
  /// Congestion control alone leaves the link to a busy receiver at least this full.
  double min_congested = 0.6;
  double min_retransmissions = 5, min_retransmissions_per_packet = 5e-4;
  /// Two errors or more, at 30 times the rate that Ethernet and InfiniBand allow, are a finding.
  double max_errors_per_packet = 1e-6;
  /// What one timeout can stall a connection for: TCP's least, and NCCL's for a queue pair.
  double tcp_timeout_s = 0.2, ack_timeout_s = 4.3;
  /// Hosts and transports lose a little anyway, so this much must be lost to blame the fabric.
  double min_idle_of_fabric = 0.15;
  /// Of packets: more marks than this hold senders back more than a queue needs.
  double max_marked = 0.25;
  /// Of its ideal time, the most that a healthy operation loses.
  double max_usual_loss = 0.2;

  /// Fewer delays make a straggler only if they last this long, and never in a traced job, which
  /// starts up and saves checkpoints. A rank with no other like it needs delays of the third.
  double min_delays = 3, long_delay_s = 0.25, lone_delay_s = 0.01;
  /// A job has stopped if it is silent for this long, and for longer than it computes.
  double min_silence_s = 0.4, min_traced_silence_s = 2;

  FABSCOPE_COLUMNS(Thresholds, min_share_of_phase, min_share_of_job, min_round_trips,
                   min_on_shared_cpus_s, max_unexplained, min_idle, min_idle_among_peers,
                   min_bytes_in_a_row, full_port, full_uplink, min_fit, min_of_best, link_outlier,
                   flow_outlier, rank_outlier, dwarfed, min_other_traffic, min_paused, max_paused,
                   min_held, min_queue_bytes, min_queue_round_trips, min_of_deepest,
                   min_switch_queue_bytes, min_readings, min_crowd, max_by_chance, min_congested,
                   min_retransmissions, min_retransmissions_per_packet, max_errors_per_packet,
                   tcp_timeout_s, ack_timeout_s, min_idle_of_fabric, max_marked, max_usual_loss,
                   min_delays, long_delay_s, lone_delay_s, min_silence_s, min_traced_silence_s);
};

inline constexpr Thresholds thresholds;

}  // namespace fabscope::causes
