#include "emulator/simulated/nics.h"

namespace fabscope::simulated {
namespace {

/// A NIC first retransmits after some milliseconds, and then waits twice as long each time. It
/// gives up when NCCL's seven retries of 4.3 s have passed.
constexpr Seconds min_timeout{4e-3};
constexpr Seconds max_timeout{4.3};
constexpr Seconds patience = 7 * max_timeout;

}  // namespace

Nics::Nics(const Scenario& scenario, Events& events, std::function<void(int)> on_arrival)
    : switches{scenario, events, *this},
      scenario_{scenario},
      events_{events},
      on_arrival_{std::move(on_arrival)},
      ps_per_byte_{8e12 / scenario.topology.line_rate->bits_per_s},
      first_timeout_{
          to_time(std::max({min_timeout, scenario.queueing.buffer / *scenario.topology.line_rate,
                            100 * scenario.queueing.link_latency}))},
      flowlet_packets_{divide_up(count_of(scenario.flowlet), scenario.packets.payload_bytes)},
      nics_(scenario.topology.ranks) {}

int Nics::open(int from, int to) {
  queue_pairs_.push_back({from, to, switches.latency(from, to)});
  return static_cast<int>(queue_pairs_.size()) - 1;
}

void Nics::post(int queue_pair, std::int64_t bytes, Time not_before) {
  QueuePair& own = queue_pairs_[queue_pair];
  const std::int64_t first = own.posted;
  own.posted += divide_up(bytes, scenario_.packets.payload_bytes);
  own.messages.push_back({first, own.posted, bytes, not_before});
  offer(queue_pair);
}

const Nics::Message* Nics::ready_message(int queue_pair) {
  QueuePair& own = queue_pairs_[queue_pair];
  own.next = std::max(own.next, own.expected);
  if (own.next == own.posted) return nullptr;
  const Message& message = *std::ranges::upper_bound(own.messages, own.next, {}, &Message::end);
  const Time due = std::max(message.not_before, own.paced_until);
  if (due <= events_.now()) return &message;
  if (due < own.wakes_at) {
    own.wakes_at = due;
    events_.add(due - events_.now(), Event::Kind::wake, queue_pair);
  }
  return nullptr;
}

void Nics::offer(int queue_pair) {
  QueuePair& own = queue_pairs_[queue_pair];
  if (own.has_turn || !ready_message(queue_pair)) return;
  own.has_turn = true;
  nics_[own.from].turns.push(queue_pair);
  switches.kick(own.from);
}

bool Nics::next_packet(int rank, Packet& packet) {
  const Time now = events_.now();
  for (Fifo<int>& turns = nics_[rank].turns; !turns.empty();) {
    const int number = turns.pop();
    QueuePair& own = queue_pairs_[number];
    const Message* message = ready_message(number);
    own.has_turn = message != nullptr;
    if (!message) continue;
    turns.push(number);

    const Framing& framing = scenario_.packets;
    const std::int64_t left = message->bytes - (own.next - message->first) * framing.payload_bytes;
    packet = {
        .number = own.next,
        .queue_pair = number,
        .destination = own.to,
        .bytes = static_cast<int>(std::min(left, framing.payload_bytes) + framing.header_bytes),
        .flowlet = static_cast<int>(own.next / flowlet_packets_ % INT32_MAX)};
    if (own.sent <= own.expected) own.last_progress = now;
    own.sent = std::max(own.sent, ++own.next);
    if (!std::exchange(own.has_timer, true))
      events_.add(first_timeout_, Event::Kind::timeout, number);
    if (own.dcqcn.rate() < 1) {
      const double time = packet.bytes * ps_per_byte_;
      own.dcqcn.on_sent(now, std::llround(time));
      // It may make up for one packet's wait behind other queue pairs.
      own.paced_until = std::max<Time>(own.paced_until, now - std::llround(time)) +
                        std::llround(time / own.dcqcn.rate());
    }
    return true;
  }
  return false;
}

void Nics::deliver(const Packet& packet) {
  QueuePair& own = queue_pairs_[packet.queue_pair];
  Counters& counters = nics_[own.to].counters;
  counters.marked += packet.is_marked;
  if (packet.is_marked && events_.now() >= own.next_cnp) {
    own.next_cnp = events_.now() + Dcqcn::cnp_interval;
    ++counters.cnps_sent;
    events_.add(own.latency, Event::Kind::cnp, packet.queue_pair);
  }
  if (packet.number < own.expected) {
    ++counters.duplicates;
  } else if (packet.number == own.expected) {
    for (++own.expected; !own.early.empty() && own.early.top() <= own.expected; own.early.pop())
      own.expected += own.early.top() == own.expected;
    own.has_sent_nak = false;
    own.last_progress = events_.now();
    own.timeouts = 0;
    while (!own.messages.empty() && own.messages.front().end <= own.expected) {
      own.messages.erase(own.messages.begin());
      on_arrival_(packet.queue_pair);
    }
  } else if (scenario_.balancing != PathChoice::ecmp) {
    own.early.push(packet.number);
  } else if (!std::exchange(own.has_sent_nak, true)) {
    ++counters.out_of_sequence;
    events_.add(own.latency, Event::Kind::nak, packet.queue_pair);
  }
}

void Nics::check_timeout(int queue_pair) {
  QueuePair& own = queue_pairs_[queue_pair];
  own.has_timer = own.sent > own.expected;
  if (!own.has_timer) return;
  const Time now = events_.now();
  const auto due = [&] {
    const Seconds wait =
        std::min(to_seconds(first_timeout_) * std::exp2(own.timeouts), max_timeout);
    // A real timer is coarse, and so never keeps step with a link that flaps.
    const double lateness = 1 + Random{queue_pair, own.last_timeout}.fraction() / 4;
    return std::max(own.last_progress, own.last_timeout) +
           std::max(first_timeout_, to_time(lateness * wait));
  };
  if (now >= due()) {
    Counters& counters = nics_[own.from].counters;
    ++counters.timeouts;
    if (own.timeouts >= 7 && now - own.last_progress > to_time(patience)) {
      ++counters.retries_exceeded;
      failure_ = {own.from, own.to};
      return;
    }
    ++own.timeouts;
    own.last_timeout = now;
    own.next = own.expected;
    own.has_sent_nak = false;
  }
  // Progress would start the shortest wait anew.
  events_.add(
      std::min(due() - now, own.timeouts > 0 ? std::max(first_timeout_, (due() - now) / 8) : never),
      Event::Kind::timeout, queue_pair);
}

void Nics::handle(const Event& event) {
  if (event.kind < Event::Kind::wake) return switches.handle(event);
  QueuePair& own = queue_pairs_[event.subject];
  switch (event.kind) {
    case Event::Kind::wake:
      if (own.wakes_at == event.time) own.wakes_at = never;
      break;
    case Event::Kind::nak:
      ++nics_[own.from].counters.naks;
      own.next = own.expected;
      break;
    case Event::Kind::cnp:
      ++nics_[own.from].counters.cnps_handled;
      own.dcqcn.on_cnp(event.time);
      break;
    default: check_timeout(event.subject);
  }
  offer(event.subject);
}

}  // namespace fabscope::simulated
