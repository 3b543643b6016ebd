// The simulation's clock, and what is due on its links.
#pragma once

#include <algorithm>
#include <cmath>
#include <queue>
#include <vector>

#include "emulator/simulated/fifo.h"
#include "workloads/core/units.h"

namespace fabscope::simulated {

/// Picoseconds: a byte takes 20 at 400 Gbit/s.
using Time = std::int64_t;
inline constexpr Time never = INT64_MAX / 2;

inline Time to_time(Seconds time) {
  return std::llround(std::min(time.count() * 1e12, static_cast<double>(never)));
}
inline Seconds to_seconds(Time time) { return Seconds{static_cast<double>(time) / 1e12}; }

struct Packet {
  std::int64_t number = 0;  ///< In its queue pair's sequence.
  std::int32_t queue_pair = 0;
  std::int32_t destination = 0;  ///< The rank whose NIC that is.
  std::int32_t bytes = 0;        ///< With headers.
  std::int32_t came_by = -1;     ///< The link whose buffer holds it; -1 in the sender.
  std::int32_t flowlet = 0;
  bool is_marked = false;
  bool has_bounced = false;
};

struct Event {
  enum class Kind : std::uint8_t {
    // Of a link.
    sent,
    arrived,
    pause,
    resume,
    credit,
    watchdog,
    restore,
    // Of a queue pair.
    wake,
    nak,
    cnp,
    timeout
  };

  Time time;
  Kind kind;
  std::int32_t subject;
  Packet packet{};
};

/// Nearly all events come one of a few fixed delays after their cause: a link's latency, or a full
/// packet's time on it. Those with one delay are in order as they come, and need no heap.
class Events {
 public:
  void add_usual_delay(Time delay) {
    if (std::ranges::count(lanes_, delay, &Lane::delay) == 0) lanes_.push_back({delay});
  }

  [[nodiscard]] Time now() const { return now_; }
  [[nodiscard]] bool is_empty() const { return count_ == 0; }

  void add(Time delay, Event::Kind kind, int subject, const Packet& packet = {}) {
    const Event event{now_ + delay, kind, subject, packet};
    ++count_;
    for (Lane& lane : lanes_) {
      if (lane.delay == delay) return lane.events.push(event);
    }
    others_.push({event, serial_++});
  }

  /// The next event up to the deadline, to whose time the clock moves. Without one, the clock moves
  /// to the deadline.
  bool take(Time deadline, Event& event) {
    Time first = others_.empty() ? never : others_.top().event.time;
    Fifo<Event>* source = nullptr;
    for (Lane& lane : lanes_) {
      if (lane.events.empty() || lane.events[0].time >= first) continue;
      source = &lane.events;
      first = lane.events[0].time;
    }
    now_ = std::max(now_, std::min(first, deadline));
    if (first > deadline || count_ == 0) return false;
    --count_;
    if (source) {
      event = source->pop();
      soon_ = (*source)[8].kind < Event::Kind::wake ? (*source)[8].subject : 0;
    } else {
      event = others_.top().event;
      others_.pop();
    }
    return true;
  }

  /// A link that is likely to have an event soon, for the cache to fetch.
  [[nodiscard]] int soon() const { return soon_; }

 private:
  struct Lane {
    Time delay;
    Fifo<Event> events{};
  };
  struct Other {
    bool operator<(const Other& other) const {
      return std::tie(event.time, serial) > std::tie(other.event.time, other.serial);
    }

    Event event;
    std::uint64_t serial;
  };

  Time now_ = 0;
  int soon_ = 0;
  std::size_t count_ = 0;
  std::uint64_t serial_ = 0;
  std::vector<Lane> lanes_;
  std::priority_queue<Other> others_;
};

}  // namespace fabscope::simulated
