#pragma once

#include "analysis/analyzers/common/port_health.h"

namespace fabscope::windows {

/// Leaves one row for each sort of call, connection and counter: the sum of its windows that have
/// time in `span`.
void sum_windows(trace::RankTrace& trace, TimeSpan span);

/// A traced program's figures from such sums, a rank at a time.
class WindowSums {
 public:
  void add_rank(int rank, const trace::RankTrace& trace);
  /// Replaces the report's collectives, traffic and ports, and fills in its coverage's totals.
  void finish(Report& report) const;

 private:
  struct Calls {
    std::int64_t calls = 0, all_calls = 0, bytes = 0, timed_members = 0;
    double ns_per_byte = 0,
           min_ns_per_byte = HUGE_VAL;  ///< Of the members: the sum, and the least.
  };
  /// Communicator, phase, collective, size, datatype, group and ranks.
  using Sort = std::tuple<std::uint64_t, std::string, std::string, std::int64_t, std::string,
                          std::string, int>;

  static CollectiveRow row_of(const Sort& sort, const Calls& calls);

  std::map<Sort, Calls> calls_;
  PortHealths ports_;
  Coverage totals_{.is_from_windows = true};
};

}  // namespace fabscope::windows
