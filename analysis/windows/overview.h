// All of a run at a glance: when it ran, which detail it has kept, and how fast it went.
#pragma once

#include "analysis/trace/rank_trace.h"

namespace fabscope::windows {

/// One rank in one window.
struct Pace : TimeSpan {
  float calls = 0;
  /// Its time in calls; how much of that is more than usual; and the longest one.
  float busy_ns = 0, excess_ns = 0, max_ns = 0;
  float checkpoint_ns = 0;
  /// Of the connection whose sends took most beyond the usual.
  float send_excess_ns = 0;
  std::int32_t connection = trace::unknown;
};

struct RankOverview {
  struct Link {
    std::string device;
    std::int32_t port, peer;

    void serialize(auto& archive) { archive(device, port, peer); }
  };

  /// Its windows must have been read, and without any its operations.
  static RankOverview of(const trace::RankTrace& trace);

  TimeSpan span;
  std::string host;
  /// Otherwise all of its time counts as in calls, and what it fell behind as their excess.
  bool has_timed_calls = true;
  std::uint64_t sorts_of_calls = 0;  ///< The same for ranks with about the same calls.
  std::vector<Pace> paces;
  std::map<std::int32_t, Link> links;  ///< By the paces' connections.

  void serialize(auto& archive) {
    archive(span, host, has_timed_calls, sorts_of_calls, paces, links);
  }
};

/// In Unix time.
class Overview {
 public:
  void add_rank(int rank, const trace::RankTrace& trace, RankOverview own);

  [[nodiscard]] bool has_timed_calls() const {
    return std::ranges::any_of(ranks,
                               [](const auto& entry) { return entry.second.has_timed_calls; });
  }
  /// The newest part of `span` of which every rank has its operations, and no more of them than
  /// can be examined at once.
  [[nodiscard]] TimeSpan newest_detail(TimeSpan wanted) const;
  /// The same, but its earliest part, and one with single transfers if there is one.
  [[nodiscard]] TimeSpan first_detail(TimeSpan wanted) const;

  TimeSpan span;
  bool is_long = false, is_running = false, is_complete = true;
  std::map<int, RankOverview> ranks;
  std::vector<TimeSpan> with_operations{{0, open_end_ns}}, with_transfers{{0, open_end_ns}};

 private:
  [[nodiscard]] TimeSpan limited(TimeSpan part, bool keeps_end) const;
};

}  // namespace fabscope::windows
