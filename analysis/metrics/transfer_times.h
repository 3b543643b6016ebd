#pragma once

#include <deque>
#include <map>

#include "analysis/report.h"
#include "analysis/trace/rank_trace.h"

namespace fabscope {

/// What single transfers show: their one-way times, and the rates that the NICs' stamps give.
///
/// Sends and receives are joined across traces. To bound the memory, each phase keeps the ones
/// whose identities hash lowest, which is an even sample and the same one at both ends.
class TransferTimes {
 public:
  /// Throws std::runtime_error if the transfers cannot be read.
  void add_rank(const trace::RankTrace& trace);
  void finish(Report& report) const;

 private:
  struct End {
    std::int64_t time_ns;
    std::int64_t error_ns;  ///< Of that time on rank 0's clock, or `unknown`.
    std::int32_t host;
    StampedBy stamped_by;
    std::int64_t noticed_after_ns;
    std::int64_t conversion_error_ns = 0;  ///< Of a stamp, on its own host's clock.
  };

  struct Sample {
    void offer(std::uint64_t identity, const End& end);
    std::map<std::uint64_t, End> ends;
  };

  struct PhaseSums {
    std::string name;
    Sample sends, receives;
    std::vector<double> lane_bits_per_s;
  };

  class RankPass;

  PhaseSums& phase_named(trace::Text name);

  std::map<std::string, std::int32_t> hosts_;
  std::deque<PhaseSums> phases_;
};

}  // namespace fabscope
