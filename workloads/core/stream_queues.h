#pragma once

#include <deque>
#include <vector>

#include "workloads/core/rank.h"

namespace fabscope {

/// The order that a GPU would run a rank's operations in, for the backends that have none: after
/// the stream's previous one, the group's previous one, and the one that it names.
class StreamQueues {
 public:
  struct Entry {
    Ticket ticket;
    Operation operation;
    std::optional<Ticket> group_predecessor;
    bool started = false;
  };

  void add(Ticket ticket, Operation operation) {
    if (std::ssize(queues_) <= ticket.stream) queues_.resize(ticket.stream + 1);
    std::optional<Ticket> predecessor;
    if (const auto group = operation.group) {
      if (std::ssize(last_in_group_) <= group->id) last_in_group_.resize(group->id + 1);
      predecessor = std::exchange(last_in_group_[group->id], ticket);
    }
    queues_[ticket.stream].push_back({ticket, std::move(operation), predecessor});
  }

  /// An operation that may start now, marked as started. It stays in place until `finish`.
  const Entry* start_next(const Rank& rank) {
    const auto done = [&](const std::optional<Ticket>& ticket) {
      return !ticket || rank.test(*ticket);
    };
    for (auto& queue : queues_) {
      if (queue.empty()) continue;
      Entry& entry = queue.front();
      if (entry.started || !done(entry.operation.on.after) || !done(entry.group_predecessor)) {
        continue;
      }
      entry.started = true;
      return &entry;
    }
    return nullptr;
  }

  [[nodiscard]] std::optional<Ticket> front(int stream) const {
    return queues_[stream].empty() ? std::nullopt : std::optional{queues_[stream].front().ticket};
  }

  void finish(Ticket ticket) { queues_[ticket.stream].pop_front(); }

 private:
  std::deque<std::deque<Entry>> queues_;
  std::vector<std::optional<Ticket>> last_in_group_;
};

}  // namespace fabscope
