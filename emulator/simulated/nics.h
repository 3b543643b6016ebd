// The NICs' reliable connections: packets in sequence, go-back-N and DCQCN. Acknowledgements and
// congestion notifications travel in a priority of their own, so they take only the links' latency.
#pragma once

#include <deque>
#include <functional>

#include "emulator/simulated/dcqcn.h"
#include "emulator/simulated/switches.h"

namespace fabscope::simulated {

class Nics final : public Endpoints {
 public:
  struct Counters {
    std::uint64_t marked, cnps_sent, cnps_handled, out_of_sequence, naks, timeouts, duplicates,
        retries_exceeded;
  };

  /// `on_arrival` hears that a queue pair's oldest message is whole at its receiver.
  Nics(const Scenario& scenario, Events& events, std::function<void(int queue_pair)> on_arrival);

  /// Between two ranks' NICs. They are numbered from 0.
  int open(int from, int to);
  /// `bytes` is above 0.
  void post(int queue_pair, std::int64_t bytes, Time not_before);
  void handle(const Event& event);

  [[nodiscard]] const Counters& counters(int rank) const { return nics_[rank].counters; }
  [[nodiscard]] std::string paths() const {
    return switches.paths([&](int queue_pair) { return queue_pairs_[queue_pair].from; });
  }
  /// The ranks of a queue pair that has given up.
  [[nodiscard]] const std::optional<std::pair<int, int>>& failure() const { return failure_; }

  Switches switches;

 private:
  struct Message {
    std::int64_t first, end;  ///< Its packets' numbers.
    std::int64_t bytes;
    Time not_before;
  };
  struct QueuePair {
    int from, to;
    Time latency;
    std::vector<Message> messages{};                            ///< That have not arrived.
    std::int64_t posted = 0, next = 0, sent = 0, expected = 0;  ///< Packets' numbers.
    bool has_turn = false;                                      ///< In its NIC's round robin.
    Time paced_until = 0, wakes_at = never;
    Dcqcn dcqcn{};
    Time next_cnp = 0;
    bool has_sent_nak = false;
    /// Packets that came before their turn, where paths may reorder them.
    std::priority_queue<std::int64_t, std::vector<std::int64_t>, std::greater<>> early{};
    Time last_progress = 0, last_timeout = 0;
    int timeouts = 0;  ///< Since the last progress.
    bool has_timer = false;
  };
  struct Nic {
    Fifo<int> turns;
    Counters counters{};
  };

  bool next_packet(int rank, Packet& packet) override;
  void deliver(const Packet& packet) override;

  /// The message of its next packet, if that may go now. Otherwise it sets when to look again.
  const Message* ready_message(int queue_pair);
  void offer(int queue_pair);
  void check_timeout(int queue_pair);

  const Scenario& scenario_;
  Events& events_;
  std::function<void(int)> on_arrival_;
  double ps_per_byte_;
  Time first_timeout_;
  std::int64_t flowlet_packets_;
  std::vector<Nic> nics_;
  std::deque<QueuePair> queue_pairs_;
  std::optional<std::pair<int, int>> failure_;
};

}  // namespace fabscope::simulated
