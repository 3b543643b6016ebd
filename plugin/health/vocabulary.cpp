// docs/counters.md says what each name means.
#include "plugin/health/vocabulary.h"

#include <algorithm>
#include <string_view>

#include "plugin/health/counters.h"

namespace fabscope::plugin {
namespace {

using enum Origin;

constexpr bool normal = false;
constexpr bool fault = true;
constexpr Range wraps{32};
constexpr Range sticks(int bits) { return {bits, true}; }
/// 64 bits on current devices. Older ones have 32, and stay at that maximum.
constexpr Range extended = sticks(32);
/// The data counters in counters/ count 4-byte words.
constexpr std::uint64_t words = 4;

/// In a name, `@` stands for tx and for rx, and `#` for each priority.
struct Row {
  std::string_view name;
  bool is_fault;
  Origin origin;
  std::string_view names;
  Range range;
  std::uint64_t scale = 1;
};

constexpr Row table[] = {
    {"@_bytes", normal, mlx5_port, "@_bytes_phy"},
    {"@_bytes", normal, bnxt_en, "@_bytes"},
    {"@_bytes", normal, ice, "@_bytes.nic"},
    {"tx_bytes", normal, infiniband, "port_xmit_data", extended, words},
    {"rx_bytes", normal, infiniband, "port_rcv_data", extended, words},
    {"@_bytes", normal, link_traffic, "@_bytes"},
    {"@_packets", normal, mlx5_port, "@_packets_phy"},
    {"@_packets", normal, bnxt_en, "@_total_frames"},
    {"@_packets", normal, ice, "@_unicast.nic+@_multicast.nic+@_broadcast.nic"},
    {"tx_packets", normal, infiniband, "port_xmit_packets", extended},
    {"rx_packets", normal, infiniband, "port_rcv_packets", extended},
    {"@_packets", normal, link_traffic, "@_packets"},

    {"rdma_@_bytes", normal, mlx5_function,
     "@_vport_rdma_unicast_bytes+@_vport_rdma_multicast_bytes"},
    {"rdma_tx_bytes", normal, mlx5_traffic, "port_xmit_data", {}, words},
    {"rdma_rx_bytes", normal, mlx5_traffic, "port_rcv_data", {}, words},
    {"rdma_@_bytes", normal, bnxt_re, "@_bytes"},
    {"rdma_@_packets", normal, mlx5_function,
     "@_vport_rdma_unicast_packets+@_vport_rdma_multicast_packets"},
    {"rdma_tx_packets", normal, mlx5_traffic, "port_xmit_packets"},
    {"rdma_rx_packets", normal, mlx5_traffic, "port_rcv_packets"},
    {"rdma_@_packets", normal, bnxt_re, "@_pkts"},
    {"rdma_tx_packets", normal, irdma, "TxUDP"},
    {"rdma_rx_packets", normal, irdma, "RxUDP"},
    {"rdma_tx_packets", normal, rxe, "sent_pkts"},
    {"rdma_rx_packets", normal, rxe, "rcvd_pkts"},

    {"pfc_@_pauses_prio#", normal, mlx5_port, "@_prio#_pause"},
    {"pfc_@_pauses_prio#", normal, bnxt_en, "@_pfc_ena_frames_pri#"},
    {"pfc_@_pauses_prio#", normal, ice, "@_priority_#_xoff.nic+@_priority_#_xon.nic"},
    {"pfc_@_pause_us_prio#", normal, mlx5_port, "@_prio#_pause_duration"},
    {"pfc_@_pause_us_prio#", normal, bnxt_en, "pfc_pri#_@_duration_us"},
    {"global_@_pauses", normal, mlx5_port, "@_global_pause"},
    {"global_@_pauses", normal, bnxt_en, "@_pause_frames"},
    {"global_@_pauses", normal, ice, "link_xoff_@.nic+link_xon_@.nic"},
    {"global_@_pause_us", normal, mlx5_port, "@_global_pause_duration"},
    {"pause_storm_warnings", fault, mlx5_port, "tx_pause_storm_warning_events"},
    {"pause_storm_errors", fault, mlx5_port, "tx_pause_storm_error_events"},
    {"tx_wait_ticks", normal, infiniband, "port_xmit_wait", sticks(32)},

    {"ecn_marked_packets", normal, mlx5_ib, "np_ecn_marked_roce_packets"},
    {"ecn_marked_packets", normal, bnxt_re, "np_ecn_marked_roce_packets"},
    {"ecn_marked_packets", normal, bnxt_re, "rx_ecn_marked_pkts"},
    {"ecn_marked_packets", normal, irdma, "RxECNMrkd"},
    {"cnps_sent", normal, mlx5_ib, "np_cnp_sent"},
    {"cnps_sent", normal, bnxt_re, "np_cnp_sent"},
    {"cnps_sent", normal, bnxt_re, "np_cnp_pkts"},
    {"cnps_sent", normal, bnxt_re, "tx_cnp_pkts"},
    {"cnps_sent", normal, irdma, "cnpSent"},
    {"cnps_handled", normal, mlx5_ib, "rp_cnp_handled"},
    {"cnps_handled", normal, bnxt_re, "rp_cnp_handled"},
    {"cnps_handled", normal, bnxt_re, "rx_cnp_pkts"},
    {"cnps_handled", normal, irdma, "cnpHandled"},
    {"cnps_ignored", fault, mlx5_ib, "rp_cnp_ignored"},
    {"cnps_ignored", fault, irdma, "cnpIgnored"},

    {"out_of_sequence", fault, mlx5_ib, "out_of_sequence", wraps},
    {"out_of_sequence", fault, bnxt_re, "out_of_sequence"},
    {"out_of_sequence", fault, bnxt_re, "oos_drop_count"},
    {"out_of_sequence", fault, rxe, "out_of_seq_request"},
    {"sequence_naks", fault, mlx5_ib, "packet_seq_err", wraps},
    {"sequence_naks", fault, bnxt_re, "packet_seq_err"},
    {"sequence_naks", fault, bnxt_re, "seq_err_naks_rcvd"},
    {"sequence_naks", fault, rxe, "rcvd_seq_err"},
    {"implied_naks", fault, mlx5_ib, "implied_nak_seq_err", wraps},
    {"implied_naks", fault, bnxt_re, "implied_nak_seq_err"},
    {"implied_naks", fault, bnxt_re, "missing_resp"},
    {"ack_timeouts", fault, mlx5_ib, "local_ack_timeout_err", wraps},
    {"ack_timeouts", fault, bnxt_re, "local_ack_timeout_err"},
    {"ack_timeouts", fault, bnxt_re, "to_retransmits"},
    {"adaptive_retransmissions", fault, mlx5_ib, "roce_adp_retrans", wraps},
    {"retransmission_rounds", fault, rxe, "completer_retry_err"},
    {"duplicate_requests", fault, mlx5_ib, "duplicate_request", wraps},
    {"duplicate_requests", fault, bnxt_re, "duplicate_request"},
    {"duplicate_requests", fault, bnxt_re, "dup_req"},
    {"duplicate_requests", fault, rxe, "duplicate_request"},
    {"retries_exceeded", fault, mlx5_ib, "req_transport_retries_exceeded", wraps},
    {"retries_exceeded", fault, bnxt_re, "max_retry_exceeded"},
    {"retries_exceeded", fault, rxe, "retry_exceeded_err"},
    {"rnr_naks", fault, mlx5_ib, "rnr_nak_retry_err", wraps},
    {"rnr_naks", fault, bnxt_re, "rnr_nak_retry_err"},
    {"rnr_naks", fault, bnxt_re, "rnr_naks_rcvd"},
    {"rnr_naks", fault, rxe, "rcvd_rnr_err"},
    {"out_of_buffer", fault, mlx5_ib, "out_of_buffer", wraps},
    {"out_of_buffer", fault, bnxt_re, "out_of_buffer"},
    {"out_of_buffer", fault, bnxt_re, "rx_out_of_buffer"},

    // Every program on the host adds to these, and a healthy TCP probes with retransmissions.
    {"tcp_sent_segments", normal, tcp, "OutSegs"},
    {"tcp_retransmits", normal, tcp, "RetransSegs"},
    {"tcp_needless_retransmits", normal, tcp_extended, "TCPDSACKRecvSegs"},
    {"tcp_timeouts", normal, tcp_extended, "TCPTimeouts"},
    {"tcp_received_segments", normal, tcp, "InSegs"},
    {"tcp_out_of_order", normal, tcp_extended, "TCPOFOQueue"},

    {"@_discards", fault, mlx5_port, "@_discards_phy"},
    {"@_discards", fault, bnxt_en, "@_stat_discard"},
    {"rx_discards", fault, ice, "rx_dropped.nic"},
    {"tx_discards", fault, infiniband, "port_xmit_discards", sticks(16)},
    {"rx_discards", fault, link_hardware, "rx_missed_errors"},
    {"host_tx_drops", fault, link_traffic, "tx_dropped"},
    // It includes frames of protocols that nobody listens for, such as the switch's LLDP.
    {"host_rx_drops", normal, link_traffic, "rx_dropped"},
    {"oversize_packets", fault, mlx5_port, "rx_oversize_pkts_phy"},
    {"oversize_packets", fault, ice, "rx_oversize.nic"},

    {"crc_errors", fault, mlx5_port, "rx_crc_errors_phy"},
    {"crc_errors", fault, bnxt_en, "rx_fcs_err_frames"},
    {"crc_errors", fault, ice, "rx_crc_errors.nic"},
    {"crc_errors", fault, link_hardware, "rx_crc_errors"},
    {"icrc_errors", fault, mlx5_ib, "rx_icrc_encapsulated"},
    {"rx_errors", fault, infiniband, "port_rcv_errors", sticks(16)},
    {"symbol_errors", fault, infiniband, "symbol_error", sticks(16)},
    // A healthy PAM4 link corrects bits all the time.
    {"fec_corrected_bits", normal, mlx5_port, "rx_corrected_bits_phy"},
    {"fec_corrected_bits", normal, bnxt_en, "rx_corrected_bits"},
    {"fec_corrected_blocks", normal, bnxt_en, "rx_fec_corrected_blocks"},
    {"fec_uncorrected_blocks", fault, bnxt_en, "rx_fec_uncorrectable_blocks"},
    {"fec_uncorrected_symbols", fault, mlx5_port, "rx_pcs_symbol_err_phy"},
    {"fec_uncorrected_symbols", fault, bnxt_en, "rx_pcs_symbol_err"},
    {"link_recoveries", fault, infiniband, "link_error_recovery", sticks(8)},
    {"link_downs", fault, mlx5_port, "link_down_events_phy", wraps},
    {"link_downs", fault, bnxt_en, "link_down_events"},
    {"link_downs", fault, infiniband, "link_downed", sticks(8)},
    {"link_downs", fault, link, "carrier_downs", wraps},
    {"link_downs", fault, rxe, "link_downed"},
};

std::string fill(std::string_view pattern, std::string_view direction, int priority) {
  std::string text;
  for (const char each : pattern) {
    if (each == '@') {
      text += direction;
    } else {
      text += each == '#' ? static_cast<char>('0' + priority) : each;
    }
  }
  return text;
}

std::vector<Word> expand() {
  std::vector<Word> all;
  const auto add = [&](const Row& row, std::string_view direction, int priority) {
    const std::string name = fill(row.name, direction, priority);
    auto word = std::ranges::find(all, name, &Word::name);
    if (word == all.end()) word = all.insert(word, {name, row.is_fault});
    word->spellings.push_back(
        {row.origin, fill(row.names, direction, priority), row.range, row.scale});
  };
  for (const Row& row : table) {
    const auto has = [&](char mark) { return row.name.find(mark) != std::string_view::npos; };
    for (int priority = 0; priority < (has('#') ? 8 : 1); ++priority) {
      add(row, "tx", priority);
      if (has('@')) add(row, "rx", priority);
    }
  }
  return all;
}

}  // namespace

const std::vector<Word>& vocabulary() {
  // Never destroyed: a sampling thread may outlive main.
  static const auto& all = *new std::vector<Word>{expand()};
  return all;
}

bool is_fault_counter(std::string_view name) {
  const auto word = std::ranges::find(vocabulary(), name, &Word::name);
  return word != vocabulary().end() && word->is_fault;
}

}  // namespace fabscope::plugin
