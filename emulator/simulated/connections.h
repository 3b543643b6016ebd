// What the net plugin does above the NICs: transfers that wait for their receiver's clear-to-send,
// a few at a time on each connection, and a record of each at both ends.
#pragma once

#include <list>
#include <map>

#include "analysis/trace/rank_trace.h"
#include "emulator/simulated/faults.h"
#include "emulator/simulated/nics.h"
#include "emulator/simulated/spill.h"
#include "workloads/core/cluster.h"

namespace fabscope::simulated {

inline constexpr std::int64_t max_transfer_bytes = 512 << 10;

/// What one operation sends on one connection.
struct Flow {
  /// The operation at one end, and since when it runs.
  struct End {
    std::int64_t operation;
    Time since;
  };

  [[nodiscard]] std::int64_t transfers() const { return divide_up(bytes, transfer_bytes); }

  int connection;
  std::int64_t bytes;
  std::int64_t transfer_bytes = max_transfer_bytes;
  std::optional<End> sender{}, receiver{};
  std::vector<Time> ready{};  ///< When each transfer's data is there, as far as that is known.
  std::int64_t cleared = 0;   ///< Transfers for which the receiver has posted a buffer,
  std::int64_t arrived = 0;   ///< and which it has.
  /// When each end sees a transfer complete.
  std::function<void(Time at_sender, Time at_receiver)> on_transfer{};
};

class Connections {
 public:
  Connections(const Scenario& scenario, const Cluster& cluster, int queue_pairs, Events& events,
              const Faults& faults, const std::filesystem::path& folder);

  /// Of a group, between two ranks on different hosts.
  int connection(std::uint64_t group, int from, int to, int channel = 0);
  /// A connection's flows go in the order that they were added.
  void add(std::shared_ptr<Flow> flow);
  /// Call it when one of a connection's flows has changed.
  void advance(int connection);

  [[nodiscard]] bool are_busy() const { return flows_ > 0; }
  [[nodiscard]] Time last_arrival() const { return last_arrival_; }

  /// Records the transfers that never completed.
  void close();
  /// Adds the rank's connections and queue pairs, and returns its transfers and shares.
  std::pair<std::vector<trace::TransferRow>, std::vector<trace::ShareRow>> describe(
      int rank, trace::RankTrace& trace) const;

  Nics nics;

 private:
  struct Transfer {
    std::shared_ptr<Flow> flow;
    std::int64_t index, sequence, bytes;
    Time cleared;  ///< When the receiver posted its buffer.
    Time room;     ///< When the sender had a slot for it.
    Time ready = never, posted = never;
    int shares_left = 0;
  };
  struct Connection {
    int origin, carrier, to;
    int first_queue_pair;
    Time latency;
    std::array<int, 2> rows;  ///< In the carrier's trace, and in the receiver's.
    std::list<std::shared_ptr<Flow>> waiting{};
    std::vector<Transfer> open{};  ///< Cleared, and not complete.
    std::size_t posted = 0;        ///< Of those.
    std::int64_t open_bytes = 0, sequence = 0;
    Time last_freed = 0;
  };
  struct Share {
    std::int64_t messages = 0, bytes = 0;
    std::int64_t sequence = 0;  ///< Of the last transfer whose share has arrived.
  };

  [[nodiscard]] std::int64_t share_bytes(const Transfer& transfer, int index) const;
  void clear(Connection& connection);
  void post(Connection& connection);
  void on_arrival(int queue_pair);
  /// `arrival` is `never` if it has not come.
  void record(const Connection& connection, const Transfer& transfer, Time arrival);

  const Cluster& cluster_;
  int queue_pairs_;
  Events& events_;
  const Faults& faults_;
  std::map<std::tuple<std::uint64_t, int, int, int>, int> numbers_;
  std::deque<Connection> connections_;
  std::vector<Share> shares_;  ///< By queue pair.
  std::vector<std::vector<std::pair<int, bool>>>
      ends_;                        ///< By rank: a connection, and if it sends.
  std::vector<Time> next_receive_;  ///< By rank.
  std::int64_t flows_ = 0;
  Time last_arrival_ = 0;
  Spill<trace::TransferRow> transfer_rows_;
  Spill<trace::ShareRow> share_rows_;
};

}  // namespace fabscope::simulated
