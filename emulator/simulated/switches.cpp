#include "emulator/simulated/switches.h"

namespace fabscope::simulated {
namespace {

using Kind = Event::Kind;

/// A port may take this share of the buffer that is free: the dynamic threshold's alpha.
constexpr int buffer_shares = 32;
constexpr std::int64_t nic_buffer_bytes = 256 << 10;
/// DCQCN's marking probability at the upper threshold, past which it is 1.
constexpr double max_marking = 0.01;

}  // namespace

Switches::Switches(const Scenario& scenario, Events& events, Endpoints& endpoints)
    : scenario_{scenario},
      topology_{scenario.topology},
      queueing_{scenario.queueing},
      events_{events},
      endpoints_{endpoints},
      latency_{to_time(queueing_.link_latency)},
      max_packet_{static_cast<int>(scenario.packets.payload_bytes + scenario.packets.header_bytes)},
      random_{static_cast<std::int64_t>(scenario.seed), 1},
      links_(topology_.links() + topology_.ranks) {
  const int spines = topology_.spines, cores = topology_.cores_per_spine;
  const int first_core = spine_node(topology_.pods() * spines);
  nodes_.resize(first_core + spines * cores);
  for (int rank = 0; rank < topology_.ranks; ++rank) {
    leaf_of_.push_back(topology_.leaf_of(rank));
    connect(Topology::nic_link(rank), rank, leaf_node(leaf_of_.back()));
    Link& drain = links_[drain_of(rank)];
    drain.from = drain.to = rank;
    drain.health = healthy(drain_of(rank));
  }
  for (int spine = 0; spine < spines; ++spine) {
    for (int leaf = 0; leaf < topology_.leaves; ++leaf) {
      connect(topology_.leaf_link(leaf, spine), leaf_node(leaf),
              spine_node(topology_.pod_of(leaf) * spines + spine));
    }
    for (int i = 0; i < topology_.pods() * cores; ++i) {
      connect(topology_.core_link(i / cores, spine, i % cores),
              spine_node(i / cores * spines + spine), first_core + spine * cores + i % cores);
    }
  }
  events_.add_usual_delay(latency_);
  for (int tier = 0; tier < topology_.tiers(); ++tier)
    events_.add_usual_delay(
        std::llround(max_packet_ * links_[topology_.first_link(tier)].ps_per_byte));
}

void Switches::connect(std::size_t up, int lower, int upper) {
  for (const std::size_t index : {up, up + 1}) {
    Link& link = links_[index];
    std::tie(link.from, link.to) = index == up ? std::pair{lower, upper} : std::pair{upper, lower};
    link.health = healthy(static_cast<int>(index));
    link.ps_per_byte = 8e12 / link.health.bits_per_s;
    const auto bytes_in = [&](Seconds time) {
      return std::llround(time.count() * link.health.bits_per_s / 8);
    };
    // A pause takes the link's latency to arrive, and what has left by then takes it again.
    const std::int64_t round_trip = bytes_in(2 * queueing_.link_latency) + 3LL * max_packet_;
    link.headroom = queueing_.headroom ? count_of(*queueing_.headroom) : round_trip;
    link.credits = 2 * round_trip;
    // A queue of 3 us, and of 40 us as in the DCQCN paper.
    link.ecn_min = queueing_.ecn_min ? count_of(*queueing_.ecn_min)
                                     : std::max(bytes_in(Seconds{3e-6}), 4LL * max_packet_);
    link.ecn_max = queueing_.ecn_max ? count_of(*queueing_.ecn_max)
                                     : std::max(bytes_in(Seconds{40e-6}), 48LL * max_packet_);
  }
}

LinkHealth Switches::healthy(int link) const {
  int tier = 0;
  while (tier < max_tiers && static_cast<std::size_t>(link) >= topology_.first_link(tier + 1))
    ++tier;
  return {tier < max_tiers ? topology_.line_rate->bits_per_s * topology_.capacity[tier] : INFINITY};
}

void Switches::set_health(int link, const LinkHealth& health) {
  Link& own = links_[link];
  const bool goes_down = health.is_down && !own.health.is_down;
  own.health = health;
  own.ps_per_byte = health.bits_per_s > 0 ? 8e12 / health.bits_per_s : 0;
  own.counters.downs += goes_down;
  if (goes_down) flush(own);
  start(link);
}

void Switches::set_health(int node, const SwitchHealth& health) {
  const bool was_lossless = std::exchange(nodes_[node].health, health).is_lossless;
  for (int link = 0; was_lossless && !health.is_lossless && link < std::ssize(links_); ++link) {
    if (links_[link].from == node) start(link);
  }
}

Time Switches::latency(int from, int to) const {
  const int up = leaf_of_[from], down = leaf_of_[to];
  return latency_ * (up == down ? 2 : topology_.pod_of(up) == topology_.pod_of(down) ? 4 : 6);
}

void Switches::handle(const Event& event) {
  const Link& soon = links_[events_.soon()];
  __builtin_prefetch(&soon);
  __builtin_prefetch(&soon.health);
  __builtin_prefetch(&soon.counters);
  const int index = event.subject;
  Link& link = links_[index];
  switch (event.kind) {
    case Kind::arrived: return receive(index, event.packet);
    case Kind::sent:
      link.is_sending = false;
      link.counters.sent_bytes += event.packet.bytes;
      ++link.counters.sent_packets;
      release(event.packet);
      if (link.from == link.to) {
        endpoints_.deliver(event.packet);
      } else {
        events_.add(latency_, Kind::arrived, index, event.packet);
      }
      break;
    case Kind::pause:
    case Kind::resume:
      link.is_paused = event.kind == Kind::pause;
      hold(link, link.is_paused);
      if (link.is_paused && !link.is_watched) watch(index);
      break;
    case Kind::credit: link.credits += event.packet.bytes; break;
    case Kind::restore: link.is_flushing = false; [[fallthrough]];
    default: link.is_watched = false; watch(index);
  }
  start(index);
}

void Switches::hold(Link& link, bool is_held) {
  link.counters.held = link.held_until(events_.now());
  link.held_since = is_held ? events_.now() : never;
}

/// A switch whose queue has been paused for the watchdog's time drops all of it, for as long again.
void Switches::watch(int link) {
  Link& own = links_[link];
  const Time limit = to_time(queueing_.pfc_watchdog);
  if (!own.is_paused || limit == 0 || is_nic(own.from)) return;
  const Time left = own.held_since + limit - events_.now();
  // An empty queue is no storm, and the next packet will ask again.
  if (left <= 0 && own.queue.empty()) return;
  own.is_watched = true;
  if (left > 0) return events_.add(left, Kind::watchdog, link);
  own.is_flushing = true;
  ++own.counters.watchdog_trips;
  flush(own);
  events_.add(limit, Kind::restore, link);
}

void Switches::flush(Link& link) {
  link.counters.queue_drops += link.queue.size();
  while (!link.queue.empty()) release(link.queue.pop());
  link.queued = 0;
}

bool Switches::may_send(Link& link) {
  if (link.is_sending || link.health.bits_per_s == 0) return false;
  if (!queueing_.is_infiniband) return !link.is_paused || !nodes_[link.from].health.is_lossless;
  const bool lacks_credit = link.from != link.to && link.credits < max_packet_;
  if (lacks_credit != (link.held_since != never)) hold(link, lacks_credit);
  return !lacks_credit;
}

void Switches::start(int link) {
  Link& own = links_[link];
  if (!may_send(own)) return;
  Packet packet;
  if (!own.queue.empty()) {
    packet = own.queue.pop();
    if (!own.queue.empty()) __builtin_prefetch(&own.queue[0]);
    own.queued -= packet.bytes;
  } else if (!is_nic(own.from) || own.from == own.to || !endpoints_.next_packet(own.from, packet)) {
    return;
  }
  if (own.queued > own.ecn_min && queueing_.has_ecn && !is_nic(own.from)) {
    const SwitchHealth& health = nodes_[own.from].health;
    const bool marks = health.marks && health.is_lossless &&
                       (own.queued > own.ecn_max ||
                        random_.fraction() * static_cast<double>(own.ecn_max - own.ecn_min) <
                            max_marking * static_cast<double>(own.queued - own.ecn_min));
    packet.is_marked |= marks;
    own.counters.marks += marks;
  }
  own.credits -= packet.bytes;
  own.is_sending = true;
  events_.add(std::llround(packet.bytes * own.ps_per_byte), Kind::sent, link, packet);
}

void Switches::receive(int link, Packet packet) {
  Link& in = links_[link];
  if (in.health.is_down || (in.health.loss > 0 && random_.fraction() < in.health.loss)) {
    in.counters.errors += !in.health.is_down;
    return return_credit(link, packet.bytes);
  }
  in.counters.received_bytes += packet.bytes;
  ++in.counters.received_packets;
  packet.came_by = link;
  const int next = is_nic(in.to) ? drain_of(in.to) : route(in.to, packet);
  if (next < 0) {
    ++in.counters.buffer_drops;
    return return_credit(link, packet.bytes);
  }
  if (scenario_.balancing == PathChoice::ecmp && next % 2 == 0 && !is_nic(in.to))
    note_path(packet, next);
  Link& out = links_[next];
  if (is_nic(in.to) && std::isinf(out.health.bits_per_s) && !out.is_sending) {
    return_credit(link, packet.bytes);
    return endpoints_.deliver(packet);
  }
  if (out.health.is_down || out.is_flushing) {
    ++out.counters.queue_drops;
    return return_credit(link, packet.bytes);
  }
  if (!admit(link, out, packet.bytes)) {
    ++in.counters.buffer_drops;
    return;
  }
  out.queue.push(packet);
  out.queued += packet.bytes;
  if (out.is_paused && !out.is_watched) watch(next);
  start(next);
}

std::int64_t Switches::pause_threshold(int node) const {
  if (is_nic(node)) return nic_buffer_bytes;
  return (count_of(queueing_.buffer) - nodes_[node].buffered) / buffer_shares;
}

/// A lossless class counts a packet against the port that it came by, and a lossy one against the
/// queue that it joins.
bool Switches::admit(int link, const Link& out, int bytes) {
  if (queueing_.is_infiniband) return true;
  Link& in = links_[link];
  Node& node = nodes_[in.to];
  const bool is_lossless = queueing_.has_pfc && node.health.is_lossless;
  if (!is_lossless && out.queued + bytes > pause_threshold(in.to)) return false;
  if (is_lossless && in.has_paused) {
    const std::int64_t headroom =
        node.health.headroom ? count_of(*node.health.headroom) : in.headroom;
    if (in.in_headroom + bytes > headroom) return false;
    in.in_headroom += bytes;
    return true;
  }
  in.buffered += bytes;
  node.buffered += bytes;
  if (is_lossless && in.buffered > pause_threshold(in.to)) {
    in.has_paused = true;
    ++in.counters.pauses;
    events_.add(latency_, Kind::pause, link);
  }
  return true;
}

void Switches::release(const Packet& packet) {
  if (packet.came_by < 0) return;
  if (queueing_.is_infiniband) return return_credit(packet.came_by, packet.bytes);
  Link& in = links_[packet.came_by];
  const std::int64_t of_headroom = std::min<std::int64_t>(in.in_headroom, packet.bytes);
  in.in_headroom -= of_headroom;
  in.buffered -= packet.bytes - of_headroom;
  nodes_[in.to].buffered -= packet.bytes - of_headroom;
  if (in.has_paused && in.in_headroom == 0 &&
      in.buffered <= std::max<std::int64_t>(0, pause_threshold(in.to) - 4LL * max_packet_)) {
    in.has_paused = false;
    events_.add(latency_, Kind::resume, packet.came_by);
  }
}

void Switches::return_credit(int link, int bytes) {
  if (queueing_.is_infiniband) events_.add(latency_, Kind::credit, link, {.bytes = bytes});
}

}  // namespace fabscope::simulated
