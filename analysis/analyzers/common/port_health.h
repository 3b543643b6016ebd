#pragma once

#include "analysis/report.h"
#include "analysis/trace/counter_series.h"

namespace fabscope {

/// Gathers the ports' counters by phase. A port that ranks share is taken from the first of them.
class PortHealths {
 public:
  void add_rank(int rank, const trace::RankTrace& trace);

  /// `durations` are the sections', from the first rank's start to the last one's end.
  [[nodiscard]] std::vector<PortHealth> finish(
      const std::map<std::int32_t, Seconds>& durations) const;

 private:
  struct Sums {
    PortHealth health;
    std::optional<BitRate> rate;
    std::int64_t stretches = 0;
    std::map<std::string, std::int64_t> readable;  ///< In how many of those each counter was.
    std::vector<std::int32_t> sections;
    Seconds unsectioned{0};
    std::array<std::vector<double>, 2> loads;  ///< Of single intervals, sent and received.
  };

  void add_device(int rank, const trace::RankTrace& trace, std::int32_t device);

  std::set<std::tuple<std::string, std::string, std::string, int>> seen_;
  std::vector<Sums> sums_;
};

}  // namespace fabscope
