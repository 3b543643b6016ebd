#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "plugin/record/spool_reading.h"

namespace fabscope::spool {

/// Joins the events of each operation, which come from several threads and so in any order.
class Calls {
 public:
  struct Open {
    enum Has : std::uint64_t {
      its_operation = 1,
      its_task = 2,
      a_kernel = 4,
      entered = 8,
      ended = 16
    };

    std::int64_t id = unknown;
    std::uint64_t has = 0;
    Operation operation{};
    Task task{};
    Kernel kernel{};
    /// For the caller, from the entry to the end.
    std::int64_t series = unknown, count = 0, bytes = 0;
  };

  struct End {
    std::int64_t seen_ns;
    bool is_first;  ///< An operation's channels may end in several parts.
    bool is_timed;
    /// What it adds to the time of its communicator, and of the whole process.
    std::int64_t time_ns, busy_ns;
  };

  /// What an event has brought.
  struct News {
    Open* call = nullptr;  ///< Null unless it has been entered.
    bool has_entered = false;
    bool is_message = false, is_to_itself = false;
    std::optional<End> end{};
  };

  void add_name(std::uint64_t name, std::string_view text);
  [[nodiscard]] std::string_view text(Name name) const;

  News add(const Event& event);

  /// The first launch from which on a member's kernel times are those of other work; or INT64_MAX.
  [[nodiscard]] std::int64_t stale_from(std::uint64_t communicator, int member) const;

  /// All but the names.
  void save(std::vector<char>& bytes) const;
  void load(std::span<const char>& bytes);

 private:
  struct Member {
    std::uint64_t communicator;
    std::int64_t member;
    std::int64_t last_end_ns = 0;
    std::int64_t stale_from = INT64_MAX;
    /// Before 2.32 NCCL's kernel counts a message to the rank itself and its proxy does not. From
    /// then on the proxy reads the times of other work. Since 2.32 that message has times too.
    std::int64_t first_to_itself = INT64_MAX;
    std::int64_t times_those = 0;
  };

  Member& member_of(const Task& task);
  std::optional<End> end(Open& open, bool is_to_itself);

  std::deque<std::string> names_;  ///< They never move.
  std::vector<Open> open_;
  std::map<std::pair<std::uint64_t, std::int64_t>, Member> members_;
  std::int64_t last_end_ns_ = 0;
};

}  // namespace fabscope::spool
