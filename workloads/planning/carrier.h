// What lies between the ranks in virtual time: formulas in a plan, and packets in a simulation.
#pragma once

#include <functional>
#include <memory>

#include "workloads/core/rank.h"
#include "workloads/planning/group_layout.h"

namespace fabscope {

/// One rank's operation, from its start.
struct Started {
  int rank = 0;
  Ticket ticket{};
  Seconds start{0};
  double slowdown = 1;
  std::size_t parts = 1;  ///< That have yet to finish.
  Seconds end{0};
};

/// What is due, in the order of time and then of asking.
class Agenda {
 public:
  struct Event {
    Seconds time;
    std::uint64_t serial;
    int rank;                        ///< That may go on; -1 for none.
    std::optional<Ticket> finished;  ///< Of that rank.
    std::function<void()> action;
  };

  [[nodiscard]] Seconds now() const { return now_; }
  [[nodiscard]] std::optional<Seconds> next() const {
    return events_.empty() ? std::nullopt : std::optional{events_.front().time};
  }

  void add(Seconds time, int rank, std::optional<Ticket> finished = {},
           std::function<void()> action = {}) {
    events_.push_back({std::max(time, now_), serial_++, rank, finished, std::move(action)});
    std::ranges::push_heap(events_, IsLater{});
  }
  /// The operation finishes with its last part.
  void finish_part(Started& operation, Seconds time) {
    operation.end = std::max(operation.end, time);
    if (--operation.parts == 0) add(operation.end, operation.rank, operation.ticket);
  }

  Event take() {
    std::ranges::pop_heap(events_, IsLater{});
    Event event = std::move(events_.back());
    events_.pop_back();
    now_ = event.time;
    return event;
  }

 private:
  struct IsLater {
    bool operator()(const Event& a, const Event& b) const {
      return std::tie(a.time, a.serial) > std::tie(b.time, b.serial);
    }
  };

  Seconds now_{0};
  std::uint64_t serial_ = 0;
  std::vector<Event> events_;
};

/// One call of a collective, as all of its members see it.
struct CollectiveInstance {
  std::uint64_t group;
  const GroupLayout& layout;
  CollectiveCall call;
  Prediction prediction;
  std::ptrdiff_t awaited;  ///< Members that run, and have not entered.
};

/// An end is null if its rank does not run, or never posts it.
struct MatchedMessage {
  std::uint64_t group;
  int from, to;  ///< World ranks.
  Bytes size;
  std::shared_ptr<Started> sender, receiver;
  int hosts = 2;  ///< Of the group.
};

/// Where an operation stands in its rank's work.
struct Turn {
  int rank;
  PhaseKind kind;
  int section;
  std::int64_t iteration;
  bool communicates;
};

class Carrier {
 public:
  virtual ~Carrier() = default;

  /// `awaited` no longer counts this member. Its operation has one part.
  virtual void enter(const std::shared_ptr<CollectiveInstance>& instance, int member,
                     const Started& operation) = 0;
  /// It is one part of each end's operation.
  virtual void carry(const MatchedMessage& message) = 0;

  /// When compute or communication may go on whose turn has come. Empty for never.
  virtual std::optional<Seconds> release(const Turn& /*turn*/) { return agenda.now(); }
  virtual void on_barrier() {}
  [[nodiscard]] virtual std::optional<std::int64_t> losses(int /*rank*/) const { return {}; }
  /// Does what comes before the agenda's next event. False if there will be none.
  virtual bool advance() { return agenda.next().has_value(); }
  /// The job has stopped, and this message has one end only.
  virtual void abandon(const MatchedMessage& /*message*/) {}

  Agenda agenda;
};

}  // namespace fabscope
