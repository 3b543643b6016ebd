// Joins the two ends of single transfers, and says how long each operation's data was under way.
#pragma once

#include "analysis/diagnosis/clocks.h"
#include "analysis/diagnosis/ends.h"
#include "analysis/diagnosis/graph.h"
#include "analysis/diagnosis/timeline.h"

namespace fabscope::causes {

/// What one rank sent to one step of another, between two ports.
struct MatchedTransfer {
  std::int32_t from, to;
  std::int32_t tx, rx;  ///< Ports.
  std::int32_t send_step = none, receive_step = none;
  std::int32_t first_send_step = none;  ///< If it took the sender several, `send_step` is the last.
  double bytes = 0;
  /// The time for which some of it had been posted for longer than the flow's latency and had not
  /// arrived, in so many stretches.
  std::int64_t busy_ns = 0;
  std::int32_t stretches = 0;
  double in_flight_ns = 0;         ///< The mean of that time over its transfers, by their bytes.
  std::int64_t round_trip_ns = 0;  ///< Of its flow, with no queue.
  /// All that each port carried in that time, for any peer.
  double tx_bytes = 0, rx_bytes = 0;
  /// The same for each link that it is known to cross, with the most in one transfer's time.
  struct Crossing {
    int link;
    float bytes = 0, peak_bytes_per_ns = 0;
  };
  std::vector<Crossing> crossings{};
  Interval span{};  ///< From its first stretch to its last.
  /// With nothing under way, a send was ready and the receiver had started but posted no buffer;
  /// or it had, and the send was still not posted.
  std::int64_t held_ns = 0, cts_in_flight_ns = 0;
  std::int64_t unread_ns = 0;       ///< Data had lain unnoticed for more than a round trip.
  std::int64_t last_unread_ns = 0;  ///< The part of that after the last arrival.
  /// From an arrival until its acknowledgement reached the sender: the upper quartile, less the
  /// clocks' error.
  std::int64_t return_ns = trace::unknown;
  bool nic_stamped = false;
};

/// One queue pair or socket of a connection that has several.
struct QueuePair {
  std::int32_t from, to;
  std::uint64_t pair;
  std::int32_t number;  ///< At the receiver.
  std::int64_t bytes = 0;
  std::int64_t busy_ns = 0;
};

class MatchedTransfers {
 public:
  /// Past `max_ends` sends and receives, it examines windows of time; and if too many are under
  /// way at once even for that, some of the connections.
  MatchedTransfers(Clocks& clocks, std::int64_t max_ends) : clocks_{clocks}, max_ends_{max_ends} {}

  /// Call for every rank before `add_rank`, once the clocks know it.
  void survey(int rank, const trace::RankTrace& trace);
  /// Call once, after the survey. Returns that in which each rank's ends are to be picked.
  Scope choose_scope();
  /// `steps` are by operation, and `ports` by connection.
  void add_rank(int rank, const trace::RankTrace& trace, const PickedEnds& picked,
                const std::vector<StepId>& steps, const std::vector<int>& ports);
  void finish(const Timeline& timeline, const Places& places, const Graph& graph);

  [[nodiscard]] const std::vector<MatchedTransfer>& of(std::size_t phase) const {
    return matches_[phase];
  }
  [[nodiscard]] const std::vector<QueuePair>& queue_pairs_of(std::size_t phase) const {
    return queue_pairs_[phase];
  }
  /// The median flow's, one way.
  [[nodiscard]] std::int64_t latency_ns() const { return median_latency_.one_way_ns; }
  [[nodiscard]] std::int64_t round_trip_ns() const { return median_latency_.round_trip_ns; }
  /// How much of a step's time was examined.
  [[nodiscard]] double coverage(const Step& step) const;
  [[nodiscard]] bool covers_everything() const { return windows_.is_everything(); }
  [[nodiscard]] double share_kept() const;

 private:
  /// A send or a receive, in its place in the run.
  struct End : EndTimes {
    StepId step;
    std::int32_t rank, port;
  };
  struct Transfer;
  /// What a transfer that finds no queue takes beyond its bytes' time on the wire: until its
  /// arrival, and until its acknowledgement.
  struct Latency {
    std::int64_t one_way_ns = 0, round_trip_ns = 0;
  };

  template <typename Visit>
  void for_each_send(Visit&& visit) const;
  void narrow_windows();
  void check_clocks();
  void find_queue_pairs(const std::vector<Transfer>& transfers);
  void find_latencies(const Places& places, const Graph& graph);
  [[nodiscard]] bool is_timed_at_receiver(const End& send, const End* receive,
                                          const Places& places) const;
  [[nodiscard]] std::optional<Transfer> transfer_of(const End& send, const End* receive,
                                                    const Timeline& timeline,
                                                    const Places& places) const;

  Clocks& clocks_;
  std::int64_t max_ends_;
  std::int64_t recorded_ = 0;
  std::int64_t capped_ = 0;
  std::int64_t examined_ = 0;
  std::int64_t start_ns_ = INT64_MAX, end_ns_ = 0, uncapped_ns_ = 0;
  std::int64_t ranks_ = 0, connections_ = 0;
  double open_ns_ = 0;  ///< Summed over each connection's part in each operation.
  TimeSpan with_singles_{0, open_end_ns};
  Windows windows_;
  double share_of_connections_ = 1;
  std::vector<std::array<Load, 2>> loads_;  ///< Each port's, sent and received.
  std::deque<End> sends_, receives_;
  std::deque<Share> shares_;

  std::vector<std::vector<MatchedTransfer>> matches_;
  std::vector<std::vector<QueuePair>> queue_pairs_;
  std::map<std::pair<int, int>, Latency> latencies_;  ///< By sender and receiver, where known.
  Latency median_latency_;
};

}  // namespace fabscope::causes
