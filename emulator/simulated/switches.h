// The links and the switches between the NICs: queues, buffers, flow control and marking.
#pragma once

#include <functional>

#include "emulator/simulated/events.h"
#include "workloads/core/random.h"
#include "workloads/planning/topology_file.h"

namespace fabscope::simulated {

/// What faults can change of a link, in one direction,
struct LinkHealth {
  double bits_per_s = 0;
  double loss = 0;
  bool is_down = false;
};
/// and of a switch.
struct SwitchHealth {
  bool marks = true;
  bool is_lossless = true;  ///< It has the traffic in the priority that PFC protects.
  std::optional<Bytes> headroom;
  /// Of a leaf: the spine that gets a share of the hash values.
  std::optional<std::pair<int, double>> favours;
  /// Of a spine that has lost its routes to all leaves but two: the one that it sends by, the
  /// other, and the spine that the first then takes.
  struct Detour {
    int by, other, spine;
  };
  std::optional<Detour> detour;
};

/// One direction of a cable, with the queue at its start and the buffer at its end.
struct alignas(64) Link {
  struct Counters {
    std::uint64_t sent_bytes, sent_packets, received_bytes, received_packets;
    std::uint64_t marks, queue_drops, buffer_drops, errors, downs, watchdog_trips;
    std::uint64_t pauses;  ///< That its end sent to its start.
    Time held;             ///< For which pauses or a lack of credit stopped its start.
  };

  [[nodiscard]] Time held_until(Time now) const {
    return counters.held + (held_since == never ? 0 : now - held_since);
  }

  // What every packet needs comes first.
  int from, to;  ///< Nodes: NICs, then leaves, spines and cores.
  bool is_sending = false;
  bool is_paused = false;    ///< As its start knows it,
  bool has_paused = false;   ///< and its end.
  bool is_flushing = false;  ///< The watchdog drops all that comes.
  bool is_watched = false;
  double ps_per_byte = 0;
  std::int64_t queued = 0;
  Fifo<Packet> queue{};
  LinkHealth health{};
  std::int64_t buffered = 0;     ///< Of what came by it, in the shared buffer,
  std::int64_t in_headroom = 0;  ///< and beyond that.
  std::int64_t credits = 0;
  std::int64_t ecn_min = 0, ecn_max = 0, headroom = 0;
  Counters counters{};
  Time held_since = never;
};

class Endpoints {
 public:
  virtual ~Endpoints() = default;
  /// False if the rank's NIC has none to send.
  virtual bool next_packet(int rank, Packet& packet) = 0;
  virtual void deliver(const Packet& packet) = 0;
};

class Switches {
 public:
  Switches(const Scenario& scenario, Events& events, Endpoints& endpoints);

  void handle(const Event& event);
  /// A rank's NIC has a packet.
  void kick(int rank) { start(static_cast<int>(Topology::nic_link(rank))); }
  /// Through idle links.
  [[nodiscard]] Time latency(int from, int to) const;

  /// The topology's links, and after them each NIC's way into its host's memory.
  [[nodiscard]] std::span<const Link> links() const { return links_; }
  [[nodiscard]] int drain_of(int rank) const { return static_cast<int>(topology_.links()) + rank; }
  [[nodiscard]] int leaf_node(int leaf) const { return topology_.ranks + leaf; }
  [[nodiscard]] int spine_node(int spine) const { return leaf_node(topology_.leaves) + spine; }
  [[nodiscard]] int nodes() const { return static_cast<int>(nodes_.size()); }

  /// Under ECMP, as CSV: the bytes of each queue pair on each path. Empty under other balancing.
  [[nodiscard]] std::string paths(const std::function<int(int queue_pair)>& sender_of) const;

  /// Under ECMP the queue pair is hashed by this, in place of its number.
  void set_label(int queue_pair, std::int64_t label) { labels_[queue_pair] = label; }
  /// The links that its next packet would take, as far as there is a route.
  [[nodiscard]] std::vector<int> way_of(int queue_pair, int from, int to);

  /// A drain's rate is infinite, and at 0 it stands still.
  [[nodiscard]] LinkHealth healthy(int link) const;
  void set_health(int link, const LinkHealth& health);
  void set_health(int node, const SwitchHealth& health);

 private:
  struct Node {
    std::int64_t buffered = 0;
    SwitchHealth health{};
  };
  struct FlowletPath {
    std::int32_t flowlet = -1;
    std::int32_t uplink = 0;
  };

  struct PathUse {
    int destination = 0, spine = 0, core = 0;
    std::int64_t bytes = 0;
  };

  void note_path(const Packet& packet, int link);
  void connect(std::size_t up, int lower, int upper);
  [[nodiscard]] bool is_nic(int node) const { return node < topology_.ranks; }

  void start(int link);
  bool may_send(Link& link);
  void receive(int link, Packet packet);
  [[nodiscard]] std::int64_t pause_threshold(int node) const;
  bool admit(int link, const Link& out, int bytes);
  void release(const Packet& packet);
  void return_credit(int link, int bytes);
  void hold(Link& link, bool is_held);
  void watch(int link);
  void flush(Link& link);

  // In routing.cpp. A link, or -1 if there is none.
  int route(int node, Packet& packet);
  int route_up_from_leaf(int leaf, Packet& packet);
  template <typename Usable>
  int choose_uplink(int tier, int node, std::size_t first, int count, const Packet& packet,
                    Usable usable);

  const Scenario& scenario_;
  const Topology& topology_;
  const Queueing& queueing_;
  Events& events_;
  Endpoints& endpoints_;
  Time latency_;
  int max_packet_;
  Random random_;
  std::vector<Link> links_;
  std::vector<Node> nodes_;
  std::vector<int> leaf_of_;
  std::map<int, std::int64_t> labels_;
  std::vector<std::vector<PathUse>> paths_;           ///< By queue pair, the newest last.
  std::vector<std::array<FlowletPath, 2>> flowlets_;  ///< By queue pair and tier.
};

}  // namespace fabscope::simulated
