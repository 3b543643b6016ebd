#pragma once

#include "analysis/report.h"
#include "analysis/trace/rank_trace.h"

namespace fabscope {

/// Finds how the members of each group lie on hosts.
class GroupShapes {
 public:
  void add_rank(const trace::RankTrace& trace);
  /// Of the groups that share a row, it takes the one on most hosts.
  void finish(Report& report) const;

 private:
  /// Its name, size and communicator.
  using Key = std::tuple<std::string, int, std::uint64_t>;

  std::map<std::string, int> hosts_;
  std::map<Key, std::map<int, int>> members_;  ///< How many on each host.
};

}  // namespace fabscope
