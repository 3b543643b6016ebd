// How far a process has come in each of its communicators. The recorder follows that as the job
// runs, and the analysis does the same from a trace, so both find the same hang.
#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "plugin/record/spool_format.h"

namespace fabscope::spool {

/// Text that is cut to a fixed size.
template <std::size_t Size>
struct Label {
  Label() = default;
  explicit Label(std::string_view text) { text.copy(letters.data(), Size); }
  [[nodiscard]] std::string_view text() const {
    return {letters.begin(), std::ranges::find(letters, '\0')};
  }

  std::array<char, Size> letters{};
};

/// A collective. All members must call a communicator's in the same order.
struct Call {
  std::int64_t number;  ///< From 1 in its communicator.
  std::int64_t operation;
  std::int64_t size_bytes;
  std::int64_t time_ns;
  Label<16> kind;
  std::int32_t root;
  std::int32_t is_routine;  ///< There has been one of this kind and size before.
};

/// How many have been posted to and from one member.
struct Messages {
  std::int64_t peer, sent, received;
};

struct PositionHead {
  [[nodiscard]] bool is_busy() const { return launched > finished; }

  std::uint64_t communicator;
  std::int32_t ranks, member;
  Label<64> group;
  std::int64_t entered = 0;  ///< Collectives.
  /// The newest operations that have got so far.
  std::int64_t launched = unknown, finished = unknown;
  /// Whether every end is seen. Otherwise it may only seem busy.
  std::int64_t sees_ends = 0;
};

struct Position : PositionHead {
  std::vector<Call> calls;  ///< Those around the oldest that is not finished, and the newest.
  std::vector<Messages> messages;
};

class Positions {
 public:
  struct Entry {
    std::uint64_t communicator;
    int ranks, member;
    std::string_view group, kind;
    std::int64_t operation, size_bytes, time_ns;
    int peer;
    std::int64_t number = unknown;  ///< Of a collective, if it is not simply the next.
  };

  /// The result lasts until the next call.
  PositionHead& add(const Entry& entry) {
    if (members_.size() > max_communicators)
      members_.erase(std::ranges::min_element(members_, {},
                                              [](const auto& each) { return each.second.newest; }));
    const auto [place, is_new] = members_.try_emplace({entry.communicator, entry.member});
    Member& own = place->second;
    if (is_new) own.head = {entry.communicator, entry.ranks, entry.member, Label<64>{entry.group}};
    own.newest = entry.operation;
    if (entry.kind == "send" || entry.kind == "recv") {
      Messages& counts =
          own.messages.try_emplace(entry.peer, Messages{entry.peer, 0, 0}).first->second;
      ++(entry.kind == "send" ? counts.sent : counts.received);
      return own.head;
    }
    own.head.entered = entry.number == unknown ? own.head.entered + 1 : entry.number;
    if (seen_.size() == max_signatures) seen_.clear();
    const bool is_routine = !seen_.insert(signature_of(entry)).second;
    own.calls.push_back({own.head.entered, entry.operation, entry.size_bytes, entry.time_ns,
                         Label<16>{entry.kind}, entry.peer, is_routine});
    if (own.calls.size() > max_run_ahead) own.calls.pop_front();
    return own.head;
  }

  /// It has made so many calls before the first `add`. With no peer, its collectives are `sent`.
  void resume(const PositionHead& head, const Messages& counts) {
    Member& own =
        members_.try_emplace({head.communicator, head.member}, Member{head}).first->second;
    if (counts.peer != unknown) return void(own.messages[static_cast<int>(counts.peer)] = counts);
    own.head.entered = counts.sent;
    if (counts.sent > 0) own.head.finished = 0;
  }

  /// Null if it has been forgotten.
  PositionHead* find(std::uint64_t communicator, int member) {
    const auto found = members_.find({communicator, member});
    return found == members_.end() ? nullptr : &found->second.head;
  }

  [[nodiscard]] std::vector<Position> all() const {
    std::vector<Position> all;
    for (const auto& [key, own] : members_) {
      Position& position = all.emplace_back(Position{own.head, {}, {}});
      const auto count = std::ssize(own.calls);
      const auto open =
          std::ranges::upper_bound(own.calls, own.head.finished, {}, &Call::operation) -
          own.calls.begin();
      for (std::ptrdiff_t i = std::max<std::ptrdiff_t>(open - kept, 0); i < count; ++i) {
        if (i < open + kept || i >= count - kept) position.calls.push_back(own.calls[i]);
      }
      for (const auto& entry : own.messages) position.messages.push_back(entry.second);
    }
    return all;
  }

  static std::uint64_t signature_of(const Entry& entry) {
    const std::uint64_t kind = std::hash<std::string_view>{}(entry.kind);
    return (entry.communicator ^ kind) * 0x9E37'79B9'7F4A'7C15 + entry.size_bytes;
  }

 private:
  static constexpr std::size_t max_communicators = 256;
  static constexpr std::size_t max_run_ahead = 1024;
  static constexpr std::size_t max_signatures = 1 << 14;
  static constexpr std::ptrdiff_t kept = 12;

  struct Member {
    PositionHead head{};
    std::int64_t newest = 0;
    std::deque<Call> calls{};
    std::map<int, Messages> messages{};
  };

  std::map<std::pair<std::uint64_t, int>, Member> members_;
  std::unordered_set<std::uint64_t> seen_;
};

/// Whether a program that is in a phase of this name may keep its peers waiting.
inline bool is_checkpoint(std::string_view phase) {
  return phase.find("heckpoint") != phase.npos || phase.find("ckpt") != phase.npos;
}

}  // namespace fabscope::spool
