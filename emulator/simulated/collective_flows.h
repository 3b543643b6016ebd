#pragma once

#include "emulator/simulated/connections.h"

namespace fabscope::simulated {

/// One call of a collective, as flows between hosts that pass on what they receive. Inside a host,
/// the data takes its predicted time and no packet is followed.
class CollectiveFlows : public std::enable_shared_from_this<CollectiveFlows> {
 public:
  CollectiveFlows(std::shared_ptr<CollectiveInstance> instance, Connections& connections,
                  Agenda& agenda);

  void enter(int member, const Started& operation);

 private:
  /// The members that must all have come before any of them sends: a host's, or in an AllToAll one.
  struct Party {
    std::vector<int> members{};
    std::vector<int> edges{};  ///< That leave it.
    std::size_t entered = 0;
    std::size_t open = 1;  ///< Its flows both ways, and its own work.
    Time start = 0, end = 0;
  };
  struct Edge {
    int from, to;  ///< Members.
    std::weak_ptr<Flow> flow;
    std::shared_ptr<Flow> unqueued;  ///< The same, until its connection has it.
    std::int64_t transfers;
    std::int64_t lead = 0;  ///< Transfers that need nothing from `sources`.
    std::int64_t arrived = 0;
    std::vector<int> sources{}, fed{};  ///< Edges.
  };

  void connect();
  int add_edge(int from, int to, std::int64_t bytes, std::int64_t transfer_bytes, int channel);
  void queue(int edge);
  void add_rings();
  void add_trees();
  void feed(int source, int edge);
  [[nodiscard]] int party_of(int member) const;

  /// Readies the transfers whose data has come.
  void supply(int edge, Time time);
  void on_transfer(int edge, Time at_sender, Time at_receiver);
  void finish_part(Party& party, Time time);

  std::shared_ptr<CollectiveInstance> instance_;
  const GroupLayout& layout_;
  Connections& connections_;
  Agenda& agenda_;
  bool is_direct_;
  Time crossing_;  ///< For a transfer to pass through a host.
  std::vector<Party> parties_;
  std::vector<Edge> edges_;
  std::vector<std::vector<int>> incoming_;  ///< Edges, by member.
  std::vector<Started> operations_;         ///< By member.
};

}  // namespace fabscope::simulated
