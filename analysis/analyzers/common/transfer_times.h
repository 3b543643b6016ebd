#pragma once

#include <deque>
#include <map>

#include "analysis/analyzers/common/timed_ends.h"

namespace fabscope {

/// What single transfers show: their one-way times, and the rates that the NICs' stamps give.
///
/// Sends and receives are joined across traces. To bound the memory, each phase keeps the ones
/// whose identities hash lowest, which is an even sample and the same one at both ends.
class TransferTimes {
 public:
  /// What a later rank's ends must be below. As they only fall, an older answer gives the same
  /// result.
  [[nodiscard]] std::vector<SampleLimits> limits() const;
  void add_rank(const trace::RankTrace& trace, const std::vector<TimedPhase>& phases);
  void finish(Report& report) const;

 private:
  struct End : TimedEnd {
    std::int32_t host;
  };

  struct Sample {
    void offer(const End& end);
    [[nodiscard]] std::uint64_t limit() const;

    std::map<std::uint64_t, End> ends;
  };

  struct Analyzer {
    std::string name;
    Sample sends, receives;
    std::vector<double> queue_pair_bits_per_s;
  };

  Analyzer& phase_named(trace::Text name);

  std::map<std::string, std::int32_t> hosts_;
  std::deque<Analyzer> phases_;
};

}  // namespace fabscope
