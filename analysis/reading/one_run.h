#pragma once

#include "analysis/trace/rank_trace.h"

namespace fabscope::reading {

/// Tells which of a folder's traces belong together.
class Runs {
 public:
  /// In rising order.
  void add(int rank, const trace::RankTrace& trace);

  /// The run that has all its ranks here, or else the most; among equals, the first.
  [[nodiscard]] std::string main_run() const;
  /// The ranks whose traces are of any other.
  [[nodiscard]] std::vector<int> strangers() const;
  /// A traced program's run has no name. So: a rank that began to record only after another on its
  /// host had made its last transfer, and that other.
  [[nodiscard]] std::optional<std::pair<int, int>> out_of_step() const;

 private:
  struct Run {
    std::vector<int> ranks;
    std::int64_t size = 0;
  };
  /// Unix times, each with its rank.
  struct Host {
    std::pair<std::int64_t, int> last_start{INT64_MIN, 0}, first_end{INT64_MAX, 0};
  };

  std::map<std::string, Run> runs_;
  std::map<std::string, Host> hosts_;
};

}  // namespace fabscope::reading
